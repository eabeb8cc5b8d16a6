"""What every kind of source is given, and what it gives back."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from streams.console import say
from streams.corruptions import BENCHMARK, CORRUPTIONS
from streams.errors import StreamsError, some
from streams.plan import Catalogue
from streams.render import Picture, Rendering
from streams.settings import Settings, Shift
from streams.sources.labels import LabelSpace


@dataclass
class Request:
    settings: Settings
    location: str | None  # --source
    labels: Path | None
    split: str | None
    scratch: Path  # a folder on the output's disk, for temporary files
    confirm: Callable[[str], bool] | None  # asks before a download
    resources: ExitStack = field(default_factory=ExitStack)

    @property
    def path(self) -> Path | None:
        """The source, if it is a local one."""
        if self.location is None or self.location.startswith("hf://"):
            return None
        path = Path(self.location).expanduser()
        if not path.exists():
            raise StreamsError(f"The source {path} does not exist.")
        return path

    def shifts_among(self, held: Collection[Shift]) -> list[Shift]:
        """The shifts to build from released data. Unless domains were named, those it holds will do."""
        settings = self.settings
        names = [name for name in CORRUPTIONS if any(shift.name == name for shift in held)]
        if not settings.domains and names and not set(BENCHMARK) <= set(names):
            names = [name for name in names if name in BENCHMARK] or names
            say(f"The source holds only {some(names, 15)}; building from that.")
            settings = settings.model_copy(update={"domains": tuple(names)})
        for shift in settings.shifts:
            if shift not in held:
                severities = sorted(other.severity for other in held if other.name == shift.name)
                has = f"it at severity {some(severities, 5)}" if severities else some(names, 19) or "no corruption"
                raise StreamsError(
                    f"{self.location or 'The data directory'} has no {shift.name} at severity {shift.severity}; "
                    f"it has {has}.\nChange --corruption or --severity, or supply the missing data."
                )
        return settings.shifts


@dataclass
class Listing:
    """Labelled pictures as a source presents them, before ids and labels are settled."""

    names: Sequence[str]  # relative paths, or row numbers
    labels: Sequence[str] | Sequence[int]
    picture: Callable[[int], Picture]
    classes: Sequence[str] | None = None  # what integer labels stand for, where the source says

    @classmethod
    def of_arrays(cls, where: object, images: np.ndarray, labels: Sequence, classes: Sequence[str] | None) -> "Listing":
        rows = [str(row) for row in range(len(images))]
        return cls(rows, labels, lambda row: Picture(f"row {row} of {where}", np.array(images[row])), classes)


@dataclass
class Source:
    label_space: LabelSpace
    catalogues: Mapping[str, Catalogue]  # by domain
    picture: Callable[[Shift, str], Picture]
    rendering: Rendering
    nonstandard: list[str]


_IMAGES_PER_CLASS = {"imagenet_c": 50, "cifar100_c": 100, "cifar10_c": 1000}
_FIRST_LABELS = {"cifar100_c": [49, 33, 72, 51, 71, 92, 15, 14, 23, 0], "cifar10_c": [3, 8, 8, 0, 6, 6, 1, 6, 3, 1]}


def departures(dataset: str, catalogue: Catalogue, class_count: int) -> list[str]:
    """How a catalogue differs from the standard set behind the dataset's name."""
    if dataset not in _IMAGES_PER_CLASS:
        return []
    per_class, counts = _IMAGES_PER_CLASS[dataset], Counter(catalogue.values())
    if dataset == "cifar100_c" and set(counts) == set(range(10)) and min(counts.values()) > per_class:
        raise StreamsError("The source has only labels 0 to 9, so it looks like CIFAR-10. Build cifar10_c from it.")
    if len(counts) != class_count or set(counts.values()) != {per_class}:
        return [
            f"{len(catalogue):,} images in {len(counts):,} classes, where the standard set has "
            f"{per_class:,} in each of {class_count:,}"
        ]
    if dataset == "imagenet_c":
        standard = all(f"ILSVRC2012_val_{number:08d}" in catalogue for number in range(1, len(catalogue) + 1))
        return [] if standard else ["the files are not named as the ILSVRC 2012 validation images are"]
    standard = [catalogue.get(f"{row:05d}") for row in range(10)] == _FIRST_LABELS[dataset]
    return [] if standard else ["the rows are not in the order of the official test set"]
