"""The options that a search tries."""

import hashlib
import itertools
import json
import math
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, StrictBool, StrictFloat, StrictInt, model_validator

from adapters.errors import AdaptersError, validated
from adapters.studies.recipe import Table, Tune

MAX_GRID = 10_000
_DRAWS_PER_TRIAL = 100  # before a small space counts as exhausted


class Range(BaseModel):
    """Whole numbers, if both ends are."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    low: StrictInt | StrictFloat
    high: StrictInt | StrictFloat
    log: StrictBool = False

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("low must be below high, and above 0 with log = true")
        return self

    def at(self, share: float) -> float:
        whole = isinstance(self.low, int) and isinstance(self.high, int)
        low, high = self.low, self.high + whole
        value = low * (high / low) ** share if self.log else low + (high - low) * share
        # Three digits, so that the value in a paper's table is the one that ran.
        return min(max(math.floor(value) if whole else float(f"{value:.3g}"), self.low), self.high)


def trials(axes: Table, tune: Tune) -> list[Table]:
    """Distinct options, one value for each axis."""
    parsed = {name: _axis(name, values) for name, values in sorted(axes.items())}
    lists = [values for values in parsed.values() if isinstance(values, list)]
    size = math.prod(map(len, lists)) if len(lists) == len(parsed) else math.inf
    if tune.search == "grid" and size > MAX_GRID:
        raise AdaptersError(f'A grid takes lists, of {MAX_GRID:,} points at most. Set search = "random" in [tune].')
    if tune.search == "random" and not tune.budget:
        raise AdaptersError("A random search needs a budget in [tune]: the number of trials for each method.")
    if tune.search == "grid" or size <= (tune.budget or 0):
        return [dict(zip(parsed, values, strict=True)) for values in itertools.product(*lists)]
    assert tune.budget
    found: dict[str, Table] = {}
    for draw in range(_DRAWS_PER_TRIAL * tune.budget):
        options = {name: _draw(values, tune.search_seed, name, draw) for name, values in parsed.items()}
        found.setdefault(json.dumps(options, default=str), options)
        if len(found) == tune.budget:
            break
    return list(found.values())


def _axis(name: str, values: Any) -> list[Any] | Range:
    if isinstance(values, list) and values:
        return list({repr(value): value for value in values}.values())
    if not isinstance(values, dict):
        raise AdaptersError(f"The axis {name} must be a list of values, or {{ low = …, high = …, log = true }}.")
    return validated(Range, values, f"range of {name}:", Range.model_fields)


def _draw(values: list[Any] | Range, seed: int, name: str, draw: int) -> Any:
    """A hash of the seed and the axis's name, so methods that share an axis try the same values on it."""
    share = int.from_bytes(hashlib.sha256(f"{seed}/{name}/{draw}".encode()).digest()[:6]) / 2**48
    return values.at(share) if isinstance(values, Range) else values[int(share * len(values))]
