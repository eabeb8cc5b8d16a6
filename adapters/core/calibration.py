"""Showing a method source images. They wait on the host: as floats on a card, 10,000 of ImageNet's take 6 GB."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from adapters.core.adapter import Adapter
from adapters.core.inputs import check_form
from adapters.core.part import Component
from adapters.errors import AdaptersError


class Packed(NamedTuple):
    """One batch, as bytes if that loses nothing."""

    pixels: Tensor
    labels: Tensor | None
    device: torch.device  # where it came from: devices round a division differently
    dtype: torch.dtype

    @classmethod
    def of(cls, images: Tensor, labels: Tensor | None) -> Self:
        images = images.detach()
        small = cls((255 * images).round().byte().cpu(), labels, images.device, images.dtype)
        return small if torch.equal(small.images(), images) else small._replace(pixels=images.cpu())

    def images(self) -> Tensor:
        pixels = self.pixels.to(self.device)
        return pixels if pixels.is_floating_point() else pixels.to(self.dtype) / 255


class _Stowed(Sequence[tuple[Tensor, Tensor | None]]):
    """The first `count` images of these batches. `admit` brings one batch of them to the model's device."""

    def __init__(self, batches: Iterable[Packed], count: int, admit: Callable[[Tensor], Tensor]) -> None:
        self._batches, self._admit = [], admit
        for batch in batches:
            if count > 0:
                labels = None if batch.labels is None else batch.labels[:count]
                self._batches.append(batch._replace(pixels=batch.pixels[:count], labels=labels))
            count -= len(batch.pixels)

    def __len__(self) -> int:
        return len(self._batches)

    def __getitem__(self, at: Any) -> Any:
        if isinstance(at, slice):
            return [self[number] for number in range(len(self))[at]]
        images, labels = self._admit(self._batches[at].images()), self._batches[at].labels
        return images, None if labels is None else labels.to(images.device)


def students(method: Adapter) -> list[Component]:
    """Those that take source images. The parts come first, as the method may train on them."""
    return [each for each in (*method.assembly.added, method) if each.calibration_images]


def images_wanted(method: Adapter) -> int:
    return max((each.calibration_images for each in students(method)), default=0)


def study(method: Adapter, batches: list[Packed], admit: Callable[[Tensor], Tensor]) -> None:
    chosen = students(method)
    if batches[0].labels is None and method.calibration_images:  # unlabelled images may be for the method alone
        chosen = [each for each in chosen if each is method or "source labels" not in each.needs]
    if any("source labels" in each.needs for each in chosen):
        _require_labels([batch.labels for batch in batches], method.classes)
    for each in chosen:
        each.study(_Stowed(batches, each.calibration_images, admit))


def read_loader(loader: Iterable[Any], count: int, batch_size: int) -> Iterator[Packed]:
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
        labels = torch.as_tensor(numbers[0], device="cpu")[:count].long() if numbers else None
        yield Packed.of(images[:count], labels)
        if (count := count - len(images)) <= 0:
            return


def _require_labels(batches: Sequence[Tensor | None], classes: int) -> None:
    labels = [labels for labels in batches if labels is not None]
    if len(labels) < len(batches):
        raise AdaptersError("This method needs labelled source images. Give calibrate (images, labels) pairs.")
    if not all(0 <= part.min() <= part.max() < classes for part in labels):
        raise AdaptersError(f"The source images' labels must be from 0 to {classes - 1}, as the model's outputs are.")
