"""The protocol's metrics, as plain functions that any adaptation loop can call."""

import math
from collections.abc import Iterable

from streams.errors import StreamsError


def evaluation_steps(steps: int, points: int = 20) -> list[int]:
    """Return after which of `steps` batches, counting from 1, to score: evenly spaced `points` that end at the last."""
    if steps < 1 or points < 1:
        raise StreamsError(f"Steps and evaluation points must be at least 1, not {steps} and {points}.")
    points = min(points, steps)
    return [-(-point * steps // points) for point in range(1, points + 1)]


def all_acc(accuracies: Iterable[float]) -> float:
    """Return AllAcc, the mean of the hold-out's `accuracies`. Leave out the score before the first step."""
    values = _checked(accuracies)
    return math.fsum(values) / len(values)


def pear(accuracies: Iterable[float]) -> float:
    """Return PeAR, the percentage by which the best of the hold-out's `accuracies` exceeds their mean."""
    values = _checked(accuracies)
    return 0.0 if min(values) == max(values) else (max(values) / all_acc(values) - 1) * 100


def _checked(accuracies: Iterable[float]) -> list[float]:
    values = [float(accuracy) for accuracy in accuracies]
    if not values or not all(0 <= value < math.inf for value in values):
        raise StreamsError("Give at least one accuracy, and only finite ones that are not negative.")
    return values
