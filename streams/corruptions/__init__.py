"""The 19 corruptions of ImageNet-C and CIFAR-C (Hendrycks & Dietterich, 2019). numba loads on first use."""

from __future__ import annotations

import operator
from numbers import Integral

import numpy as np
from PIL import Image

from streams.corruptions.constants import CONSTANTS
from streams.errors import StreamsError, require

MIN_SIDE, MAX_SIDE = 8, 4096

_MODULES = {
    **dict.fromkeys(["gaussian_noise", "shot_noise", "impulse_noise", "speckle_noise"], "noise"),
    **dict.fromkeys(["defocus_blur", "glass_blur", "motion_blur", "zoom_blur", "gaussian_blur"], "blur"),
    **dict.fromkeys(["snow", "frost", "fog"], "weather"),
    **dict.fromkeys(["brightness", "contrast", "saturate"], "colour"),
    **dict.fromkeys(["pixelate", "jpeg_compression"], "digital"),
    "elastic_transform": "elastic",
    "spatter": "spatter",
}
CORRUPTIONS = tuple(CONSTANTS["imagenet"])  # in the benchmark's order
BENCHMARK, EXTRA = CORRUPTIONS[:15], CORRUPTIONS[15:]


def corrupt(
    image: np.ndarray | Image.Image, name: str, severity: int = 5, seed: int = 0, *, constants: str | None = None
) -> np.ndarray:
    """Return a copy of an RGB `image` under the corruption `name`, as uint8 H×W×3 and before any JPEG save.

    `severity` runs from 1 to 5, and `seed` decides the random draws. `constants` is "imagenet", "tiny_imagenet" or
    "cifar". By default it is "cifar" for a side below 64, and otherwise "imagenet".
    """
    if name not in CORRUPTIONS:
        raise StreamsError.unknown("corruption", str(name), CORRUPTIONS)
    if not isinstance(severity, Integral) or not 1 <= severity <= 5:
        raise StreamsError(f"The severity must be a whole number from 1 to 5, not {severity!r}.")
    if not isinstance(seed, Integral):
        raise StreamsError(f"The seed must be a whole number, not {seed!r}.")
    pixels = _pixels(image)
    if constants is None:
        constants = constants_for(pixels.shape[:2])
    if constants not in CONSTANTS:
        raise StreamsError.unknown("set of constants", str(constants), CONSTANTS)

    apply = getattr(require(f"{__name__}.{_MODULES[name]}", "corrupt"), name)
    draws = require(f"{__name__}.draws", "corrupt").Draws(f"{operator.index(seed):x}/{name}/{severity:d}")
    return apply(pixels, draws, *CONSTANTS[constants][name][severity - 1])


def constants_for(size: tuple[int, ...]) -> str:
    return "cifar" if min(size) < 64 else "imagenet"


def _pixels(image: np.ndarray | Image.Image) -> np.ndarray:
    """A checked, writable, contiguous copy: numba would compile each kernel again for any other kind of array."""
    if isinstance(image, Image.Image):
        if image.mode != "RGB":
            raise StreamsError(f'The image must be RGB, not {image.mode}. Pass image.convert("RGB").')
        width, height = image.size
    elif not isinstance(image, np.ndarray):
        raise StreamsError(f"The image must be a NumPy array or a PIL image, not {type(image).__name__}.")
    elif image.dtype != np.uint8:
        raise StreamsError(f"The image must be uint8, with levels from 0 to 255, not {image.dtype}.")
    elif image.ndim != 3 or image.shape[2] != 3:
        raise StreamsError(f"The image must have the shape (height, width, 3), not {image.shape}.")
    else:
        height, width, _ = image.shape
    if min(height, width) < MIN_SIDE or max(height, width) > MAX_SIDE:
        raise StreamsError(
            f"The image is {width} pixels wide and {height} high. Resize it to sides from {MIN_SIDE} to {MAX_SIDE}."
        )
    return np.array(image, order="C")
