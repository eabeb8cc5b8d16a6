"""Everything that decides what a benchmark holds, apart from the source images."""

import re
from typing import Any, Literal, NamedTuple, Optional

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_serializer,
    model_validator,
)

from streams.corruptions import BENCHMARK, CONSTANTS, CORRUPTIONS, EXTRA
from streams.datasets import BUILT_IN, Dataset, locate, open_record
from streams.datasets.record import MAX_SIDE, MIN_SIDE, NAME, SET_NAME
from streams.errors import StreamsError

DATASETS = tuple(BUILT_IN)
SCENARIOS = (
    "paper",
    "continual",
    "mixed",
    "gradual",
    "class_sorted",
    "dirichlet",
    "online_imbalance",
    "long_tailed",
    "rotating",
)
CLEAN = "clean"  # the domain that leaves images uncorrupted
SHIFTS = (*CORRUPTIONS, CLEAN)

HOLDOUT, OVERSAMPLE, SEVERITY = 0.2, 3.0, 5
MAX_LENGTH = 20_000_000

_OPTIONAL = ("class_set", "constants", "own_domains", "base", "score_only")  # stored only when they are given
_TYPED = "typed by the user"  # the context in which `dataset` may name code; a stored file never has it


class Shift(NamedTuple):
    """A corruption at one severity, or (with severity 0) a natural domain or no corruption at all."""

    name: str
    severity: int


