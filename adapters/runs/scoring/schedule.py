"""After which steps a stream's hold-out is scored and the state is kept, and in which memory is measured."""

import math

import streams
from adapters.results.spec import EVALUATION_POINTS

KEPT_POINTS = 100
CHECKPOINT_POSITIONS = 20_000
MEASURED_EVERY = 10


def scored_steps(steps: int, batch_size: int, points: int | None, scored_every: int | None) -> list[int]:
    """Step 0, then so many `points`, or else the protocol's: the authors score every so many positions."""
    if points or not scored_every:
        return [0, *streams.evaluation_steps(steps, points or EVALUATION_POINTS)]
    return list(range(0, steps + 1, min(steps, max(1, round(scored_every / batch_size)))))


def checkpoint_steps(steps: int, positions: int, points: int | None) -> list[int]:
    """An online run's points, at which nothing is scored. A very long stream has more than were asked for."""
    count = max(points or EVALUATION_POINTS, math.ceil(positions / CHECKPOINT_POSITIONS))
    return [0, *streams.evaluation_steps(steps, count)]


def kept_steps(steps: int, batch_size: int, points: int | None, scored_every: int | None) -> set[int]:
    """The run's own points, the protocol's, and evenly spaced ones for any scoring that is asked for later."""
    return {
        step for count in (points, None, KEPT_POINTS) for step in scored_steps(steps, batch_size, count, scored_every)
    }


def measured_steps(start: int, stop: int) -> range:
    """Those between two points whose memory is counted, if step 2, 12, 22 or the like is there. Step 1 sets things up.

    A CPU's count begins by handing back the free memory, and getting it again adds a quarter to a step.
    """
    steps = range(max(2, start + 1), stop + 1)
    return steps if any(step % MEASURED_EVERY == 2 for step in steps) else range(0)
