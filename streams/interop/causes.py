"""Why an image differs from the stored one: found by doing to the stored one what loaders do."""

from __future__ import annotations

import io
from collections.abc import Iterator

import numpy as np
from PIL import Image

from streams.interop.pixels import Normalisation, same

_RESIZED = "the images are resized or cropped again. They are stored at their final size: remove Resize and crops."
_RE_ENCODED = "the images were re-encoded as JPEG. Copy the stored bytes, or use `streams export`."
_FILTERS = (2, 3)  # bilinear and bicubic, whose names differ between the Pillows that we read with
_ZOOMS = (256 / 224, 248 / 224, 232 / 224)  # the usual resizes before a centre crop
_ROUND_TRIPS = (0.5, 256 / 224, 2)


def pixel_cause(image: np.ndarray, normalisation: Normalisation, pixels: np.ndarray) -> str | None:
    """How `image` was made from `pixels`, if in a known way."""
    if image.shape != pixels.shape:
        return _RESIZED
    levels = normalisation.undo(image)
    if not np.isfinite(levels).all():
        return "the image holds NaN or infinity. Look for a division by zero in the transform."
    if cause := _other_normalisation(image, pixels):
        return cause
    error, cause = min((_distance(levels, imitation), cause) for cause, imitation in _imitations(pixels))
    return cause if error < _distance(levels, pixels) / 2 else None


def _other_normalisation(image: np.ndarray, pixels: np.ndarray) -> str | None:
    if image.dtype.kind != "f" or not image.std((0, 1)).all() or not pixels.std((0, 1)).all():
        return None
    std = pixels.std((0, 1)) / 255 / image.std((0, 1), np.float64)
    mean = pixels.mean((0, 1)) / 255 - image.mean((0, 1), np.float64) * std
    if not same((image * std + mean) * 255, pixels):
        return None
    mean_text, std_text = (tuple((values.round(5) + 0).tolist()) for values in (mean, std))
    return f"a normalisation that was not stated. If the model expects it, pass mean={mean_text}, std={std_text}."


def _imitations(pixels: np.ndarray) -> Iterator[tuple[str, np.ndarray | Image.Image]]:
    yield "the channels are in BGR order, as OpenCV decodes them. Convert to RGB.", pixels[..., ::-1]
    yield "the image is mirrored. Remove training augmentations from the transform.", pixels[:, ::-1]
    image = Image.fromarray(pixels)
    width, height = image.size
    for method in _FILTERS:
        for scale in _ZOOMS:
            zoomed = image.resize((round(width * scale), round(height * scale)), method)
            left, top = round((zoomed.width - width) / 2), round((zoomed.height - height) / 2)
            yield _RESIZED, zoomed.crop((left, top, left + width, top + height))
        for scale in _ROUND_TRIPS:
            resized = image.resize((round(width * scale), round(height * scale)), method)
            yield _RESIZED, resized.resize(image.size, method)
    for quality in range(50, 101):
        for subsampling in ("4:2:0", "4:4:4"):
            file = io.BytesIO()
            image.save(file, "JPEG", quality=quality, subsampling=subsampling)
            yield _RE_ENCODED, Image.open(file)


def _distance(levels: np.ndarray, other: np.ndarray | Image.Image) -> float:
    return float(np.abs(levels - np.asarray(other, np.float32)).mean())
