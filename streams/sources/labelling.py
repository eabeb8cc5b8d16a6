"""A listing's labels in the full label space, with the checks that catch another numbering."""

from streams.console import say
from streams.datasets import Dataset
from streams.errors import StreamsError
from streams.sources.labels import WNID, LabelSpace, as_number, parent_folder
from streams.sources.source import Listing


def settle_labels(listing: Listing, space: LabelSpace, record: Dataset) -> list[int]:
    labels = space.labels(listing.labels, listing.names, listing.classes)
    if not record.classes:
        return labels
    numbered = not listing.classes and all(as_number(label) is not None for label in listing.labels)
    subset = sorted(space.label(name, "the subset") for name in record.subset)
    if subset and numbered and set(labels) == set(range(len(subset))):
        say(f"The labels run from 0 to {len(subset) - 1}, so label j is taken as the dataset's j-th class.")
        labels = [subset[label] for label in labels]
    if WNID.fullmatch(space.classes[0]):
        _check_wnids(listing, labels, space)
    if numbered:
        _check_folders(listing, labels, space)
        _check_range(listing, set(labels), space, record)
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
        from_one = all(labels[row] == label + 1 for row, label in known)
        remedy = (
            "The labels count from 1: pass --first-label 1"
            if from_one
            else "Label them by name, or build them with the folder dataset"
        )
        raise StreamsError(
            f"{listing.names[row]} has label {labels[row]}, but {folders[row]} is class {label}.\n{remedy}."
        )


def _check_range(listing: Listing, present: set[int], space: LabelSpace, record: Dataset) -> None:
    """Tools renumber a subset of classes from 0, and people count from 1. Either would mislabel every image."""
    if record.numbered or len(present) == len(space.classes) or any(map(WNID.search, listing.names)):
        return
    if WNID.fullmatch(space.classes[0]) and present == set(range(len(present))):
        raise StreamsError(
            f"The labels run from 0 to {len(present) - 1}, so they may be a renumbered subset of "
            f"{space.title}'s {len(space.classes):,}.\n"
            "Label the images with wnids, or build them with the folder dataset."
        )
    if present == set(range(1, len(present) + 1)):
        say(f"The labels run from 1 to {len(present)}, and none is 0. If they count from 1, pass --first-label 1.")
