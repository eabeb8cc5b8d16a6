"""A recipe: a TOML file that names benchmarks, a grid of methods, settings and seeds, and what to tune."""

import itertools
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictInt, ValidationError

from adapters.errors import AdaptersError

VALIDATION_SEED = 1000

Table = dict[str, Any]

_NOT_AXES = ("domains", "classes", "parts")  # lists that are one value


class Tune(BaseModel):
    model_config = ConfigDict(extra="forbid")

    axes: Table = {}
    metric: str = "all_acc"
    search: Literal["grid", "random"] = "grid"
    budget: StrictInt | None = Field(None, ge=1, le=10_000)
    search_seed: StrictInt = 0
    domains: list[str] | None = Field(None, min_length=1)
    seeds: list[StrictInt] | None = Field(None, min_length=1)
    oracle: StrictBool = False


class Recipe(BaseModel):
    model_config = ConfigDict(extra="forbid")

    title: str = ""
    seeds: list[StrictInt] = Field([0], min_length=1)
    run: Table = {}
    benchmarks: list[Table] = Field(min_length=1)
    methods: list[Table] = Field(min_length=1)
    tune: Tune | None = None


def read_recipe(path: Path) -> Recipe:
    try:
        return Recipe(**tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise AdaptersError(f"{path} is not TOML in UTF-8: {error}.") from None
    except ValidationError as error:
        in_tune = error.errors()[0]["loc"][:1] == ("tune",)
        keys = [f"tune.{name}" for name in Tune.model_fields] if in_tune else Recipe.model_fields
        raise AdaptersError.invalid("recipe key", error, keys) from None


def grid(table: Table) -> Iterator[Table]:
    axes = [value if isinstance(value, list) and key not in _NOT_AXES else [value] for key, value in table.items()]
    if [] in axes:
        raise AdaptersError(f"{list(table)[axes.index([])]} is an empty list, which gives no runs.")
    return (dict(zip(table, values, strict=True)) for values in itertools.product(*axes))


def subtable(table: Table, key: str) -> tuple[Table, Table]:
    """The table without this key, and the table under it."""
    if not isinstance(inner := table.get(key, {}), dict):
        raise AdaptersError(f"{key} must be a table here, such as {key} = {{ name = value }}.")
    return {name: value for name, value in table.items() if name != key}, inner


def check_keys(table: Table, known: Iterable[str], kind: str) -> None:
    known = dict.fromkeys(known)
    for key in table:
        if key not in known:
            if key.startswith("corruption"):
                raise AdaptersError(f"Unknown {kind} {key!r}. Did you mean 'domains'?")
            raise AdaptersError.unknown(kind, key, known)


def check_switches(table: Table, parsed: BaseModel) -> None:
    """A flag cannot be "false" or 0, nor can a number be true, though pydantic would take either."""
    for key, given in table.items():
        if isinstance(value := getattr(parsed, key, given), bool) != isinstance(given, bool):
            wanted = "true or false, without quotes" if isinstance(value, bool) else "a number"
            raise AdaptersError(f"{key} = {given!r} in the recipe must be {wanted}.")
