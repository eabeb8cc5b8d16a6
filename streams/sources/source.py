"""What every kind of source is given, and what it gives back."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from streams.console import say
from streams.corruptions import BENCHMARK, CORRUPTIONS
from streams.datasets import Dataset
from streams.errors import StreamsError, some
from streams.plan import Catalogue
from streams.plan.settings import Settings, Shift
from streams.sources.labels import LabelSpace
from streams.sources.render import Picture, Rendering
from streams.sources.splits import TRAIN, Splits, kind_of


@dataclass
class Request:
    settings: Settings
    record: Dataset
    location: str | None  # --source
    labels: Path | None = None
    splits: Splits = field(default_factory=Splits)  # --split
    scratch: Path = Path()  # a folder on the output's disk, for temporary files
    confirm: Callable[[str], bool] | None = None  # asks before a download
    first_label: int = 0
    places: Mapping[str, str] = field(default_factory=dict)  # --domain NAME=PATH
    resources: ExitStack = field(default_factory=ExitStack)
    read: set[Path] = field(default_factory=set)  # the files and folders that the images and labels came from

    @property
    def natural_domains(self) -> tuple[str, ...]:
        """The natural domains to read. Empty if they are the source's own, and none was named."""
        settings = self.settings
        return (settings.base,) if settings.base else settings.domain_names if settings.natural else ()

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
                asked = f"{shift.name} at severity {shift.severity}" if shift.severity else "clean images"
                has = f"it at severity {some(severities, 5)}" if severities else some(names, 19) or "no corruption"
                raise StreamsError(
                    f"{self.location or 'The data directory'} has no {asked}; it has {has}.\n"
                    "Change --corruption or --severity, or supply the missing data."
                )
        return settings.shifts


@dataclass
class Listing:
    """Labelled pictures as a source presents them, before ids and labels are settled."""

    names: Sequence[str]  # relative paths, or row numbers
    labels: Sequence[str | int]
    picture: Callable[[int], Picture]
    classes: Sequence[str] | None = None  # what integer labels stand for, where the source says
    domains: Sequence[str] | None = None  # of each image, where the source says
    trained: Collection[str | int] = ()  # the labels of its other splits, which the model has outputs for as well

    def pictures(self) -> Iterator[Picture]:
        return map(self.picture, range(len(self.names)))

    def take(self, rows: Sequence[int]) -> "Listing":
        names, labels = [self.names[row] for row in rows], [self.labels[row] for row in rows]
        return Listing(names, labels, lambda at: self.picture(rows[at]), self.classes, trained=self.trained)

    def in_split(self, marks: Sequence[str | None], splits: Splits, where: object) -> "Listing":
        trained = {label for label, mark in zip(self.labels, marks, strict=True) if kind_of(mark or "") == TRAIN}
        return replace(self.take(splits.rows(marks, where)), trained=trained)


@dataclass
class Source:
    label_space: LabelSpace
    catalogues: Mapping[str, Catalogue]  # by domain
    picture: Callable[[Shift, str], Picture]
    rendering: Rendering
    nonstandard: list[str]
    own_domains: bool = False  # whether the source, not the dataset, named the domains


def departures(record: Dataset, catalogue: Catalogue, domain: str = "") -> list[str]:
    """How a catalogue differs from the standard set behind the dataset's name."""
    oddities = record.oddities(catalogue) if record.oddities else []
    counts = Counter(catalogue.values())
    classes = len(record.subset or record.classes or counts)
    if record.per_class and (len(counts) != classes or set(counts.values()) != {record.per_class}):
        return [
            f"{len(catalogue):,} images in {len(counts):,} classes, where the standard set has "
            f"{record.per_class:,} in each of {classes:,}"
        ]
    if (standard := record.counts.get(domain, len(catalogue))) != len(catalogue):
        return [f"{domain} has {len(catalogue):,} images, where the standard list has {standard:,}"]
    return oddities
