"""steady: the shallow half of a network follows the stream, within bounds, and the deep half leans on the source.

A corruption shows in the first layers, and a stream's class mix in the last. docs/steady.md has the evidence.
"""

from contextlib import nullcontext
from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn

from adapters.core.layers import BatchNorm, before_each, moments, norm_affines, norm_layers
from adapters.core.learner import Learner
from adapters.core.losses import entropy
from adapters.core.network import Network
from adapters.core.options import LearnerOptions


class Steady(Learner):
    class Options(LearnerOptions):
        radius: float = Field(0.1, ge=0)  # how far the first layer may move, as a share of its ‖γ‖
        source_share: float = Field(0.5, ge=0, le=1)  # of the last BatchNorm's statistics

    def trainable(self) -> list[nn.Parameter]:
        leans = _leans(self.model)
        self._shallow = {layer: lean for layer, lean in leans.items() if lean > 0 and norm_affines(layer)}
        return [parameter for layer in self._shallow for parameter in norm_affines(layer)]

    def start(self) -> None:
        self.network = _Anchored(self.model, self.options, self._shape)
        number = {parameter: n for n, layer in enumerate(self._shallow) for parameter in norm_affines(layer)}
        self._layer_of = torch.cat(
            [torch.full((p.numel(),), number[p], device=self.device) for p in self.weights.named.values()]
        )
        scales = [lean * norm_affines(layer)[0].detach().norm() for layer, lean in self._shallow.items()]
        self._radii = self.options.radius * torch.stack(scales)

    def adapt(self, images: Tensor) -> Tensor:
        logits = self.network(images)
        self.descend(entropy(self.adjust(logits)).mean())
        self._confine()
        return logits

    def _confine(self) -> None:
        """Project each layer's (γ, β) onto its ball around the source."""
        drift = self.weights.values - self.weights.source
        distances = torch.zeros_like(self._radii).index_add(0, self._layer_of, drift.square()).sqrt()
        excess = torch.where(distances > self._radii, 1 - self._radii / distances, 0)
        self.weights.values.sub_(drift * excess[self._layer_of])


class _Anchored(Network):
    """Its deep BatchNorms normalise with a blend of the batch's statistics and the stored ones.

    The blend is a correction to γ and β, as in batch renormalisation. Gradients then still pass through the
    batch's mean and variance, so shifting a whole batch towards one class does not pay.
    """

    def __init__(self, model: nn.Module, options: Steady.Options, shape: tuple[int, ...]) -> None:
        self._anchors: dict[BatchNorm, Any] = {
            layer: (-lean * options.source_share, layer.running_mean, layer.running_var)
            for layer, lean in _leans(model).items()
            if lean * options.source_share < 0 and isinstance(layer, BatchNorm) and layer.running_mean is not None
        }
        super().__init__(model, options, shape, batch_statistics=True)

    def __call__(self, images: Tensor) -> Tensor:
        try:
            with self.eager() if self._anchors else nullcontext(), before_each(self._anchors, self._blend):
                return super().__call__(images)
        finally:
            for layer in self._anchors:
                vars(layer).pop("weight", None)
                vars(layer).pop("bias", None)

    @torch.no_grad()
    def _blend(self, layer: BatchNorm, features: Tensor) -> None:
        share, source_mean, source_variance = self._anchors[layer]
        in_use: Any = moments(features) if layer.training else (layer.running_mean, layer.running_var)
        mean, variance = (statistic.to(source_mean.dtype) for statistic in in_use)
        gamma, beta = (layer.weight, layer.bias) if layer.affine else (1, 0)
        scale = gamma * (variance.lerp(source_variance, share) + layer.eps).rsqrt()
        # Instance attributes hide the parameters, until __call__ removes them.
        vars(layer).update(
            weight=scale * (variance + layer.eps).sqrt(), bias=beta + scale * share * (mean - source_mean)
        )


def _leans(model: nn.Module) -> dict[nn.Module, float]:
    """From 1 at the first normalisation layer, evenly down to −1 at the last."""
    layers = norm_layers(model).values()
    return {layer: 1 - 2 * number / max(1, len(layers) - 1) for number, layer in enumerate(layers)}
