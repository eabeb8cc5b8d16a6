"""Between stored pixels and the many forms that loaders give them."""

from __future__ import annotations

import io
from collections.abc import Mapping, Sequence
from typing import Any, Union

import numpy as np
from PIL import Image

from streams.errors import StreamsError

PerChannel = Union[float, Sequence[float]]
_IMAGE_KEYS, _LABEL_KEYS = ("jpg", "png", "image"), ("cls", "label")


class Normalisation:
    """`(pixel / 255 - mean) / std`, in the steps and precision of torchvision's ToTensor and Normalize."""

    def __init__(self, mean: PerChannel, std: PerChannel) -> None:
        self._mean, self._std = np.ravel(np.asarray(mean, np.float32)), np.ravel(np.asarray(std, np.float32))
        if not {self._mean.size, self._std.size} <= {1, 3} or not (self._std > 0).all():
            raise StreamsError(f"mean and std take one number or three, with std above 0, not {mean} and {std}.")

    def apply(self, pixels: np.ndarray) -> np.ndarray:
        """uint8 with channels last, to float32 with channels first."""
        values = np.moveaxis(pixels, -1, -3).astype(np.float32, order="C")
        values /= 255
        values -= self._mean[:, None, None]
        values /= self._std[:, None, None]
        return values

    def undo(self, image: np.ndarray) -> np.ndarray:
        """An image from `as_image` in levels of 0 to 255. Integers are levels already."""
        return (image * self._std + self._mean) * 255 if image.dtype.kind == "f" else image


def as_array(value: Any) -> np.ndarray:
    if isinstance(value, bytes):
        value = Image.open(io.BytesIO(value))
    if isinstance(value, Image.Image):
        value = value.convert("RGB")
    if hasattr(value, "detach"):  # a tensor, perhaps on a GPU or in bfloat16, which NumPy lacks
        value = (value.float() if value.is_floating_point() else value).detach().cpu().numpy()
    return np.asarray(value)


def as_image(value: Any) -> np.ndarray:
    """One image as H×W×3. Of several views, the first, which peers leave unaugmented."""
    image = as_array(value[0] if isinstance(value, (list, tuple)) else value)
    if image.ndim != 3 or 3 not in (image.shape[0], image.shape[2]):
        raise StreamsError(f"Expected an RGB image, 3×H×W or H×W×3, but got shape {image.shape}.")
    return image if image.shape[2] == 3 else np.moveaxis(image, 0, 2)


def same(levels: np.ndarray, pixels: np.ndarray) -> bool:
    """Half a level lets rounding to 16-bit floats pass, and no other 8-bit image."""
    return levels.shape == pixels.shape and bool(np.abs(np.subtract(levels, pixels, dtype=np.float32)).max() <= 0.5)


def unbatch(item: Any) -> list[tuple[np.ndarray, int]]:
    """The H×W×3 images and the labels of one batch, or of one sample."""
    try:
        images, labels = _fields(item)
        labels = as_array(int(labels) if isinstance(labels, bytes) else labels)
        if labels.ndim == 0:
            return [(as_image(images), int(labels))]
        if isinstance(images, (list, tuple)) and getattr(images[0], "ndim", 0) == 4:
            images = images[0]  # a batch for each view
        if len(images) != len(labels):
            raise ValueError(f"it has {len(images)} images and {len(labels)} labels")
        return [(as_image(image), int(label.item())) for image, label in zip(images, labels)]
    except (TypeError, ValueError, LookupError, OSError) as error:
        raise StreamsError(
            f"Cannot read the loader's {type(item).__name__} as images and labels: {error}.\n"
            "Yield (images, labels, ...), or dicts with 'image' and 'label'."
        ) from None


def _fields(item: Any) -> tuple[Any, Any]:
    if not isinstance(item, Mapping):
        return item[0], item[1]
    images, labels = ([item[key] for key in keys if key in item] for keys in (_IMAGE_KEYS, _LABEL_KEYS))
    if not images or not labels:
        raise ValueError(f"its keys are {list(item)}")
    return images[0], labels[0]
