"""Further rules for normalisation statistics."""

from typing import Any

import torch
from torch import Tensor

from adapters.core import Adapter, Part
from adapters.core.statistics import Layer, Moments, Statistics, Tracked, bessel, moments


class Blended(Statistics):
    """The stored statistics, with a `share` of the batch's (Schneider et al. 2020). No gradient passes through."""

    mixes_images = True

    def __init__(self, share: float) -> None:
        self.share = share

    def __call__(self, features: Tensor, layer: Any) -> Moments:
        (mean, variance), (stored_mean, stored_variance) = moments(features.detach()), layer.stored
        return stored_mean.lerp(mean, self.share), stored_variance.lerp(variance * bessel(features), self.share)


class Running(Tracked):
    """An update first moves the statistics towards the batch's, and the gradient passes through that move.

    Updated on a bank's images alone, these are memory-bank statistics.
    """

    def __call__(self, features: Tensor, layer: Any) -> Moments:
        if not layer.updating:
            return layer.mean, layer.variance
        mean, variance = moments(features)
        mean, variance = layer.mean.lerp(mean, self.momentum), layer.variance.lerp(variance, self.momentum)
        layer.mean, layer.variance = mean.detach(), variance.detach()
        return mean, variance


class Window(Part):
    """Counts a stream's images, up to `size`. `share` is the latest batch's weight among them."""

    seen: Tensor
    share: Tensor

    def __init__(self, size: int) -> None:
        self._size = size

    def start(self, adapter: Adapter) -> None:
        zero = torch.zeros((), device=adapter.device)
        self.keep(seen=zero, share=zero)

    def before_step(self, images: Tensor) -> None:
        self.seen = (self.seen + len(images)).clamp(max=max(self._size, len(images)))
        self.share = len(images) / self.seen


class Pooled(Statistics):
    """The moments of the last images taken together, however they were batched. A batch weighs `owner.share`.

    The stored ones serve only until the first batch: under low contrast, even 1% of them would outweigh the stream's.
    """

    def __init__(self, owner: Any) -> None:
        self.owner = owner

    def initial(self, layer: Layer) -> dict[str, Tensor]:
        return dict(zip(("mean", "variance"), layer.stored, strict=True))

    def __call__(self, features: Tensor, layer: Any) -> Moments:
        if layer.updating:
            (mean, variance), share = moments(features), self.owner.share.to(layer.mean.dtype)
            layer.variance = layer.variance.lerp(variance + (1 - share) * (mean - layer.mean).square(), share)
            layer.mean = layer.mean.lerp(mean, share)
        return self.standing(layer)

    def standing(self, layer: Layer) -> Moments:
        return layer.mean, layer.variance
