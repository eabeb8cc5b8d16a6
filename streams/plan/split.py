"""Which images are scored, and which may be streamed."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import accumulate
from typing import Optional

from streams.errors import StreamsError
from streams.plan.chance import ranked

Catalogue = Mapping[str, int]  # source id -> label


@dataclass(frozen=True)
class Split:
    """A catalogue cut in two. It depends on the seed and the hold-out share, and on no other setting."""

    labels: Catalogue
    holdout: list[str]  # in the order it is scored
    ids: list[str]  # the rest, class by class
    members: dict[int, range]  # label -> its part of `ids`; a class with one image has none


def split(catalogue: Catalogue, share: float, seed: int) -> Split:
    by_label = defaultdict(list)
    for source_id in ranked(catalogue, seed, "holdout"):
        by_label[catalogue[source_id]].append(source_id)
    holdout: list[str] = []
    ids: list[str] = []
    members = {}
    for label, images in sorted(by_label.items()):
        held = max(1, min(round(share * len(images)), len(images) - 1))
        holdout += images[:held]
        if rest := images[held:]:
            members[label] = range(len(ids), len(ids) + len(rest))
            ids += ranked(rest, seed, "extra repeat")
    return Split(catalogue, ranked(holdout, seed, "holdout order"), ids, members)


def is_scored(source_id: str, score_only: Optional[str]) -> bool:
    return fnmatchcase(source_id, score_only or "*")


def unsplit(catalogue: Catalogue, seed: int, score_only: Optional[str]) -> Split:
    """The authors' way: every image is scored, or all whose ids match a glob, and any may be streamed as well."""
    if not (scored := [source_id for source_id in catalogue if is_scored(source_id, score_only)]):
        raise StreamsError(f"--score-only {score_only} matches no image. Their ids look like {min(catalogue)}.")
    ids = sorted(catalogue, key=lambda source_id: (catalogue[source_id], source_id))
    sizes = sorted(Counter(catalogue.values()).items())
    stops = accumulate(size for _, size in sizes)
    members = {label: range(stop - size, stop) for (label, size), stop in zip(sizes, stops, strict=True)}
    return Split(catalogue, ranked(scored, seed, "holdout order"), ids, members)