class Settings(BaseModel):
    """The options of `streams build`, under the same names. `domains` lists corruptions or natural domains."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    dataset: str
    cir: Optional[float] = Field(None, gt=0, le=1)
    classes: tuple[str, ...] = ()
    severity: int = Field(SEVERITY, ge=1, le=5)
    domains: tuple[str, ...] = ()
    seed: int = 0
    oversample: Optional[float] = Field(None, gt=0, le=MAX_LENGTH)
    length: Optional[int] = Field(None, ge=1, le=MAX_LENGTH)
    holdout: float = Field(HOLDOUT, gt=0, lt=1)
    layout: Literal["sequence", "compact"] = "sequence"
    scenario: str = "paper"
    concentration: Optional[float] = Field(None, ge=1e-6, le=1e6)
    imbalance: Optional[float] = Field(None, ge=1, le=1e12)
    phases: Optional[int] = Field(None, ge=1, le=10_000)
    size: Optional[int] = Field(None, ge=MIN_SIDE, le=MAX_SIDE)
    # Format 1 lacks the rest.
    protocol: Literal["strict", "authors"] = "strict"
    class_set: Optional[str] = Field(None, pattern=f"^{SET_NAME}$")
    select: Literal["random", "related", "authors"] = "random"  # authors: their list for the CIR, else related
    constants: Optional[str] = None
    own_domains: Optional[bool] = None  # whether the source brings the domains; by default, as it looks
    base: Optional[str] = Field(None, pattern=f"^{NAME}$")  # the natural domain under the corruptions
    # Format 2 lacks the rest.
    score_only: Optional[str] = Field(None, pattern=r"^[\w*?!\[\]/. -]{1,200}$")  # a glob for the scored images' ids

    @classmethod
    def parse(cls, **options: Any) -> "Settings":
        """Settings from a user, whose dataset may be an installed package's or `file.py:DATASET`."""
        options = {name: value for name, value in options.items() if value is not None}
        if isinstance(options.get("dataset"), str):
            options["dataset"] = locate(options["dataset"])
            options = _sort_domains(options, open_record(options["dataset"]))
        settings = cls._typed(options)
        if "select" in options and settings.cir is None:
            raise StreamsError("--select says how --cir chooses the classes, and they are named. Leave it out.")
        if (settings.protocol, settings.select) == ("strict", "authors") and not (
            settings.named_set or settings.related
        ):
            raise StreamsError(f"The authors left no class list for CIR {settings.cir:g} here. Leave out --select.")
        return settings

    def changed(self, **changes: Any) -> "Settings":
        return self._typed(dict(self) | changes)

    @classmethod
    def _typed(cls, options: dict[str, Any]) -> "Settings":
        try:
            return cls.model_validate(options, context=_TYPED)
        except ValidationError as error:
            raise StreamsError.invalid("setting", error, cls.model_fields) from None

    @model_validator(mode="before")
    @classmethod
    def _fill_defaults(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        defaults: dict[str, object] = {}
        if not given.get("classes") and not given.get("class_set"):
            defaults["cir"] = 0.1
        if given.get("protocol") == "authors":
            defaults["select"] = "authors"
        if given.get("length") is None:
            defaults["oversample"] = OVERSAMPLE
        filled = defaults | given
        if filled.get("cir") is None and filled.get("select") == "authors":
            filled["select"] = "random"  # nothing is left to select, and equal settings should compare equal
        return filled

    @field_validator("dataset")
    @classmethod
    def _names_no_code(cls, name: str, info: ValidationInfo) -> str:
        if info.context != _TYPED and not re.fullmatch(NAME, name):
            raise ValueError("it is not a plain name")
        return name.replace("-", "_") if name.replace("-", "_") in BUILT_IN else name

    @field_validator("scenario", "constants")
    @classmethod
    def _known_name(cls, name: Optional[str], info: ValidationInfo) -> Optional[str]:
        known = SCENARIOS if info.field_name == "scenario" else CONSTANTS
        if name is not None and name.replace("-", "_") not in known:
            raise StreamsError.unknown(str(info.field_name), name, known)
        return name and name.replace("-", "_")

    @model_validator(mode="after")
    def _consistent(self) -> "Settings":
        if (self.cir is not None) + bool(self.classes) + bool(self.class_set) != 1:
            raise ValueError("give --cir or --classes or --class-set, not both")
        if (self.oversample is None) == (self.length is None):
            raise ValueError("give --oversample or --length, not both")
        if self.select == "related" and self.cir is None:
            raise ValueError("--select related chooses the classes itself, so it goes with --cir")
        if self.protocol == "authors" and self.scenario != "paper":
            raise ValueError("the authors' protocol has one order. Leave out --scenario or --protocol")
        if self.protocol == "authors" and self.holdout != HOLDOUT:
            raise ValueError("the authors' protocol scores every image. Leave out --holdout or --protocol")
        if self.score_only and self.protocol != "authors":
            raise ValueError("--score-only needs --protocol authors, as the strict protocol draws its own hold-out")
        for option, scenarios in [
            ("concentration", ["dirichlet"]),
            ("imbalance", ["online_imbalance", "long_tailed"]),
            ("phases", ["rotating"]),
        ]:
            if getattr(self, option) is not None and self.scenario not in scenarios:
                raise ValueError(f"--{option} needs --scenario {' or '.join(scenarios)}")
        self._check_domains()
        if self.dataset in BUILT_IN or ":" in self.dataset:  # otherwise only its name was stored
            self._check_against(self.record)
        return self

    def _check_domains(self) -> None:
        known = self.record.domains if self.natural else SHIFTS
        for name in self.domains:
            if known and name not in known:
                raise StreamsError.unknown(f"{self.record.name} domain", name, known)
            if not re.fullmatch(NAME, name):
                raise ValueError(f"domain {name!r} may hold only a to z, digits, _ and -")
        if self.scenario == "gradual" and (self.natural or CLEAN in self.domains):
            raise ValueError(
                "the gradual scenario needs corruptions, which have severities. Name one with --corruption"
            )
        if self.constants and not self.corrupted:
            raise ValueError("--constants is for corruptions, and none is named")
        if self.natural and self.severity != SEVERITY and self.oldest_format > 1:
            raise ValueError("--severity is for corruptions, and none is named")

    def _check_against(self, record: Dataset) -> None:
        if self.size and record.size:
            raise ValueError(f"--size is for the folder dataset; {record.name} has its own size")
        if self.own_domains is not None and not record.takes_any_domains:
            raise ValueError(f"--own-domains is for the folder dataset; {record.name} has its own")
        if self.base and self.base not in record.domains:
            raise StreamsError.unknown(f"{record.name} domain", self.base, record.domains)
        if self.class_set and not record.class_sets:
            raise ValueError(f"{record.name} has no named class sets. Use --classes or --cir")
        if self.class_set and self.class_set not in record.class_sets:
            raise StreamsError.unknown(f"{record.name} class set", self.class_set, record.class_sets)
        if self.select == "related" and not record.hierarchy:
            raise ValueError(f"{record.name} has no class hierarchy for --select related. Name them with --classes")

    @model_serializer(mode="wrap")
    def _relevant(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Settings that format 1 lacks appear only when used, so that its commands keep their bytes."""
        shown = self._newer_in_use() | {
            "holdout": self.protocol == "strict",
            "severity": self.corrupted or self.oldest_format == 1,
        }
        return {name: value for name, value in dump(self).items() if shown.get(name, True)}

    def _newer_in_use(self) -> dict[str, bool]:
        return {
            "protocol": self.protocol != "strict",
            "select": self.cir is not None and (self.protocol, self.select) != ("strict", "random"),
            **{name: getattr(self, name) is not None for name in _OPTIONAL},
        }

    @property
    def oldest_format(self) -> int:
        """The first format version that can say all this. Older readers refuse what they would misread."""
        if self.score_only:
            return 3
        return 2 if any(self._newer_in_use().values()) else self.record.since

    @property
    def record(self) -> Dataset:
        return open_record(self.dataset)

    @property
    def named_set(self) -> Optional[str]:
        """The list that the visible classes come from: the one asked for, or the authors' for this CIR."""
        authors = self.record.authors
        return authors.class_sets.get(self.cir) if authors and self.cir and self.select == "authors" else self.class_set

    @property
    def related(self) -> bool:
        """Whether the classes are drawn from the hierarchy."""
        return bool(self.cir and self.select != "random" and not self.named_set and self.record.hierarchy)

    @property
    def natural(self) -> bool:
        """Whether each domain has images of its own, rather than the same ones under another corruption."""
        return bool(self.own_domains or (self.record.domains and not self.base))

    @property
    def corrupted(self) -> bool:
        """Whether `severity` means anything."""
        return not self.natural and set(self.domains) != {CLEAN}

    @property
    def domain_names(self) -> tuple[str, ...]:
        """The domains to build. The order they were named in counts only where the model is never reset."""
        record = self.record
        if not self.domains:
            return tuple(record.default_domains or record.domains) if self.natural else BENCHMARK
        if self.scenario in ("continual", "gradual"):
            return tuple(dict.fromkeys(self.domains))
        known = (record.domains or sorted(set(self.domains))) if self.natural else SHIFTS
        return tuple(name for name in known if name in self.domains)

    @property
    def validation_domains(self) -> tuple[str, ...]:
        """The domains that the field keeps for choosing a method's settings, if it keeps any."""
        return () if self.natural else EXTRA

    @property
    def severities(self) -> range:
        return range(1 if self.scenario == "gradual" else self.severity, self.severity + 1)

    @property
    def shifts(self) -> list[Shift]:
        return [
            Shift(name, 0 if self.natural or name == CLEAN else severity)
            for name in self.domain_names
            for severity in self.severities
        ]

    @property
    def slug(self) -> str:
        """A folder name that tells common settings apart."""
        authors = self.protocol == "authors"
        parts = [self.record.name, *filter(None, [self.base])]
        parts += [f"cir{self.cir:g}" if self.cir else self.class_set or f"{len(self.classes)}classes"]
        if self.cir and self.select != ("authors" if authors else "random"):
            parts += [self.select.replace("authors", "listed")]
        parts += ["authors"] * authors
        parts += [f"s{self.severity}"] * (self.corrupted if self.oldest_format > 1 else not self.natural)
        parts += [self.scenario] * (self.scenario != "paper") + [f"seed{self.seed}"] * (self.seed != 0)
        return "-".join(parts)


def plain_domain(name: str) -> str:
    """`Real World` is the domain `real_world`."""
    return re.sub(r"[\s.]+", "_", name.strip().lower())


def _sort_domains(options: dict[str, Any], record: Dataset) -> dict[str, Any]:
    """`domains` may mix a dataset's natural domains with corruptions, which then apply to one of them."""
    given = options.get("domains")
    if not isinstance(given, (list, tuple)) or not (record.domains or options.get("own_domains")):
        return options
    names = [plain_domain(str(name)) for name in given]
    if not record.domains:
        return options | {"domains": names}
    natural = [name for name in names if name in record.domains or name not in SHIFTS]
    corruptions = [name for name in names if name not in natural]
    if not options.get("base") and set(corruptions) <= {CLEAN}:
        return options | {"domains": natural}
    bases = {*natural, *filter(None, [options.get("base")])} or set(record.default_domains or record.domains)
    if len(bases) > 1:
        raise StreamsError(f"Corruptions apply to one domain of {record.name} at a time. Name one with --domain.")
    return options | {"domains": corruptions, "base": bases.pop()}
