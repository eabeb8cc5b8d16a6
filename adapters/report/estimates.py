"""A mean, and how sure it is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

CONFIDENCE = 0.95


class Uncertainty(NamedTuple):
    """Student's t. With several comparisons, Bonferroni's correction makes all their intervals hold at once."""

    error: float
    freedom: float

    def interval(self, mean: float, comparisons: int = 1) -> tuple[float, float]:
        margin = float(stdtrit(self.freedom, 1 - (1 - CONFIDENCE) / 2 / comparisons)) * self.error
        return mean - margin, mean + margin

    def p_value(self, mean: float, comparisons: int = 1) -> float:
        return min(1.0, 2 * comparisons * float(stdtr(self.freedom, -abs(mean) / self.error)))


@dataclass(frozen=True)
class Estimate:
    values: list[float]  # one for each replicate

    @property
    def mean(self) -> float:
        return fmean(self.values)

    @property
    def spread(self) -> float | None:
        """The sample standard deviation."""
        return stdev(self.values) if len(self.values) > 1 else None

    @property
    def uncertainty(self) -> Uncertainty | None:
        count, spread = len(self.values), self.spread
        return None if spread is None else Uncertainty(spread / math.sqrt(count), count - 1)

    @property
    def interval(self) -> tuple[float, float] | None:
        return self.uncertainty.interval(self.mean) if self.uncertainty else None


def jackknife(strata: Sequence[Sequence[float]]) -> Uncertainty | None:
    """From a statistic with each group of each stratum left out in turn. Degrees of freedom are Satterthwaite's."""
    freedoms = np.array([len(values) - 1 for values in strata])
    variances = freedoms * [np.var(values) for values in strata]
    if not (variance := float(variances.sum())) > 0:  # or NaN, where the statistic needs some group
        return None
    return Uncertainty(math.sqrt(variance), variance**2 / float((variances**2 / freedoms).sum()))
