"""steady: the shallow half of a network follows the stream, within bounds, and the deep half leans on the source.

A corruption shows in the first layers, and a stream's class mix in the last. See docs/explanation/steady.md.
"""

from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn

from adapters.core import Learner, LearnerOptions, Moments
from adapters.models.layers import affines
from adapters.parts import Renormalised, entropy


class Steady(Learner):
    class Options(LearnerOptions):
        radius: float = Field(0.1, ge=0, description="How far the first layer may move, as a share of its ‖γ‖.")
        source_share: float = Field(0.5, ge=0, le=1, description="The stored share of the last statistics.")

    def trainable(self) -> list[nn.Parameter]:
        layers = self.network.classifier.layers
        reaches = {layer: 1 - 2 * number / max(1, len(layers) - 1) for number, layer in enumerate(layers)}
        self._shallow = {layer: reach for layer, reach in reaches.items() if reach > 0 and affines([layer])}
        return [parameter for layer in self._shallow for parameter in affines([layer])]

    def start(self) -> None:
        if share := self.options.source_share:
            self.network.normalise_with(
                _Anchored(share), lambda at: at.depth > 0.5 and at.module.running_mean is not None
            )
        number = {parameter: n for n, layer in enumerate(self._shallow) for parameter in affines([layer])}
        self._layer_of = torch.cat(
            [torch.full((p.numel(),), number[p], device=self.device) for p in self.weights.named.values()]
        )
        scales = [reach * affines([layer])[0].detach().norm() for layer, reach in self._shallow.items()]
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


class _Anchored(Renormalised):
    """The batch's statistics, blended with more of the stored ones the deeper the layer.

    Gradients still pass through the batch's mean and variance, so shifting a batch towards one class does not pay.
    """

    def __init__(self, last_share: float) -> None:
        self.last_share = last_share

    def target(self, mean: Tensor, variance: Tensor, layer: Any) -> Moments:
        share = (2 * layer.depth - 1) * self.last_share
        return mean.lerp(layer.stored[0], share), variance.lerp(layer.stored[1], share)
