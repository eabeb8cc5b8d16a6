"""Bilinear zooms about the centre, cropped to the original size."""

import math
from functools import lru_cache

import numpy as np

from streams.corruptions.kernels import kernel, level
from streams.corruptions.simd import BLOCK, weigh

# Gathering pixels along a row does not vectorise, so one 64-bit word carries all three channels through it.
_FIELD_BITS = 21
_ONE = 2 ** (_FIELD_BITS - 8)


def zoom(field: np.ndarray, factor: float) -> np.ndarray:
    """Zoom into a float32 field."""
    height, width = field.shape
    return _zoom_field(field, *_samples(height, (factor,)), *_samples(width, (factor,)))


def mean_of_zooms(image: np.ndarray, factors: tuple[float, ...]) -> np.ndarray:
    """The mean of a uint8 image and its zooms."""
    height, width, _ = image.shape
    flat = image.reshape(height, -1)
    return _mean_of_zooms(flat, *_samples(height, factors), *_samples(width, factors)).reshape(image.shape)


@lru_cache(maxsize=128)
def _samples(size: int, factors: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
    """For each factor and position on an axis: the index that it reads, and the share that the next index gets."""
    positions = np.empty((len(factors), size))
    for k, factor in enumerate(factors):
        crop = math.ceil(size / factor)
        zoomed = round(crop * factor)
        positions[k] = (size - crop) // 2 + (np.arange(size) + (zoomed - size) // 2) * (crop - 1) / (zoomed - 1)
    indices = np.minimum(positions, size - 2).astype(np.uint32)
    return indices, (positions - indices).astype(np.float32)


@kernel
def _zoom_field(
    field: np.ndarray, rows: np.ndarray, downs: np.ndarray, columns: np.ndarray, rights: np.ndarray
) -> np.ndarray:
    height, width = field.shape
    wide, out = np.empty_like(field), np.empty_like(field)
    for r in range(rows[0, 0], rows[0, -1] + 2):
        for c in range(width):
            left, right = field[r, columns[0, c]], field[r, columns[0, c] + np.uint32(1)]
            wide[r, c] = left + (right - left) * rights[0, c]
    for r in range(height):
        above, down = rows[0, r], downs[0, r]
        for c in range(width):
            out[r, c] = wide[above, c] + (wide[above + 1, c] - wide[above, c]) * down
    return out


@kernel
def _mean_of_zooms(
    image: np.ndarray, rows: np.ndarray, downs: np.ndarray, columns: np.ndarray, rights: np.ndarray
) -> np.ndarray:
    zooms, width = columns.shape
    height, length = image.shape
    packed = np.empty((height, width), np.int64)
    for r in range(height):
        for c in range(width):
            packed[r, c] = image[r, 3 * c] | image[r, 3 * c + 1] << _FIELD_BITS | image[r, 3 * c + 2] << 2 * _FIELD_BITS
    shares = np.empty((zooms, width), np.int64)
    for k in range(zooms):
        for c in range(width):
            shares[k, c] = round(rights[k, c] * _ONE)

    # Each zoom keeps its last two widened rows, one channel after another, in slots of `wide`.
    room = length // BLOCK * BLOCK + BLOCK
    wide, slots = np.zeros(2 * zooms * room, np.float32), np.arange(2 * zooms) * room
    weights, widened = np.empty(2 * zooms, np.float32), np.zeros(zooms, np.int64)
    words, total = np.empty(width, np.int64), np.empty(room, np.float32)
    out = np.empty_like(image)
    for r in range(height):
        for k in range(zooms):
            above = np.int64(rows[k, r])
            for row in range(max(above, widened[k]), above + 2):
                _widen(packed, row, columns, shares, k, words)
                _split(words, wide, slots[2 * k + row % 2])
            widened[k] = above + 2
            weights[2 * k + above % 2], weights[2 * k + 1 - above % 2] = 1 - downs[k, r], downs[k, r]
        weigh(wide, 0, slots, weights, total, 0, length)
        for c in range(width):
            for channel in range(3):
                summed = total[np.uint64(channel * width + c)] / np.float32(_ONE) + np.float32(
                    image[r, 3 * c + channel]
                )
                out[r, 3 * c + channel] = level(summed / np.float32(zooms + 1))
    return out


@kernel
def _widen(packed: np.ndarray, row: int, columns: np.ndarray, shares: np.ndarray, k: int, words: np.ndarray) -> None:
    for c in range(words.size):
        column = np.int64(columns[k, c])
        left, right = packed[row, column], packed[row, column + 1]
        words[c] = left * _ONE + (right - left) * shares[k, c]


@kernel
def _split(words: np.ndarray, out: np.ndarray, start: int) -> None:
    width = np.uint64(words.size)
    red = np.uint64(start)
    for c in range(width):
        out[red + c] = np.int32(words[c] & 2**_FIELD_BITS - 1)
        out[red + width + c] = np.int32(words[c] >> _FIELD_BITS & 2**_FIELD_BITS - 1)
        out[red + width + width + c] = np.int32(words[c] >> 2 * _FIELD_BITS & 2**_FIELD_BITS - 1)
