"""Images from before the shift, for methods that want some, such as EATA's Fisher estimate."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from streams.building.likeness import Match, ScoredImages
from streams.console import say
from streams.errors import StreamsError, some
from streams.plan.chance import ranked
from streams.sources.files import Tree
from streams.sources.forms.detection import list_images
from streams.sources.forms.request import Request
from streams.sources.ids import parent_folder, stem
from streams.sources.labels.listing import Listing, settle_labels
from streams.sources.labels.spaces import LabelSpace, fixed_space
from streams.sources.labels.splits import Splits
from streams.sources.pictures import Picture
from streams.sources.rendering import Rendering
from streams.store.benchmark import Benchmark

_BATCH, _DIGESTED = 128, 16
_OVERLAP = 0.05  # a source with this share of plain copies has faint ones too
_HOPELESS = 1000  # images examined, before a source is given up as the scored set itself


@dataclass(frozen=True)
class SourceImages:
    images: np.ndarray  # uint8 N×H×W×3
    labels: np.ndarray | None  # int64
    offered: int  # how many there would be if none looked like a scored image
    # What they were compared with. Beside corrupted images a copy can be missed; if "none", they are the scored ones.
    apart_from: Literal["clean", "corrupted", "none"]
    digest: str  # of the set that they were drawn from, the same for every seed


def source_images(benchmark: Benchmark, source: str | Path, count: int, labelled: bool = False) -> SourceImages:
    """Return up to `count` images from `source`, preprocessed as in `benchmark`, less those that look like scored ones.

    Of a source with splits, the training images are taken. The result has uint8 `images`, their `labels` if `labelled`
    is true, and the number that were `offered`. Its `apart_from` says whether they were compared with "clean" or
    "corrupted" scored images, or with "none" because the protocol scores them all.
    """
    path = Path(source).expanduser()
    listing, labels = _listing(benchmark, path, labelled), None
    named = {name: row for row, name in enumerate(listing.names)}
    if labelled:
        space = fixed_space(benchmark.dataset) or LabelSpace("the benchmark", benchmark.classes)
        if benchmark.manifest.open_classes and space.classes == list(map(str, range(len(listing.classes or ())))):
            listing = listing._replace(classes=None)  # the model's classes have only numbers
        labels = np.array(settle_labels(listing, space, replace(benchmark.dataset, subset=())), np.int64)
        wanted = set(benchmark.present_classes if benchmark.masks_outputs else labels)
        named = {name: row for name, row in named.items() if labels[row] in wanted}
    order = [named[name] for name in ranked(named, benchmark.manifest.settings.seed, "clean")]
    scored, protocol = ScoredImages(benchmark), benchmark.manifest.settings.chosen_protocol
    rows = _unscored(scored, listing, order, count, scores_all=not protocol.holds_out)
    apart_from: Literal["clean", "corrupted", "none"] = "corrupted" if scored.is_corrupted else "clean"
    if len(rows) < 2 and not protocol.holds_out and not labelled:
        say(f"The {protocol.title} scores every image in {path}, so the clean images are among the scored ones.")
        rows, apart_from = order, "none"
    if len(rows) < 2:
        raise StreamsError(f"{path} has {len(rows)} image(s) that are not in the hold-out. Supply training images.")
    rows = rows[:count]
    images = np.stack([_pixels(benchmark, listing.picture(row)) for row in rows])
    images = images[..., [1, 1, 1]] if scored.is_grey else images
    sample = sorted(named.items())[:: max(1, len(named) // _DIGESTED)]
    digest = hashlib.sha256(str(len(named)).encode())
    for _, row in sample:
        digest.update(_pixels(benchmark, listing.picture(row)).tobytes())
    offered = min(count, len(order))
    return SourceImages(images, None if labels is None else labels[rows], offered, apart_from, digest.hexdigest()[:16])


def clean_images(benchmark: Benchmark, source: str | Path, count: int) -> np.ndarray:
    """Return only the images of `source_images`. Scored ones are left out, unless the protocol scores them all."""
    return source_images(benchmark, source, count).images


def labelled_images(benchmark: Benchmark, source: str | Path, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the images of `source_images` with their labels. Scored images and masked classes are left out."""
    found = source_images(benchmark, source, count, labelled=True)
    assert found.labels is not None
    return found.images, found.labels


