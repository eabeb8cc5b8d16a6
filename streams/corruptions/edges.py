"""Edges and the distance to them, defined as OpenCV defines them for the original spatter."""

import numpy as np

from streams.corruptions.filters import correlate, stencil
from streams.corruptions.kernels import kernel

_SOBEL = np.array([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]])
_ACROSS, _DOWN = stencil(_SOBEL), stencil(_SOBEL.T)
_TAN_22_5 = 13573 / 2**15
_STRAIGHT, _DIAGONAL, _KNIGHT = np.float32(1), np.float32(1.4), np.float32(2.1969)
_FAR = np.float32(1e9)


def canny(levels: np.ndarray, weak: int, strong: int) -> np.ndarray:
    """Canny's edges with no smoothing, a 3×3 Sobel gradient and the L1 norm."""
    field = levels.astype(np.float32)
    across, down = correlate(field, _ACROSS, "edge"), correlate(field, _DOWN, "edge")
    steepness = np.pad(np.abs(across) + np.abs(down), 1)
    return _follow(_ridges(across, down, steepness, weak), steepness, strong)[1:-1, 1:-1]


def chamfer_distance(edges: np.ndarray) -> np.ndarray:
    """The distance to the nearest edge, in straight, diagonal and knight's moves."""
    distance = np.pad(~edges * _FAR, 2, constant_values=_FAR)
    for _ in range(2):
        _sweep(distance)
        distance = distance[::-1, ::-1].copy()
    return distance[2:-2, 2:-2]


@kernel
def _ridges(across: np.ndarray, down: np.ndarray, steepness: np.ndarray, weak: int) -> np.ndarray:
    """Where the padded steepness peaks along its gradient. Of two level neighbours on an axis, the first wins."""
    ridges = np.zeros(steepness.shape, np.bool_)
    for r in range(1, steepness.shape[0] - 1):
        for c in range(1, steepness.shape[1] - 1):
            here = steepness[r, c]
            if here <= weak:
                continue
            dx, dy = across[r - 1, c - 1], down[r - 1, c - 1]
            if abs(dy) < abs(dx) * _TAN_22_5:
                ridges[r, c] = steepness[r, c - 1] < here >= steepness[r, c + 1]
            elif abs(dy) > abs(dx) * (_TAN_22_5 + 2):
                ridges[r, c] = steepness[r - 1, c] < here >= steepness[r + 1, c]
            else:
                tilt = -1 if dx * dy < 0 else 1
                ridges[r, c] = steepness[r - 1, c - tilt] < here > steepness[r + 1, c + tilt]
    return ridges


@kernel
def _follow(ridges: np.ndarray, steepness: np.ndarray, strong: int) -> np.ndarray:
    """The ridges that connect to a strong one."""
    height, width = ridges.shape
    edges = np.zeros(ridges.shape, np.bool_)
    pending, count = np.empty((ridges.size, 2), np.int32), 0
    for r in range(height):
        for c in range(width):
            if ridges[r, c] and steepness[r, c] > strong:
                edges[r, c], pending[count, 0], pending[count, 1] = True, r, c
                count += 1
    while count:
        count -= 1
        row, column = pending[count, 0], pending[count, 1]
        for r in range(row - 1, row + 2):
            for c in range(column - 1, column + 2):
                if ridges[r, c] and not edges[r, c]:
                    edges[r, c], pending[count, 0], pending[count, 1] = True, r, c
                    count += 1
    return edges


@kernel
def _sweep(distance: np.ndarray) -> None:
    """Carry distances down and to the right, inside a margin of 2."""
    width = distance.shape[1] - 4
    for r in range(2, distance.shape[0] - 2):
        row, above, higher = distance[r], distance[r - 1], distance[r - 2]
        for c in range(width):
            knight = min(higher[c + 1], higher[c + 3], above[c], above[c + 4]) + _KNIGHT
            row[c + 2] = min(row[c + 2], above[c + 2] + _STRAIGHT, min(above[c + 1], above[c + 3]) + _DIAGONAL, knight)
        nearest = _FAR
        for c in range(width):
            nearest = row[c + 2] = min(row[c + 2], nearest + _STRAIGHT)
