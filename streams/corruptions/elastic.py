"""The elastic transform: an affine warp, then a smooth random displacement of every pixel."""

import numpy as np

from streams.corruptions.draws import Draws
from streams.corruptions.filters import gaussian
from streams.corruptions.kernels import kernel

# Gathering pixels does not vectorise, so one 64-bit word carries all three channels, each with 13 fractional bits.
_FIELD_BITS = 21
_FRACTION_BITS = _FIELD_BITS - 8


def elastic_transform(image: np.ndarray, draws: Draws, alpha: float, sigma: float, jitter: float) -> np.ndarray:
    """`jitter` is a share of the short side."""
    height, width = shape = image.shape[:2]
    moves = draws.uniform("jitter", (3, 2), jitter * min(shape))
    warped = _resample(_pack(image.ravel()), *_affine_origins(height, width, moves), 0.0)
    rows, columns = (
        alpha * gaussian(draws.uniform(name, shape), sigma, truncate=3, border="symmetric")
        for name in ("uniform_row", "uniform_col")
    )
    rows += np.arange(height, dtype=np.float32)[:, None]
    columns += np.arange(width, dtype=np.float32)
    return _unpack(_resample(warped, rows, columns, 0.5)).reshape(image.shape)


def _affine_origins(height: int, width: int, moves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The row and column that each pixel comes from, once three corners of a centred square have moved."""
    half = min(height, width) // 3
    right, top = width // 2 + half, height // 2 - half
    (x0, y0), (x1, y1), (x2, y2) = moves.tolist()  # bottom right, top right, top left
    # The square's sides as they lie now, per unit of length. Inverted by hand, as LAPACK's rounding varies by CPU.
    across_x, across_y = 1 + (x1 - x2) / (2 * half), (y1 - y2) / (2 * half)
    down_x, down_y = (x0 - x1) / (2 * half), 1 + (y0 - y1) / (2 * half)
    area = across_x * down_y - across_y * down_x
    x, y = np.arange(width) - (right + x1), np.arange(height) - (top + y1)
    rows = np.add.outer(np.float32(top + y * across_x / area), np.float32(-x * across_y / area))
    columns = np.add.outer(np.float32(right - y * down_x / area), np.float32(x * down_y / area))
    return rows, columns


@kernel
def _pack(values: np.ndarray) -> np.ndarray:
    words = np.empty(values.size // 3, np.int64)
    for i in range(words.size):
        word = values[3 * i] | values[3 * i + 1] << _FIELD_BITS | values[3 * i + 2] << 2 * _FIELD_BITS
        words[i] = word << _FRACTION_BITS
    return words


@kernel
def _unpack(words: np.ndarray) -> np.ndarray:
    values = np.empty(3 * words.size, np.uint8)
    for i in range(words.size):
        for c in range(3):
            values[3 * i + c] = words[i] >> c * _FIELD_BITS + _FRACTION_BITS & 255
    return values


@kernel
def _resample(words: np.ndarray, rows: np.ndarray, columns: np.ndarray, overhang: float) -> np.ndarray:
    """Sample bilinearly, between mirrors that stand `overhang` beyond the outermost pixels."""
    height, width = rows.shape
    out = np.empty_like(words)
    corners, around = np.empty(width, np.uint32), np.empty((4, width), np.int64)
    downs, rights = np.empty(width, np.float32), np.empty(width, np.float32)
    for r in range(height):
        for c in range(width):
            row, downs[c] = _locate(rows[r, c], height, np.float32(overhang))
            column, rights[c] = _locate(columns[r, c], width, np.float32(overhang))
            corners[c] = row * width + column
        _gather(words, corners, around)
        for c in range(width):
            word = np.int64(0)
            for channel in range(3):
                upper = _between(_field(around[0, c], channel), _field(around[1, c], channel), rights[c])
                lower = _between(_field(around[2, c], channel), _field(around[3, c], channel), rights[c])
                word |= np.int32(_between(upper, lower, downs[c]) + np.float32(0.5)) << channel * _FIELD_BITS
            out[np.uint64(r * width + c)] = word
    return out


@kernel
def _locate(position: np.float32, size: int, overhang: np.float32) -> tuple[np.int32, np.float32]:
    """The pixel before a position that is mirrored into the axis, and how far past that pixel it lies."""
    last = np.float32(size - 1)
    period = np.float32(2) * (last + overhang + overhang)
    position += overhang
    mirrored = abs(position - period * np.rint(position / period)) - overhang
    inside = min(max(mirrored, np.float32(0)), last)
    before = min(np.floor(inside), last - np.float32(1))
    return np.int32(before), inside - before


@kernel
def _gather(words: np.ndarray, corners: np.ndarray, around: np.ndarray) -> None:
    for c in range(corners.size):
        for k, step in enumerate((0, 1, corners.size, corners.size + 1)):
            around[k, c] = words[np.uint64(corners[c] + step)]


@kernel
def _field(word: int, channel: int) -> np.float32:
    return np.float32(np.int32(word >> channel * _FIELD_BITS & 2**_FIELD_BITS - 1))


@kernel
def _between(start: np.float32, end: np.float32, share: np.float32) -> np.float32:
    return start + (end - start) * share
