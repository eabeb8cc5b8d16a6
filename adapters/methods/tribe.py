"""TRIBE (Su et al. 2024): statistics that weigh every class alike, and self-training held near an anchor."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from adapters.core import Learner, LearnerOptions, Moments, Setting
from adapters.parts import Layer, Statistics, cotta_view, entropy, image_moments, masked_mean
from adapters.parts.prototypes import class_means


class Tribe(Learner):
    class Options(LearnerOptions):
        eta: float = Field(0.5, ge=0, le=1, description="How far one image moves its class's statistics.")
        gamma: float = Field(0.5, ge=0, le=1, description="The share of a move that all classes make.")
        entropy_margin: float = Field(0, ge=0, description="The entropy below which a sample is used.")
        anchor_weight: float = Field(0.5, ge=0, description="The pull towards the source's outputs.")

    needs = ("BatchNorm", "pixels")
    batch_statistics = False
    view = cotta_view

    def defaults(self, setting: Setting) -> dict[str, Any]:
        published = (1e-3, 0.01, 0, 0.05) if setting.classes <= 10 else (1e-3, 0.05, 0.1, 0.2)
        lr, eta, gamma, margin = published if setting.family == "cifar" else (5e-4, 0.5, 0.5, 0.4)
        margin *= math.log(setting.classes)
        return {"optimizer": "adam", "lr": lr, "eta": eta, "gamma": gamma, "entropy_margin": margin}

    def start(self) -> None:
        """`network` is the teacher. It shares its weights with the student, but not its statistics."""
        self.network.normalise_with(_Balanced(self.classes, self.options.eta, self.options.gamma))
        self.student, self.anchor = self.second_network("student", share_weights=True), self.second_network("anchor")

    def adapt(self, images: Tensor) -> Tensor:
        with torch.no_grad():
            logits = self.network(images, update=False)
            labels = self.adjust(logits).argmax(1)
            anchor = self.anchor(images, labels=labels)
        teacher, student = self.network(images, labels=labels), self.student(self.view(images), labels=labels)
        target = self.adjust(teacher.detach())
        losses = F.cross_entropy(self.adjust(student), target.argmax(1), reduction="none")
        losses = losses + self.options.anchor_weight * (teacher - anchor).square().mean(1)
        self.descend(masked_mean(losses, entropy(target) < self.options.entropy_margin))  # a step even if none passes
        return logits


class _Balanced(Statistics):
    def __init__(self, classes: int, eta: float, gamma: float) -> None:
        self.classes, self.eta, self.gamma = classes, eta, gamma

    def initial(self, layer: Layer) -> dict[str, Tensor]:
        return {"mean": layer.stored[0].repeat(self.classes, 1), "variance": layer.stored[1].repeat(self.classes, 1)}

    def __call__(self, features: Tensor, layer: Any) -> Moments:
        means, variances = layer.mean, layer.variance
        if layer.updating:
            own_mean, own_variance = image_moments(features)
            gaps = own_mean - means[layer.labels]
            shift, counts = class_means(gaps, layer.labels, self.classes)
            spread, _ = class_means(own_variance + gaps.square(), layer.labels, self.classes)
            rate, present = (self.eta * counts).clamp(max=1)[:, None], (counts > 0).sum()
            shift = rate * shift
            spread = rate * spread - shift.square()
            means = means + (1 - self.gamma) * shift + self.gamma * shift.sum(0) / present
            variances = variances + (1 - self.gamma) * (spread - rate * variances)
            variances = variances + self.gamma * (spread.sum(0) - rate.sum() * variances) / present
            layer.mean, layer.variance = means.detach(), variances.detach()
        mean = means.mean(0)
        return mean, variances.mean(0) + (means - mean).square().sum(0) / (self.classes - 1)
