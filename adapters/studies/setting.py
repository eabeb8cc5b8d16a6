"""A published setting: a recipe, with the figures that its authors gave. It needs no torch."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Literal, NamedTuple, Self

from boltons.iterutils import unique
from pydantic import BaseModel, ConfigDict, model_validator

import streams
from adapters.errors import AdaptersError
from adapters.results.metrics import Metric
from adapters.studies.recipe import SETTINGS, Recipe, Table, listed

USUAL_DOMAINS = streams.Settings.parse(dataset="imagenet_c").domain_names


class Figure(NamedTuple):
    """What was published for one row of a table."""

    mean: float
    by_domain: dict[str, float]
    spread: float | None
    source: str


class Published(BaseModel):
    """One source's figures for one model and metric. Their keys are rows, such as `tent` and `tent+la`."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    source: str = ""
    model: str
    metric: str
    where: Table = {}  # which of the setting's runs they are for. The figure of several benchmarks is their mean
    mean: dict[str, float] = {}
    spread: dict[str, float] = {}  # the standard deviation over the setting's seeds
    domains: tuple[str, ...] = USUAL_DOMAINS
    by_domain: dict[str, list[float]] = {}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for row, values in self.by_domain.items():
            if len(values) != len(self.domains):
                raise ValueError(f"by_domain.{row} has {len(values)} figures for {len(self.domains)} domains")
        if self.figures and not self.source:
            raise ValueError("figures need a source")
        return self

    @property
    def figures(self) -> dict[str, Figure]:
        """Where no mean was published, it is that of the domains."""
        means = self.mean | {row: round(fmean(each), 2) for row, each in self.by_domain.items() if row not in self.mean}
        by_domain = {row: dict(zip(self.domains, values, strict=True)) for row, values in self.by_domain.items()}
        return {row: Figure(means[row], by_domain.get(row, {}), self.spread.get(row), self.source) for row in means}


class Setting(Recipe):
    needs: str = ""  # the data and the weights that a user must bring
    status: Literal["reproduced", "run with a difference", "not run"] = "not run"
    departures: tuple[str, ...] = ()  # how our runs are known to differ from the published ones
    calibrates_on_stream: bool = False  # whether the published runs had no source images
    published: tuple[Published, ...] = ()

    @model_validator(mode="after")
    def _has_a_table(self) -> Self:
        if not self.published:
            raise ValueError("a setting needs a [[published]] table with a model and a metric, and inherits none")
        return self

    @property
    def models(self) -> list[str]:
        return unique(table.model for table in self.published)

    @property
    def datasets(self) -> list[str]:
        return unique(name for table in self.benchmarks for name in listed(table.get("dataset", [])))


class Line(NamedTuple):
    """One row of a table, and the runs that stand behind it."""

    row: str
    figure: Figure | None
    runs: Sequence[Sequence[str]] = ()  # for each seed, a folder for each benchmark
    is_added: bool = False  # by the user
    absence: str = ""  # why it has no runs


class Sheet(NamedTuple):
    """A table that is yet to be filled in."""

    model: str
    where: Table
    metric: Metric
    domains: Sequence[str]  # that its means are over, where the figures say
    lines: list[Line]


@cache
def built_in() -> dict[str, Setting]:
    return {path.stem: Setting.read(path) for path in sorted(SETTINGS.glob("*.toml"))}


def find_setting(name: str) -> Path:
    """The file of a built-in name, or a user's own."""
    if name.endswith(".toml"):
        return Path(name)
    if name not in built_in():
        raise AdaptersError.unknown("setting", name, built_in())
    return SETTINGS / f"{name}.toml"
