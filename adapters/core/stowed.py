"""Source images, kept on the host until each batch is needed. As floats on a card, 10,000 of ImageNet's take 6 GB."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from adapters.core.inputs import Labelled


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


class Stowed(Sequence[Labelled]):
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
