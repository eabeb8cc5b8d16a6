"""Linear filters that several corruptions share. Each is a weighted sum of shifted rows, which vectorises."""

import math
from functools import cache, lru_cache
from typing import Literal, NamedTuple

import numpy as np

from streams.corruptions.kernels import SLACK, kernel, level
from streams.corruptions.simd import BLOCK, weigh, weigh_block

Border = Literal["edge", "reflect", "symmetric"]  # aa|abc, cb|abc, ba|abc


class Stencil(NamedTuple):
    """A sparse filter: each tap's offset from the pixel, and its weight."""

    rows: np.ndarray
    columns: np.ndarray
    weights: np.ndarray
    bias: float = 0


def stencil(matrix: np.ndarray) -> Stencil:
    """The taps of a centred square filter."""
    rows, columns = np.nonzero(matrix)
    return Stencil(rows - len(matrix) // 2, columns - len(matrix) // 2, matrix[rows, columns].astype(np.float32))


def correlate(array: np.ndarray, taps: Stencil, border: Border = "reflect") -> np.ndarray:
    """Filter a uint8 image or a float32 field, keeping its type."""
    height, width = array.shape[:2]
    channels = array.size // (height * width)
    (top, bottom), (left, right) = _reach(taps.rows), _reach(taps.columns)
    pitch = (left + width + right) * channels
    shifts = (taps.rows + top) * pitch + (taps.columns + left) * channels
    out = np.empty_like(array)
    inputs = _padded(array, (top, bottom), (left, right), border)
    _correlate(inputs, pitch, shifts, taps.weights, np.float32(taps.bias), out.reshape(height, -1))
    return out


def gaussian(array: np.ndarray, sigma: float, *, truncate: int = 4, border: Border = "edge") -> np.ndarray:
    """Smooth a uint8 image or a float32 field, keeping its type."""
    radius = int(truncate * sigma + 0.5)
    weights = bell(sigma, -radius, radius)
    height, width = array.shape[:2]
    inputs = _padded(array, (radius, radius), (0, 0), border)
    columns = _padded_indices(width, (radius, radius), border)
    out = np.empty_like(array)
    _separable(inputs, weights, columns, out.reshape(height, -1))
    return out


def streak(levels: np.ndarray, radius: int, sigma: float, degrees: float) -> np.ndarray:
    """ImageMagick's one-sided motion blur. The bias is its rounding to 16 bits on the way to 8."""
    steps, angle = np.arange(2 * radius + 1), math.radians(degrees)
    rows, columns = (np.ceil(steps * slope - 0.5).astype(np.int64) for slope in (math.sin(angle), math.cos(angle)))
    return correlate(levels, Stencil(rows, columns, bell(sigma, 0, 2 * radius), bias=1 / 514), "edge")


def correlate_symmetric(image: np.ndarray, quadrant: np.ndarray) -> np.ndarray:
    """Apply a round filter, given its lower right quadrant, in about a third of `correlate`'s taps."""
    margins = (len(quadrant) - 1, len(quadrant) - 1)
    out = np.empty_like(image)
    lengths = np.count_nonzero(quadrant, axis=1)
    _folded(_padded(image, margins, margins, "reflect"), quadrant, lengths, out.reshape(len(image), -1))
    return out


@cache
def bell(sigma: float, first: int, last: int) -> np.ndarray:
    """Gaussian weights at first..last, with sum 1. NumPy's exp would vary with the CPU."""
    weights = [math.exp(-(i * i) / (2 * sigma * sigma)) if i else 1.0 for i in range(first, last + 1)]
    return (np.array(weights) / math.fsum(weights)).astype(np.float32)


@lru_cache(maxsize=1024)
def _padded_indices(size: int, margins: tuple[int, int], border: Border) -> np.ndarray:
    """Where each position of a padded axis reads from."""
    return np.pad(np.arange(size, dtype=np.uint32), margins, border)


def _padded(array: np.ndarray, rows: tuple[int, int], columns: tuple[int, int], border: Border) -> np.ndarray:
    """The array with margins, flattened, with a block to spare."""
    height, width = array.shape[:2]
    indices = _padded_indices(height, rows, border), _padded_indices(width, columns, border)
    return _pad(array.reshape(height, -1), *indices, columns[0], width)


def _reach(offsets: np.ndarray) -> tuple[int, int]:
    spots = [0, *offsets.tolist()]
    return -min(spots), max(spots)


@kernel
def _pad(inputs: np.ndarray, rows: np.ndarray, columns: np.ndarray, left: int, width: int) -> np.ndarray:
    channels = inputs.shape[1] // width
    pitch = columns.size * channels
    out = np.empty(rows.size * pitch + BLOCK, inputs.dtype)
    out[-BLOCK:] = 0
    for r in range(rows.size):
        row, start = rows[r], np.uint64(r * pitch + left * channels)
        for i in range(np.uint64(inputs.shape[1])):
            out[start + i] = inputs[row, i]
        _fill_margins(out, r * pitch, columns, left, width, channels)
    return out


@kernel
def _fill_margins(values: np.ndarray, start: int, columns: np.ndarray, left: int, width: int, channels: int) -> None:
    for margin in range(columns.size - width):
        column = margin if margin < left else margin + width
        to, origin = start + column * channels, start + (left + columns[column]) * channels
        for c in range(channels):
            values[np.uint64(to + c)] = values[np.uint64(origin + c)]


@kernel
def _correlate(
    inputs: np.ndarray, pitch: int, shifts: np.ndarray, weights: np.ndarray, bias: np.float32, out: np.ndarray
) -> None:
    height, length = out.shape
    total = np.empty(length + BLOCK, np.float32)
    for r in range(height):
        weigh(inputs, r * pitch, shifts, weights, total, 0, length)
        _store(total, bias, out, r)


@kernel
def _separable(inputs: np.ndarray, weights: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
    height, length = out.shape
    radius = weights.size // 2
    width = columns.size - 2 * radius
    channels = length // width
    down, across = np.arange(weights.size) * length, np.arange(weights.size) * channels
    line, total = np.zeros(columns.size * channels + BLOCK, np.float32), np.empty(length + BLOCK, np.float32)
    for r in range(height):
        weigh(inputs, r * length, down, weights, line, radius * channels, length)
        _fill_margins(line, 0, columns, radius, width, channels)
        weigh(line, 0, across, weights, total, 0, length)
        _store(total, np.float32(0), out, r)


@kernel
def _folded(inputs: np.ndarray, quadrant: np.ndarray, lengths: np.ndarray, out: np.ndarray) -> None:
    """Add the rows that mirror each other, weigh them once for each column of the quadrant, then add both sides."""
    height, length = out.shape
    size, radius = len(quadrant), len(quadrant) - 1
    pitch = length + 6 * radius
    room = pitch // BLOCK * BLOCK + BLOCK
    pairs, columns = np.empty(size * BLOCK, np.float32), np.zeros((size + 1) * room, np.float32)
    total, ones = np.empty(room, np.float32), np.ones(2 * size, np.float32)
    mirrored = np.empty((size, 2), np.int64)
    for k in range(size):
        mirrored[k, 0], mirrored[k, 1] = (radius - k) * pitch, (radius + k) * pitch
    down, across = np.arange(size) * BLOCK, np.empty(2 * radius + 1, np.int64)
    for k in range(across.size):
        across[k] = abs(k - radius) * room + 3 * k
    for r in range(height):
        for i in range(0, pitch, BLOCK):
            for k in range(size):
                weigh_block(inputs, r * pitch + i, mirrored[k], ones, 2 if k else 1, pairs, k * BLOCK)
            for k in range(size):
                weigh_block(pairs, 0, down, quadrant[k], lengths[k], columns, k * room + i)
        weigh(columns, 0, across, ones[: across.size], total, 0, length)
        _store(total, -SLACK, out, r)  # the faintest taps decide a level here, and the slack would drown them


@kernel
def _store(total: np.ndarray, bias: np.float32, out: np.ndarray, r: int) -> None:
    if out.itemsize == 1:
        for i in range(out.shape[1]):
            out[r, i] = level(total[i] + bias)
    else:
        for i in range(out.shape[1]):
            out[r, i] = total[i] + bias
