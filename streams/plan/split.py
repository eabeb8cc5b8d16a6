"""Which images are held out, and which classes are visible."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from streams.chance import ranked
from streams.errors import StreamsError
from streams.settings import Settings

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


def rank_classes(splits: Sequence[Split], settings: Settings, chosen: Sequence[int]) -> tuple[list[int], int]:
    """Every class that can be visible, the visible ones first, and how many those are.

    One ranking serves every ratio, which is what makes the visible sets nested.
    """
    eligible = set.intersection(*(set(part.members) for part in splits))
    if not eligible:
        raise StreamsError("No class has two images, one to hold out and one to stream. Supply more images.")
    ranking = ranked(eligible, settings.seed, "visible")
    if settings.cir is not None:
        present = len({label for part in splits for label in part.labels.values()})
        return ranking, min(max(1, round(settings.cir * present)), len(ranking))
    for name, label in zip(settings.classes, chosen, strict=True):
        if label not in eligible:
            raise StreamsError(f"Class {name!r} cannot be visible: it needs two images, as one is held out.")
    named = set(chosen)
    return sorted(ranking, key=lambda label: label not in named), len(named)
