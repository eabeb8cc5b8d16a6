"""Pixelation and JPEG compression, which Pillow defines."""

import io

import numpy as np
from PIL import Image

from streams.corruptions.draws import Draws


def pixelate(image: np.ndarray, draws: Draws, scale: float) -> np.ndarray:
    height, width, _ = image.shape
    small = np.asarray(Image.fromarray(image).resize((int(width * scale), int(height * scale)), Image.Resampling.BOX))
    return small.take(_nearest(small.shape[1], width), axis=1).take(_nearest(small.shape[0], height), axis=0)


def jpeg_compression(image: np.ndarray, draws: Draws, quality: int) -> np.ndarray:
    encoded = io.BytesIO()
    Image.fromarray(image).save(encoded, "JPEG", quality=quality)
    return np.array(Image.open(encoded, formats=["JPEG"]))


def _nearest(small: int, large: int) -> np.ndarray:
    return np.arange(1, 2 * large, 2) * small // (2 * large)