def _listing(benchmark: Benchmark, path: Path, labelled: bool) -> Listing:
    """Of a source that has splits, the training images."""
    splits = Splits(for_training=True)
    if not labelled and path.is_dir() and (tree := Tree.of_folder(path)).names:
        listing = Listing(tree.names, [0] * len(tree.names), lambda row: tree.picture(tree.names[row]))
        listing = listing.take(splits.rows(marks, path)) if (marks := splits.path_marks(tree.names)) else listing
        return _of_known_classes(listing, LabelSpace("the benchmark", benchmark.classes))
    splits.domains = benchmark.dataset.domains
    dataset = replace(benchmark.dataset, classes=benchmark.classes, arrays=None)
    try:
        return list_images(Request(benchmark.manifest.settings, dataset, splits, str(path)))
    except StreamsError as error:
        needed = "Labelled images are needed: class folders" if labelled else "Images are needed: a folder"
        raise StreamsError(f"{needed}, a label list or an .npz file.\n{error}") from None


def _of_known_classes(listing: Listing, space: LabelSpace) -> Listing:
    """Of class folders that have more classes than the benchmark, as DomainNet's have 345 for its 126."""
    folders = [parent_folder(name) for name in listing.names]
    known = {folder for folder in set(folders) if space.find(folder) is not None}
    if len(known) < len(space.classes) or not (others := set(folders) - known):
        return listing
    say(f"{len(others):,} folder(s) of source images are of other classes, and are left out: {some(sorted(others))}.")
    return listing.take([row for row, folder in enumerate(folders) if folder in known])


def _unscored(scored: ScoredImages, listing: Listing, order: list[int], count: int, scores_all: bool) -> list[int]:
    """The rows that are no copy of a scored image. Only as many are examined as it takes to find `count`."""
    matches: list[Match] = []
    kept: list[int] = []
    while len(kept) < max(count, 2) and len(matches) < len(order):
        batch = order[len(matches) : len(matches) + _BATCH]
        matches += scored.match([listing.picture(row) for row in batch])
        rows = order[: len(matches)]
        copies = _copies(scored, [stem(listing.names[row]) for row in rows], matches)
        kept = [row for row, is_copy in zip(rows, copies, strict=True) if not is_copy]
        # The few that are left of the scored set itself are copies that went unrecognised.
        if scores_all and len(kept) < _OVERLAP * len(rows) and len(rows) >= min(_HOPELESS, len(order)):
            return []
    return kept


def _copies(scored: ScoredImages, names: Sequence[str], matches: Sequence[Match]) -> list[bool]:
    plain = sum(match.likeness > scored.bar for match in matches)
    overlaps = scored.is_corrupted and plain >= max(2, _OVERLAP * len(matches))
    bar = scored.bar / 2 if overlaps else scored.bar
    # Names count only where the pixels show that both sets name their images alike.
    held = {name for name, times in Counter(map(stem, scored.ids)).items() if times == 1} if overlaps else set()
    agreeing = [stem(match.source_id) == name for name, match in zip(names, matches, strict=True) if name in held]
    by_name = held if sum(agreeing) >= max(4, len(agreeing) / 2) else set()
    return [match.likeness > bar or name in by_name for name, match in zip(names, matches, strict=True)]


def _pixels(benchmark: Benchmark, picture: Picture) -> np.ndarray:
    dataset, size = benchmark.dataset, benchmark.manifest.image_size
    fit = "crop" if dataset.fit == "exact" else dataset.fit
    fits = picture.upright_size() == size
    return Rendering(size, "png", "exact" if fits else fit, upright=dataset.upright).decode(picture)[0]
