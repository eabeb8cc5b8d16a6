"""Batches as callers have them: checking one before it can do harm, and reading a loader."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from adapters.errors import AdaptersError, caution

JUMP = 8  # normalising pixels stretches them less than 5 times, and 0–255 is far beyond that
BYTES = 32  # no unit but 0–255 reaches this
SLACK = 0.25  # resampling and noise can take pixels a little outside [0, 1]

Labelled = tuple[Tensor, Tensor | None]  # a batch of images, with its labels if it has any
Source = Sequence[Labelled]


def check_form(images: Any, channels: int | None) -> None:
    if not isinstance(images, Tensor):
        raise AdaptersError(f"Give a float batch N×C×H×W, not a {type(images).__name__}.")
    if images.ndim != 4 or not images.numel() or not images.is_floating_point():
        raise AdaptersError(f"Give a float batch N×C×H×W, not {images.dtype} of shape {tuple(images.shape)}.")
    if channels not in (None, images.shape[1]):
        raise AdaptersError(f"This batch has shape {tuple(images.shape)}, but earlier ones had {channels} channel(s).")


def check_values(images: Tensor, earlier: Tensor | None) -> Tensor:
    """Refuse what cannot be images like those that spanned `earlier`, and return the range of all together."""
    span = torch.stack(images.aminmax()).float().cpu()
    if not span.isfinite().all():
        raise AdaptersError("This input batch has NaN or infinite pixels. It was refused, and nothing has changed.")
    peak, (low, high) = span.abs().max(), span.tolist()
    if earlier is None or not earlier.any():
        if peak > BYTES:
            caution(f"The first batch's pixels reach {peak:.0f}. Most models take them in [0, 1], not 0–255.")
        return span
    usual = earlier.abs().max()
    rose = peak > JUMP * usual.clamp(min=1)
    fell = usual > BYTES and peak <= JUMP and not torch.equal(images, images.round())  # a dark frame has whole numbers
    if rose or fell:
        raise AdaptersError(
            f"This input batch ranges from {low:.3g} to {high:.3g}, and earlier ones from {earlier[0]:.3g} to "
            f"{earlier[1]:.3g}. It was refused, and nothing has changed.\nScale it as they were, or call reset()."
        )
    if low < -2 * SLACK and earlier[0] >= 0 and earlier[1] <= 1:
        caution("An input batch looks normalised, though earlier ones were in the range [0, 1].")
    return torch.stack([span[0].minimum(earlier[0]), span[1].maximum(earlier[1])])


def require_pixels(images: Tensor) -> None:
    if images.shape[1] not in (1, 3):
        raise AdaptersError(f"This method augments grey or RGB images, and these have {images.shape[1]} channels.")
    low, high = torch.stack(images.aminmax()).tolist()
    if low < -SLACK or high > 1 + SLACK:
        raise AdaptersError(
            f"This method augments pixels in [0, 1], and this batch ranges from {low:.3g} to {high:.3g}.\n"
            "If it is normalised, create the method with input_mean=(...) and input_std=(...)."
        )


def read_loader(loader: Iterable[Any], count: int, batch_size: int) -> Iterator[Labelled]:
    """Images and labels from batches, pairs or dictionaries. Nothing past the first `count` images is asked for."""
    if isinstance(loader, Tensor) and loader.ndim == 4:
        loader = loader.split(batch_size)
    for batch in loader:
        parts = batch.values() if isinstance(batch, Mapping) else batch if isinstance(batch, tuple | list) else [batch]
        images = next((part for part in parts if isinstance(part, Tensor) and part.ndim > 2), batch)
        check_form(images, None)
        numbers = [
            p for p in parts if isinstance(p, Tensor) and p.shape == (len(images),) and not p.is_floating_point()
        ]
        if isinstance(batch, Mapping):  # its other numbers may be indices or domains
            numbers = [batch[key] for key in ("label", "labels", "target", "cls", "y") if key in batch]
        yield images[:count], torch.as_tensor(numbers[0], device="cpu")[:count].long() if numbers else None
        if (count := count - len(images)) <= 0:
            return


def require_labels(batches: Sequence[Tensor | None], classes: int) -> None:
    labels = [labels for labels in batches if labels is not None]
    if len(labels) < len(batches):
        raise AdaptersError("This method needs labelled source images. Give calibrate (images, labels) pairs.")
    if not all(0 <= part.min() <= part.max() < classes for part in labels):
        raise AdaptersError(f"The source images' labels must be from 0 to {classes - 1}, as the model's outputs are.")
