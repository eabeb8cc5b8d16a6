"""Making a published benchmark again from one's own copy of its source, or naming what differs."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from streams.benchmark import Benchmark
from streams.builder import Build, Pathish, prepare
from streams.console import say
from streams.errors import StreamsError, some
from streams.hub import open_remote
from streams.plan import Item
from streams.staging import StagedImages
from streams.store.index import Location
from streams.store.manifest import MANIFEST, Description, Manifest
from streams.store.write import content_digest

Index = dict[Item, Location]

_ORIGINS = {"released": "released corrupted data", "corrupted": "clean images, corrupted by tta-streams"}


def rebuild(
    manifest: Pathish,
    out: Pathish,
    *,
    source: Pathish | None = None,
    labels: Pathish | None = None,
    split: str | None = None,
    workers: int | None = None,
    overwrite: bool = False,
    download: bool | Callable[[str], bool] = False,
) -> Benchmark:
    """`streams rebuild` as a function. `download` is `--yes`, or a function that is asked."""
    published, benchmark = _open(manifest)
    folder = Path(out).expanduser()
    confirm = download if callable(download) else lambda _: download
    with prepare(published.settings, folder, source, labels, split, confirm) as planned:
        _check_form(published, planned.description)
        if planned.fingerprint != published.fingerprint:
            raise _refusal(published, _plan_differences(published, planned, _index(benchmark)))

        def check_images(images: StagedImages) -> None:
            if content_digest(planned.plan, images) != published.content:
                raise _refusal(published, _image_differences(published, planned, images, _index(benchmark)))

        # Given the same labels and bytes, the reader's class names and encoder are no reason for another manifest.
        identical = replace(planned, description=published.description)
        say(identical.summary())
        return identical.write(folder, workers, overwrite, inspect=check_images)


def _open(location: Pathish) -> tuple[Manifest, Benchmark | None]:
    """The manifest, and the benchmark around it, which may have indexes."""
    if str(location).startswith("hf://"):
        remote = open_remote(str(location))
        return remote.manifest, remote
    path = Path(location).expanduser()
    file = path / MANIFEST if path.is_dir() else path
    if not file.is_file():
        raise StreamsError(f"{file} does not exist. Give a {MANIFEST}, its folder, or hf://datasets/user/repo.")
    return Manifest.read(file), Benchmark(file.parent) if file.name == MANIFEST else None


def _index(benchmark: Benchmark | None) -> Index:
    """Every published image, or none: the indexes only sharpen a refusal, so rebuilding does without them."""
    if not benchmark:
        return {}
    try:
        return {item: place for name in benchmark.domains for item, place in benchmark._index(name)[1].items()}
    except StreamsError:
        return {}


def _refusal(published: Manifest, differences: Iterable[str]) -> StreamsError:
    findings = "".join(c if c.isprintable() else "?" for c in "; ".join(differences))  # they quote a stranger's text
    return StreamsError(
        f"This source does not give benchmark {published.fingerprint}: {findings}.\n"
        "Nothing was written. Give the publisher's source as --source, or make your own with `streams build`."
    )


def _check_form(published: Manifest, ours: Description) -> None:
    """These differences are known before a single image is rendered."""
    forms = [
        f"{_ORIGINS[side.origin]} ({side.image_size[0]}×{side.image_size[1]} {side.image_format})"
        for side in (published, ours)
    ]
    if forms[0] != forms[1]:
        raise _refusal(published, [f"it was built from {forms[0]}, and this source gives {forms[1]}"])


def _plan_differences(published: Manifest, planned: Build, index: Index) -> Iterator[str]:
    findings = list(_catalogue_differences(planned, index) if index else _count_differences(published, planned))
    if (count := len(planned.description.classes)) != len(published.classes):
        yield f"it has {count:,} classes, not {len(published.classes):,}"
    elif not findings:
        yield "it has other ids or labels" if not index else "the same images come in another order"
    yield from findings
    if not index:
        yield "the indexes, which would name the images, are not available"


def _catalogue_differences(planned: Build, index: Index) -> Iterator[str]:
    """An index lists only the images that its plan uses, so an extra image is seen by its effect on the plan."""
    catalogues = planned.source.catalogues
    ours = {item for domain in planned.plan for item in domain.pool + domain.holdout}
    found = {item: catalogues.get(item.shift.name, {}).get(item.source_id) for item in index}
    missing = {item for item, label in found.items() if label is None}
    relabelled = {item: label for item, label in found.items() if label not in (None, item.label)}
    if missing:
        yield f"it lacks {_named(missing)}"
    if len(missing) == len(index):
        yield f"its own ids look like {min(item.source_id for item in ours)}"
        return
    if relabelled:
        changes = {f"{item.source_id} ({label}, not {item.label})" for item, label in relabelled.items()}
        yield f"it has other labels for {some(sorted(changes))}"
    # In a class that lost or gained one of those, other images move into the plan through no fault of their own.
    explained = {item.label for item in [*missing, *relabelled]} | set(relabelled.values())
    if extra := {item for item in ours - index.keys() if item.label not in explained}:
        yield f"it seems to have extra images, as its plan also takes {_named(extra)}"
    explained |= {item.label for item in extra}
    if shrunk := {item.label for item in index.keys() - ours} - explained:
        yield f"it seems to have fewer images of class {some(sorted(shrunk))}"


def _count_differences(published: Manifest, planned: Build) -> Iterator[str]:
    """What a bare manifest can tell, for the first domain that differs."""
    for record, domain in zip(published.domains, planned.plan, strict=False):
        if record.digest != domain.digest:
            counts = {
                "hold-out images": (len(domain.holdout), record.holdout),
                "distinct stream images": (len(domain.pool), record.distinct),
                "positions": (len(domain.order), record.length),
            }
            yield from (f"{domain.name} gets {a:,} {name}, not {b:,}" for name, (a, b) in counts.items() if a != b)
            if domain.phases != record.phases:
                yield f"{domain.name} gets other visible classes"
            return


def _image_differences(published: Manifest, planned: Build, images: StagedImages, index: Index) -> Iterator[str]:
    if index:
        altered = {item for item, place in index.items() if images.locations[item].sha256 != place.sha256}
        shifts = some(sorted({item.shift.name for item in altered}))
        yield f"the bytes of {len(altered):,} of {len(index):,} images differ, from {_named(altered)} under {shifts}"
    else:
        yield "ids, labels and order match, but some images' bytes differ (only the indexes could name them)"
    if planned.description.encoder != published.encoder:
        yield f"they were encoded with {published.encoder}, and here with {planned.description.encoder}"


def _named(items: set[Item]) -> str:
    return some(sorted({item.source_id for item in items}))
