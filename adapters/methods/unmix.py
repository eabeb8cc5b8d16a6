"""UnMix-TNS (Tomar et al. 2024): keep the statistics as components, and let an image move those that it is like."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from adapters.core import Adapter, Moments, options
from adapters.parts import Layer, Statistics, image_moments

TEMPERATURE = 0.07


class Unmix(Adapter):
    class Options(options.Options):
        components: int = Field(16, ge=1, description="How many sets of statistics are kept.")
        reference_batch: int = Field(16, ge=1, description="The batch size at which they move by a tenth.")

    needs = ("BatchNorm",)
    batch_statistics = False

    def defaults(self, setting: options.Setting) -> dict[str, Any]:
        return {"reference_batch": 64} if setting.family == "cifar" else {}

    def start(self) -> None:
        rate = 1 - 0.9 ** (self.options.batch_size / self.options.reference_batch)
        self.network.normalise_with(_Components(rate, self.noise), where=lambda layer: not layer.flat)

    def noise(self, layer: Layer) -> Tensor:
        return torch.randn(self.options.components, layer.module.num_features, generator=self.generator(), device="cpu")


class _Components(Statistics):
    def __init__(self, rate: float, noise: Callable[[Layer], Tensor]) -> None:
        self.rate, self.noise = rate, noise

    def initial(self, layer: Layer) -> dict[str, Tensor]:
        """Half of the stored variance lies between the components, and half within each."""
        (mean, variance), noise = layer.stored, self.noise(layer).to(layer.stored[0])
        if (count := len(noise)) == 1:
            return {"mean": mean[None], "variance": variance[None]}
        spread = (variance / 2 * count / (count - 1)).sqrt()
        return {"mean": mean + spread * noise, "variance": (variance / 2).repeat(count, 1)}

    def __call__(self, features: Tensor, layer: Any) -> Moments:
        own_mean, own_variance = image_moments(features)
        shares = (F.normalize(own_mean.detach()) @ F.normalize(layer.mean).T / TEMPERATURE).softmax(1)[..., None]
        means = layer.mean + shares * (own_mean[:, None] - layer.mean)  # N×J×C
        variances = layer.variance + shares * (own_variance[:, None] - layer.variance)
        if layer.updating:
            layer.mean = layer.mean.lerp(means.detach().mean(0), self.rate)
            layer.variance = layer.variance.lerp(variances.detach().mean(0), self.rate)
        mean = means.mean(1)
        return mean, (variances + (means - mean[:, None]).square()).mean(1)
