"""Scoring a part of the hold-out at each point, and what the parts say about the whole.

A part is made of whole batches of the stored order. An image then has the neighbours, and so the prediction, that it
has under full scoring, and the choice of images is the only error.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

Z95 = 1.96

Hits = Sequence[np.ndarray]  # for each point so far, which of the images scored there were right


class Rotation:
    """The first and the last of `points` score everything. Those between take the parts in turn."""

    def __init__(
        self, batches: list[np.ndarray], labels: np.ndarray, visible: Sequence[int], points: int, share: float | None
    ) -> None:
        self._whole, self._last, self._size = batches, points - 1, len(labels)
        self.parts = count_parts(share, points, len(batches))
        self._parts = _dealt(batches, labels, visible, self.parts) if self.parts > 1 else [batches]

    def is_whole(self, point: int) -> bool:
        return self.parts == 1 or point in (0, self._last)

    def batches(self, point: int) -> list[np.ndarray]:
        return self._whole if self.is_whole(point) else self._parts[point % self.parts]

    def positions(self, point: int) -> np.ndarray:
        return np.concatenate(self.batches(point))

    def estimate(self, point: int, hits: Hits) -> np.ndarray:
        """A number for each image, whose mean over any group of images estimates that group's accuracy.

        The part only has to show how the point differs from the whole ones, so an easy part does not raise it.
        """
        values, positions = self._expected(point, hits), self.positions(point)
        values[positions] += (hits[point] - values[positions]) * self._size / len(positions)
        return values

    def bound(self, hits: Hits) -> float:
        """How far AllAcc may be from that of full scoring, in points, with 95% confidence.

        An image is scored at regular intervals, so this is the successive-difference variance of a systematic sample.
        It is about right for answers that flicker, and errs on the wide side for answers that drift.
        """
        surprises, squares = np.zeros(self._size), 0.0
        for point in range(1, self._last):
            positions = self.positions(point)
            surprise = (hits[point] - self._expected(point, hits)[positions]) / len(positions)
            squares += np.square(surprise - surprises[positions]).sum()
            surprises[positions] = surprise
        squares += np.square(surprises).sum()  # the last point holds no surprise
        return 100 * Z95 * math.sqrt(squares / 2 * (1 - 1 / self.parts)) / self._last

    def _expected(self, point: int, hits: Hits) -> np.ndarray:
        """Each image's hit on the way from the first point to the last, or the first's until the last is known."""
        first = hits[0].astype(float)
        return first + (hits[-1] - first) * point / self._last if len(hits) > self._last else first


def count_parts(share: float | None, points: int, batches: int) -> int:
    """No more than there are points between the first and the last, or some images would never have a turn."""
    return max(1, min(round(1 / (share or 1)), points - 2, batches))


def _dealt(batches: list[np.ndarray], labels: np.ndarray, visible: Sequence[int], count: int) -> list[list[np.ndarray]]:
    """Stratified: in each round, every part takes the batch whose classes it has had least of."""
    parts: list[list[np.ndarray]] = [[] for _ in range(count)]
    classes = labels.max() + 1
    held = np.zeros((count, classes + 1))  # the last column is the visible classes together
    for start in range(0, len(batches), count):
        offered = batches[start : start + count]
        mixes = np.array(
            [np.r_[np.bincount(labels[at], minlength=classes), np.isin(labels[at], visible).sum()] for at in offered]
        )
        for part, batch in zip(*linear_sum_assignment(held @ mixes.T), strict=True):
            parts[part].append(offered[batch])
            held[part] += mixes[batch]
    return parts
