"""Labelled pictures as a source presents them, and the checks that catch labels of another numbering."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from streams.console import say
from streams.datasets import Dataset
from streams.errors import StreamsError
from streams.sources.ids import parent_folder
from streams.sources.labels.spaces import WNID, LabelSpace, as_number
from streams.sources.pictures import Picture


class Listing(NamedTuple):
    names: Sequence[str]  # relative paths, or row numbers
    labels: Sequence[str | int]
    picture: Callable[[int], Picture]
    classes: Sequence[str] | None = None  # what integer labels stand for, where the source says
    domains: Sequence[str] | None = None  # of each image, where the source says

    def take(self, rows: Sequence[int]) -> "Listing":
        names, labels = [self.names[row] for row in rows], [self.labels[row] for row in rows]
        return Listing(names, labels, lambda at: self.picture(rows[at]), self.classes)

    def counted_from(self, first: int) -> "Listing":
        """Given labels that count from `first`, one whose labels count from 0."""
        if not first:
            return self
        labels = []
        for label, name in zip(self.labels, self.names, strict=True):
            if (number := as_number(label)) is None or number < first:
                raise StreamsError(
                    f"{name} has label {label!r}, so they do not count from {first}. Check --first-label."
                )
            labels.append(number - first)
        return self._replace(labels=labels)


def settle_labels(listing: Listing, space: LabelSpace, dataset: Dataset) -> list[int]:
    """Its labels in the full label space."""
    labels = space.labels(listing.labels, listing.names, listing.classes)
    if not dataset.classes:
        return labels
    numbered = not listing.classes and all(as_number(label) is not None for label in listing.labels)
    subset = sorted(space.label(name, "the subset") for name in dataset.subset)
    if subset and numbered and set(labels) == set(range(len(subset))):
        say(f"The labels run from 0 to {len(subset) - 1}, so label j is taken as the dataset's j-th class.")
        labels = [subset[label] for label in labels]
    if WNID.fullmatch(space.classes[0]):
        _check_wnids(listing, labels, space)
    if numbered:
        _check_folders(listing, labels, space)
        _check_range(listing, set(labels), space, dataset)
    return labels


def _check_wnids(listing: Listing, labels: list[int], space: LabelSpace) -> None:
    for name, label in zip(listing.names, labels, strict=True):
        if (wnids := WNID.findall(name)) and (actual := space.find(wnids[0])) not in (None, label):
            raise StreamsError(
                f"{name} has label {label}, but {wnids[0]} is {space.title}'s class {actual}. Mend the labels."
            )


def _check_folders(listing: Listing, labels: list[int], space: LabelSpace) -> None:
    """A list may correct a few images, but if it contradicts most class folders it counts in another way."""
    folders = [parent_folder(name) for name in listing.names]
    meaning = {folder: space.find(folder) for folder in set(folders) if as_number(folder) is None}
    known = [(row, label) for row, folder in enumerate(folders) if (label := meaning.get(folder)) is not None]
    wrong = [(row, label) for row, label in known if labels[row] != label]
    if 2 * len(wrong) > len(labels):
        row, label = wrong[0]
        if all(labels[row] == label + 1 for row, label in known):
            remedy = "The labels count from 1: pass --first-label 1."
        else:
            remedy = "Label them by name, or build them with the folder dataset."
        raise StreamsError(
            f"{listing.names[row]} has label {labels[row]}, but {folders[row]} is class {label}.\n{remedy}"
        )


def _check_range(listing: Listing, present: set[int], space: LabelSpace, dataset: Dataset) -> None:
    """Tools renumber a subset of classes from 0, and people count from 1. Either would mislabel every image."""
    if dataset.numbered or len(present) == len(space.classes) or any(map(WNID.search, listing.names)):
        return
    if WNID.fullmatch(space.classes[0]) and present == set(range(len(present))):
        raise StreamsError(
            f"The labels run from 0 to {len(present) - 1}, so they may be a renumbered subset of "
            f"{space.title}'s {len(space.classes):,}.\n"
            "Label the images with wnids, or build them with the folder dataset."
        )
    if present == set(range(1, len(present) + 1)):
        say(f"The labels run from 1 to {len(present)}, and none is 0. If they count from 1, pass --first-label 1.")
