"""Linear filters that several corruptions share. Each is a weighted sum of shifted rows, which vectorises."""

import math
from functools import cache, lru_cache
from typing import Literal, NamedTuple

import numpy as np

from streams.corruptions.kernels import kernel, level

Border = Literal["edge", "reflect", "symmetric"]  # aa|abc, cb|abc, ba|abc

BLOCK = 64  # rows are summed in whole blocks, as a loop's leftover values would go one at a time


class Stencil(NamedTuple):
    """A sparse filter: each tap's offset from the pixel, and its weight."""

    rows: np.ndarray
    columns: np.ndarray
    weights: np.ndarray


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
    _correlate(pad(array, (top, bottom), (left, right), border), pitch, shifts, taps.weights, out.reshape(height, -1))
    return out


def gaussian(array: np.ndarray, sigma: float, *, truncate: int = 4, border: Border = "edge") -> np.ndarray:
    """Smooth a uint8 image or a float32 field, keeping its type."""
    radius = int(truncate * sigma + 0.5)
    weights = bell(sigma, -radius, radius)
    height, width = array.shape[:2]
    source = pad(array, (radius, radius), (0, 0), border)
    columns = padded_indices(width, radius, radius, border)
    out = np.empty_like(array)
    _separable(source, weights, columns, out.reshape(height, -1))
    return out


@cache
def bell(sigma: float, first: int, last: int) -> np.ndarray:
    """Gaussian weights at first..last, with sum 1. NumPy's exp would vary with the CPU."""
    weights = [math.exp(-(i * i) / (2 * sigma * sigma)) if i else 1.0 for i in range(first, last + 1)]
    return (np.array(weights) / math.fsum(weights)).astype(np.float32)


@lru_cache(maxsize=1024)
def padded_indices(size: int, before: int, after: int, border: Border) -> np.ndarray:
    """Where each position of a padded axis reads from."""
    return np.pad(np.arange(size, dtype=np.uint32), (before, after), border)


def pad(array: np.ndarray, rows: tuple[int, int], columns: tuple[int, int], border: Border) -> np.ndarray:
    """The array with margins, as flat float32 with a block to spare."""
    height, width = array.shape[:2]
    return _pad(
        array.reshape(height, -1),
        padded_indices(height, *rows, border),
        padded_indices(width, *columns, border),
        columns[0],
        width,
    )


def _reach(offsets: np.ndarray) -> tuple[int, int]:
    spots = [0, *offsets.tolist()]
    return -min(spots), max(spots)


@kernel
def _pad(source: np.ndarray, rows: np.ndarray, columns: np.ndarray, left: int, width: int) -> np.ndarray:
    channels = source.shape[1] // width
    pitch = columns.size * channels
    out = np.empty(rows.size * pitch + BLOCK, np.float32)
    out[-BLOCK:] = 0
    for r in range(rows.size):
        for i in range(source.shape[1]):
            out[np.uint64(r * pitch + left * channels + i)] = source[rows[r], i]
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
def _correlate(source: np.ndarray, pitch: int, shifts: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    height, length = out.shape
    total = np.empty(length + BLOCK, np.float32)
    for r in range(height):
        _weigh(source, r * pitch, shifts, weights, total, length)
        _store(total, out, r)


@kernel
def _separable(source: np.ndarray, weights: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
    height, length = out.shape
    radius = weights.size // 2
    width = columns.size - 2 * radius
    channels = length // width
    down, across = np.arange(weights.size) * length, np.arange(weights.size) * channels
    line, total = np.zeros(columns.size * channels + BLOCK, np.float32), np.empty(length + BLOCK, np.float32)
    middle = line[radius * channels :]
    for r in range(height):
        _weigh(source, r * length, down, weights, middle, length)
        _fill_margins(line, 0, columns, radius, width, channels)
        _weigh(line, 0, across, weights, total, length)
        _store(total, out, r)


@kernel
def _weigh(
    source: np.ndarray, start: int, shifts: np.ndarray, weights: np.ndarray, total: np.ndarray, length: int
) -> None:
    """total[i] = Σ weights[k]·source[start + shifts[k] + i]. Unsigned indices spare numba's check for negative ones."""
    span = np.uint64(-(-length // BLOCK) * BLOCK)
    for i in range(span):
        total[i] = 0
    odd = weights.size % 4
    for k in range(odd):
        a, wa = np.uint64(start + shifts[k]), weights[k]
        for i in range(span):
            total[i] += wa * source[a + i]
    for k in range(odd, weights.size, 4):  # four taps for each store
        a, b = np.uint64(start + shifts[k]), np.uint64(start + shifts[k + 1])
        c, d = np.uint64(start + shifts[k + 2]), np.uint64(start + shifts[k + 3])
        wa, wb, wc, wd = weights[k], weights[k + 1], weights[k + 2], weights[k + 3]
        for i in range(span):
            total[i] = total[i] + wa * source[a + i] + wb * source[b + i] + wc * source[c + i] + wd * source[d + i]


@kernel
def _store(total: np.ndarray, out: np.ndarray, r: int) -> None:
    if out.itemsize == 1:
        for i in range(out.shape[1]):
            out[r, i] = level(total[i])
    else:
        for i in range(out.shape[1]):
            out[r, i] = total[i]
