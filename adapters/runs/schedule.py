"""After which steps a stream's hold-out is scored."""

import streams

EVALUATION_POINTS = 20


def scored_steps(steps: int, batch_size: int, points: int | None, scored_every: int | None) -> list[int]:
    """Step 0, then so many `points`, or else the protocol's: the authors score every so many positions."""
    if points or not scored_every:
        return [0, *streams.evaluation_steps(steps, points or EVALUATION_POINTS)]
    return list(range(0, steps + 1, min(steps, max(1, round(scored_every / batch_size)))))
