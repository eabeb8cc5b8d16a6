"""Checking a caller's batch before it can do harm."""

from typing import Any

import torch
from torch import Tensor

from adapters.core.adapter import Adapter
from adapters.errors import AdaptersError, caution

JUMP = 8  # normalising pixels stretches them less than 5 times, and 0–255 is far beyond that
BYTES = 32  # no unit but 0–255 reaches this
SLACK = 0.25  # resampling and noise can take pixels a little outside [0, 1]


class Inputs:
    seen_range: Tensor  # of the pixels that the method has adapted to

    def __init__(self, method: Adapter) -> None:
        self._method, self._assembly = method, method.assembly

    def start(self) -> None:
        self._assembly.state.keep("input_range", torch.zeros(2, device="cpu"), self, "seen_range")
        self._caution_few(self._assembly.shape[0])

    def check(self, images: Tensor) -> Tensor | None:
        """Refuse a bad batch. For a good one, return the range of all inputs so far."""
        shape = self._assembly.shape
        check_form(images, shape[1] if shape else None)
        if not self._method.checks_inputs or images.is_meta:
            return None
        return _check_values(images.detach(), self.seen_range if shape else None)

    def admit(self, images: Tensor) -> Tensor:
        """A checked batch as the method takes it: detached, on its device, and without the caller's normalisation."""
        method = self._method
        images = method.network.pixels((images.clone() if images.is_inference() else images.detach()).to(method.device))
        if method.checks_inputs and not images.is_meta:
            self._caution_few(len(images))
            if "pixels" in self._assembly.needs:
                require_pixels(images)
        if method.options.compile:
            torch.compiler.cudagraph_mark_step_begin()
        return images

    def accept(self, count: int, seen_range: Tensor | None) -> None:
        """After a step on `count` images, with what `check` returned."""
        if seen_range is None:
            return
        self.seen_range.copy_(seen_range)
        if count >= 4 * (usual := self._assembly.shape[0]) and "batch_size" not in self._assembly.choices.given:
            caution(f"The defaults follow the first batch, of {usual}. Pass batch_size= if that was unusual.")

    def _caution_few(self, count: int) -> None:
        if count < (fewest := max((layer.rule.fewest_images for layer in self._method.predictor.layers), default=1)):
            caution(
                f"Batches of under {fewest} images are too small for batch statistics, and accuracy can collapse. "
                "Gather larger ones, or use a method that keeps running statistics, such as norm_ema."
            )


def check_form(images: Any, channels: int | None) -> None:
    if not isinstance(images, Tensor):
        raise AdaptersError(f"Give a float batch N×C×H×W, not a {type(images).__name__}.")
    if images.ndim != 4 or not images.numel() or not images.is_floating_point():
        raise AdaptersError(f"Give a float batch N×C×H×W, not {images.dtype} of shape {tuple(images.shape)}.")
    if channels not in (None, images.shape[1]):
        raise AdaptersError(f"This batch has shape {tuple(images.shape)}, but earlier ones had {channels} channel(s).")


def _check_values(images: Tensor, earlier: Tensor | None) -> Tensor:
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
