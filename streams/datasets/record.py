"""What a dataset is: facts, which the sources, the plan and the card read."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any, Literal, NamedTuple, get_args

from streams.corruptions import CONSTANTS
from streams.errors import StreamsError

NAME = r"[a-z0-9][a-z0-9_-]{0,63}"  # of a dataset or a domain: it becomes a folder's name
SET_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}"
MODEL_NAME = r"[A-Za-z0-9][A-Za-z0-9_./-]{0,199}"  # never file.py:factory, as manifests carry it
MIN_SIDE, MAX_SIDE = 8, 1024

# exact: the pixels already have the size. resize: straight to it. crop: short side to 256/224 of the size, then the
# centre. squash: as crop, but through a square.
Fit = Literal["exact", "resize", "crop", "squash"]
Family = Literal["imagenet", "cifar", "domainnet"]


class Archive(NamedTuple):
    """A file to download."""

    url: str
    checksum: str  # MD5 or SHA-256, in hex
    size: int | None = None
    holds: Sequence[str] = ()  # its domains or corruptions; by default, all

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


@dataclass(frozen=True)
class Authors:
    """How the paper's own code runs a dataset."""

    scored_every: int  # stream positions: their steps times their batch size
    class_sets: Mapping[float, str] = field(default_factory=dict)  # their list for each CIR
    weighted: bool = False  # every class is drawn equally often, rather than every image


@dataclass(frozen=True)
class Dataset:
    """docs/datasets.md describes the fields. Only the name is required."""

    name: str
    title: str = ""
    terms: str = "The images are the publisher's own choice. Ask the publisher for their terms."

    classes: Sequence[str] = ()  # in the order of the model's outputs; by default, the source's own
    readable: Mapping[str, str] = field(default_factory=dict)  # class -> its name in words
    subset: Sequence[str] = ()  # the classes that it has images of, if the field scores those outputs alone
    hierarchy: Mapping[str, Sequence[str]] = field(default_factory=dict)  # "animal/dog" -> the classes directly in it
    class_sets: Mapping[str, Sequence[int]] = field(default_factory=dict)

    domains: Sequence[str] = ()  # natural ones; without any, the domains are corruptions
    default_domains: Sequence[str] = ()
    folders: Mapping[str, str] = field(default_factory=dict)  # domain -> its folder, if that has another name
    counts: Mapping[str, int] = field(default_factory=dict)  # domain -> images in the standard set
    per_class: int | None = None  # images in each class of the standard set

    size: int | None = None  # by default, as the source suggests
    fit: Fit = "crop"
    image_format: Literal["jpg", "png"] | None = None
    upright: bool = True  # follow the EXIF orientation, which the standard datasets' loaders ignore
    grey: bool = False
    constants: str | None = None  # of the corruptions; by default, by the size
    noise_constants: str | None = None

    archives: Sequence[Archive] = ()
    homepage: str = ""  # where to get it, if there is no archive with a checksum
    released: Literal["tree", "arrays"] = "tree"  # the form of its corrupted copy
    lists: Sequence[Archive] = ()  # a `path label` file for each domain, which alone defines it
    pickled: str = ""  # the path of its test set among CIFAR's Python files
    devkit: Mapping[str, str] = field(default_factory=dict)  # the classes by the numbers of ILSVRC's development kit
    numbered: bool = False  # its folders are named by label
    arrays: Callable[[], tuple[Any, Any]] | None = None  # gives the images and labels, in place of --source
    oddities: Callable[[Mapping[str, int]], list[str]] | None = None  # how (id, label) pairs are not the standard ones

    default_model: str | None = None
    family: Family | None = None  # whose published settings the methods follow
    authors: Authors | None = None
    sample_bytes: int | None = None  # of one stored sample, roughly
    since: int = 2  # the first format version that knew it

    def __post_init__(self) -> None:
        for fault in filter(None, self._faults()):
            raise StreamsError(f"Dataset {self.name!r} is invalid: {fault}.")

    def _faults(self) -> list[object]:
        lists = (self.classes, self.subset, self.domains, self.default_domains, *self.hierarchy.values())
        grouped = {name for names in self.hierarchy.values() for name in names}
        return [
            any(isinstance(names, str) or not all(isinstance(name, str) for name in names) for names in lists)
            and "classes and domains must be lists of names",
            not all(re.fullmatch(NAME, str(name)) for name in (self.name, *self.domains))
            and "its name and its domains may hold only a to z, digits, _ and -",
            not all(re.fullmatch(SET_NAME, name) for name in self.class_sets) and "a class set's name is not one word",
            not {*self.default_domains, *self.folders, *self.counts} <= set(self.domains)
            and "default_domains, folders and counts must name its domains",
            self.arrays and (self.domains or self.archives) and "arrays stand in for domains and archives, so give one",
            not set(self.subset) <= set(self.classes) and "its subset is not among its classes",
            grouped and not (self.classes and set(self.classes) <= grouped) and "its hierarchy must hold every class",
            any(label not in range(len(self.classes)) for labels in self.class_sets.values() for label in labels)
            and "a class set must hold labels of its classes",
            self.size not in (None, *range(MIN_SIDE, MAX_SIDE + 1)) and f"size is not from {MIN_SIDE} to {MAX_SIDE}",
            self.fit not in get_args(Fit) and f"fit is not one of {', '.join(get_args(Fit))}",
            not {self.constants, self.noise_constants} <= {None, *CONSTANTS}
            and f"constants are one of {', '.join(CONSTANTS)}",
            self.image_format not in (None, "jpg", "png") and "image_format is not jpg or png",
            self.family not in (None, *get_args(Family)) and f"family is not one of {', '.join(get_args(Family))}",
            not all(re.fullmatch(r"([0-9a-f]{32}){1,2}", archive.checksum) for archive in self.archives)
            and "a checksum is not an MD5 or SHA-256 in lower-case hex",
            not re.fullmatch(MODEL_NAME, self.default_model or "none") and "default_model must be a name, not code",
        ]

    @property
    def ancestors(self) -> dict[int, list[str]]:
        """For each label, its groups from the widest down."""
        groups = {name: path.split("/") for path, names in self.hierarchy.items() for name in names}
        return {label: groups[name] for label, name in enumerate(self.classes)}

    @property
    def takes_any_domains(self) -> bool:
        """Whether the source may bring domains of its own."""
        return not (self.domains or self.archives or self.arrays)

    def archives_of(self, domains: Sequence[str]) -> list[Archive]:
        return [
            archive for archive in self.archives if domains and (not archive.holds or {*archive.holds} & {*domains})
        ]


def packaged(name: str) -> list[str]:
    """The lines of a file in classes/, less its comments."""
    lines = (files("streams.datasets") / "classes" / name).read_text(encoding="utf-8").splitlines()
    return [line for line in lines if not line.startswith("#")]


def packaged_lists(name: str) -> dict[str, list[str]]:
    return {first: rest for first, *rest in map(str.split, packaged(name))}
