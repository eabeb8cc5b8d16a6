"""DELTA (Zhao et al. 2023): renormalise with running statistics, and weight samples against their class's frequency."""

import math
from typing import Any, Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from adapters.core import Learner, LearnerOptions, Moments
from adapters.parts import Layer, Renormalised, entropy, masked_mean, reliability


class Delta(Learner):
    class Options(LearnerOptions):
        statistics_keep: float = Field(0.95, ge=0, le=1, description="The share of old statistics that stays.")
        frequency_keep: float = Field(0.95, gt=0, le=1, description="The share of old class counts that stays.")
        loss: Literal["entropy", "weighted_entropy", "pseudo_label"] = Field("entropy", description="Its loss.")

    needs = ("BatchNorm",)
    batch_statistics = False
    frequencies: Tensor

    def start(self) -> None:
        self.network.normalise_with(_Moving(1 - self.options.statistics_keep), where=lambda layer: not layer.flat)
        self.keep(frequencies=self.weights.values.new_full((self.classes,), 1 / self.classes))

    def adapt(self, images: Tensor) -> Tensor:
        adjusted = self.adjust(logits := self.network(images))
        probabilities = adjusted.detach().softmax(1)
        confidences, labels = probabilities.max(1)
        losses, selected = entropy(adjusted), torch.ones_like(labels, dtype=torch.bool)
        if self.options.loss == "weighted_entropy":
            selected, weights = reliability(losses, math.log(self.classes) / 2)
            losses = weights * losses
        elif self.options.loss == "pseudo_label":
            losses, selected = F.cross_entropy(adjusted, labels, reduction="none"), confidences > 0.4
        rarities = 1 / self.frequencies[labels].clamp(min=1e-30)  # that of a class long unseen underflows
        self.descend(masked_mean(rarities / rarities.mean() * losses, selected), when=selected.any())
        self.frequencies = self.frequencies.lerp(probabilities.mean(0), 1 - self.options.frequency_keep)
        return logits


class _Moving(Renormalised):
    """Averages of the earlier batches' means and standard deviations. The first batch has only its own."""

    def __init__(self, rate: float) -> None:
        self.rate = rate

    def initial(self, layer: Layer) -> dict[str, Tensor]:
        zeros = torch.zeros_like(layer.stored[0])
        return {"mean": zeros, "deviation": zeros}

    def target(self, mean: Tensor, variance: Tensor, layer: Any) -> Moments:
        deviation, started = (variance + layer.eps).sqrt(), layer.deviation > 0
        used = torch.where(started, layer.mean, mean), torch.where(started, layer.deviation, deviation)
        if layer.updating:
            layer.mean, layer.deviation = used[0].lerp(mean, self.rate), used[1].lerp(deviation, self.rate)
        return used[0], used[1].square() - layer.eps
