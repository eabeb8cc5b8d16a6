"""Pixelation and JPEG compression."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image

from streams.corruptions.draws import Draws
from streams.corruptions.kernels import kernel

_PRECISION = 22  # fractional bits in Pillow's resampling weights


def pixelate(image: np.ndarray, draws: Draws, scale: float) -> np.ndarray:
    """Pillow's BOX shrink, across and then down, and a nearest-neighbour enlargement."""
    height, width, _ = image.shape
    return _pixelate(image.reshape(height, -1), *_boxes(height, scale), *_boxes(width, scale)).reshape(image.shape)


def jpeg_compression(image: np.ndarray, draws: Draws, quality: int) -> np.ndarray:
    picture, encoded = Image.fromarray(image), io.BytesIO()
    picture.save(encoded, "JPEG", quality=quality)
    # Image.open would parse the header in Python first, which takes longer than decoding a small image.
    return np.array(Image.frombytes("RGB", picture.size, encoded.getvalue(), "jpeg", "RGB", ""))


@lru_cache(maxsize=128)
def _boxes(size: int, scale: float) -> tuple[np.ndarray, np.ndarray]:
    """Each box on an axis as (start, stop, weight), and the box that each output position shows."""
    count = int(size * scale)
    extent = size / count
    boxes = np.empty((count, 3), np.uint32)
    for box in range(count):
        centre = (box + 0.5) * extent
        near = range(int(centre - extent / 2 + 0.5), min(int(centre + extent / 2 + 0.5), size))
        inside = [i for i in near if -0.5 < (i - centre + 0.5) * (1 / extent) <= 0.5]
        boxes[box] = inside[0], inside[-1] + 1, round(2**_PRECISION / len(inside))
    return boxes, (np.arange(1, 2 * size, 2) * count // (2 * size)).astype(np.uint32)


@kernel
def _pixelate(
    image: np.ndarray, rows: np.ndarray, shown_rows: np.ndarray, columns: np.ndarray, shown_columns: np.ndarray
) -> np.ndarray:
    """Means are rounded twice, as in Pillow: along each row, then down the box."""
    half = 2 ** (_PRECISION - 1)
    out, sums = np.empty_like(image), np.empty((len(columns), 3), np.int64)
    for r in range(len(image)):
        box = shown_rows[r]
        if r and box == shown_rows[r - 1]:
            for i in range(image.shape[1]):
                out[r, i] = out[r - 1, i]
            continue
        sums[:] = 0
        for row in range(rows[box, 0], rows[box, 1]):
            for k in range(len(columns)):
                red = green = blue = 0
                for c in range(columns[k, 0], columns[k, 1]):
                    red += image[row, 3 * c]
                    green += image[row, 3 * c + 1]
                    blue += image[row, 3 * c + 2]
                for channel, total in enumerate((red, green, blue)):
                    sums[k, channel] += total * columns[k, 2] + half >> _PRECISION
        for c in range(shown_columns.size):
            for channel in range(3):
                out[r, 3 * c + channel] = sums[shown_columns[c], channel] * rows[box, 2] + half >> _PRECISION
    return out
