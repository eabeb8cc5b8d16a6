"""The labels of a recorded stream, which may lack some, and may show only a few of the model's classes."""

from collections.abc import Collection
from typing import Literal

from streams.console import say
from streams.datasets import Dataset
from streams.errors import StreamsError, some
from streams.plan.marks import UNKNOWN, UNLABELLED, require_foreign
from streams.sources.ids import letters
from streams.sources.labels.listing import Listing, settle_labels
from streams.sources.labels.spaces import WNID, LabelSpace, as_number, fixed_space, numbered_classes, own_classes
from streams.sources.labels.tables import MISSING

_NUMBERS = {-1: UNLABELLED, UNLABELLED: UNLABELLED, UNKNOWN: UNKNOWN}
_WORDS = {"unlabelled": UNLABELLED, "unlabeled": UNLABELLED, "unknown": UNKNOWN, "ood": UNKNOWN}


def mark_of(label: str | int, space: LabelSpace | None) -> int | None:
    """None for a class. A word is a mark only if no class has it for a name."""
    if (number := as_number(label)) is not None:
        return _NUMBERS.get(number)
    if space and space.find(str(label)) is not None:
        return None
    return UNLABELLED if label in ("", "None", *MISSING) else _WORDS.get(letters(str(label)))


class Frames:
    """One stream's, parted into those that have a class and those that get a mark."""

    def __init__(self, listing: Listing, dataset: Dataset, first_label: int) -> None:
        self._labels, self._dataset = listing.labels, dataset
        space, given = fixed_space(dataset), set(listing.labels)
        self._marks = {label: mark for label in given if (mark := mark_of(label, space))}
        if -1 in map(as_number, given):
            say("The label -1 is taken as no label. For a frame of no known class, write unknown.")
        if space:
            rest = given - self._marks.keys()
            _require_one_reading(rest if listing.classes is None else (), space, first_label)
            foreign = [label for label in rest if isinstance(label, str) and _is_foreign(label, space)]
            require_foreign(foreign, len(rest) - len(foreign), space.classes)
            self._marks |= dict.fromkeys(foreign, UNKNOWN)
            if foreign:
                say(f"Labels that are none of {space.title}'s classes count as unknown: {some(sorted(foreign), 9)}.")
        if self._marks:
            listing = listing.take([row for row, label in enumerate(listing.labels) if label not in self._marks])
        self.labelled = listing.counted_from(first_label)

    def labels(self, space: LabelSpace) -> list[int]:
        settled = iter(settle_labels(self.labelled, space, self._dataset) if self.labelled.names else [])
        return [self._marks[label] if label in self._marks else next(settled) for label in self._labels]


def open_space(listings: Collection[Listing]) -> tuple[LabelSpace, Literal["names", "numbers"]]:
    """The classes that these frames show, and what a run can find them by among the model's."""
    labels = [label for listing in listings for label in listing.labels]
    numbers = set(map(as_number, set(labels)))
    if None in numbers:
        if any(isinstance(label, int) for label in labels):
            raise StreamsError("Some frames are labelled by name and others by number. Label them alike.")
        images = [name for listing in listings for name in listing.names]
        return LabelSpace("the source", own_classes(labels, images, ())), "names"
    names = {number: str(number) for number in numbers if number is not None}
    for listing in listings:
        names |= {number: name for number, name in enumerate(listing.classes or ()) if name != str(number)}
    return LabelSpace("the source", numbered_classes(names, quiet=True) if names else []), "numbers"


def _require_one_reading(labels: Collection[str | int], space: LabelSpace, first_label: int) -> None:
    for label in sorted(labels, key=str):
        if (number := as_number(label)) is not None and space.find(str(number)) not in (None, number - first_label):
            raise StreamsError(
                f"The label {label} could be a class's number or its name in {space.title}.\n"
                "If the classes count from 1, pass --first-label 1. Otherwise give them names that are not numbers."
            )
        # ImageNet's names list synonyms, some of which name another class.
        named = {space.find(part) for part in str(label).split(",")} - {None}
        if len(named) > 1 and label not in space.classes and not WNID.fullmatch(space.classes[0]):
            raise StreamsError(f"The label {label!r} names several classes. Give each frame one, or none.")


def _is_foreign(label: str, space: LabelSpace) -> bool:
    return as_number(label) is None and space.find(label) is None
