"""Drops of water or mud on the lens."""

import numpy as np

from streams.corruptions.draws import Draws
from streams.corruptions.edges import canny, chamfer_distance
from streams.corruptions.filters import correlate, gaussian, stencil
from streams.corruptions.kernels import kernel, level

_WATER = np.array([175, 238, 238], np.float32)
_MUD = np.array([63, 42, 20], np.float32)
_BOX = stencil(np.ones((3, 3)))
_EMBOSS = stencil(np.array([[-2, -1, 0], [-1, 1, 1], [0, 1, 2]]))


def spatter(
    image: np.ndarray,
    draws: Draws,
    mean: float,
    spread: float,
    sigma: float,
    threshold: float,
    amount: float,
    mud: bool,
) -> np.ndarray:
    liquid = gaussian(mean + spread * draws.normal("normal", image.shape[:2]), sigma)
    if mud:
        cover = gaussian((liquid > threshold).astype(np.float32), amount)
        cover *= cover >= 0.8
        return _tint(image, 1 - cover, cover, _MUD)
    depth = (255 * liquid * (liquid >= threshold)).astype(np.int32).astype(np.uint8)  # wraps, as the original does
    shine = depth * _relief(depth)
    return _tint(image, np.ones_like(shine), shine * np.float32(amount / max(float(shine.max()), 1)), _WATER)


def _relief(depth: np.ndarray) -> np.ndarray:
    """Light and shade on the drops, from the distance to their outlines."""
    distance = np.minimum(chamfer_distance(canny(depth, 50, 150)), 20)
    heights = _equalise((correlate(distance, _BOX) / 9).astype(np.uint8))
    return np.rint(correlate(correlate(heights, _EMBOSS).clip(0, 255), _BOX) / 9)


def _equalise(levels: np.ndarray) -> np.ndarray:
    """Spread the histogram over 0..255. A flat picture stays as it is."""
    counts = np.bincount(levels.ravel())
    above_lowest = np.cumsum(counts) - counts[levels.min()]
    if not above_lowest[-1]:
        return levels.astype(np.float32)
    return np.rint(above_lowest.astype(np.float32) * np.float32(255 / above_lowest[-1])).take(levels)


@kernel
def _tint(image: np.ndarray, keep: np.ndarray, cover: np.ndarray, colour: np.ndarray) -> np.ndarray:
    out = np.empty_like(image)
    before, after, kept, covered = image.ravel(), out.ravel(), keep.ravel(), cover.ravel()
    rgb = colour[0], colour[1], colour[2]
    for i in range(kept.size):
        for c in range(3):
            after[3 * i + c] = level(kept[i] * np.float32(before[3 * i + c]) + covered[i] * rgb[c])
    return out
