"""RoTTA (Yuan et al. 2023): a teacher and a student with slowly moving statistics, trained on a balanced memory."""

import math
from typing import Any

import torch
from pydantic import Field
from torch import Tensor

from adapters.core.augment import augment
from adapters.core.layers import BatchNorm, before_each, moments
from adapters.core.learner import Learner
from adapters.core.losses import cross_entropy, entropy
from adapters.core.network import Network
from adapters.core.options import LearnerOptions, Setting
from adapters.errors import AdaptersError


class Rotta(Learner):
    class Options(LearnerOptions):
        memory_size: int = Field(64, ge=1)
        update_every: int = Field(64, ge=1)
        statistics_momentum: float = Field(0.05, ge=0, le=1)
        teacher_momentum: float = Field(0.999, ge=0, le=1)

    batch_statistics = False
    memory: Tensor  # images; the next three describe each slot, and stay on the CPU
    labels: Tensor  # -1 while empty
    uncertainties: Tensor
    arrivals: Tensor
    offered: Tensor  # how many samples the memory has been offered

    def defaults(self, setting: Setting) -> dict[str, Any]:
        return {"optimizer": "adam", "lr": 1e-3}

    def start(self) -> None:
        self.teacher, self.teacher_weights = self.copy_of_model("teacher")
        for role, network in [("student", self.network), ("teacher", self.teacher)]:
            for at, layer in enumerate(network.batch_norms):
                if layer.running_mean is None or layer.running_var is None:
                    raise AdaptersError("RoTTA starts from stored BatchNorm statistics, and this model has none.")
                self.keep_shared(f"{role}.{at}", {"mean": layer.running_mean, "variance": layer.running_var})
        size = self.options.memory_size
        self.keep(
            memory=self.weights.values.new_zeros((size, *self.image_shape)),
            labels=torch.full((size,), -1),
            uncertainties=torch.zeros(size),
            arrivals=torch.zeros(size, dtype=torch.int64),
            offered=torch.tensor(0),
        )

    @property
    def predictor(self) -> Network:
        return self.teacher

    def adapt(self, images: Tensor) -> Tensor:
        with torch.no_grad():
            logits = self.teacher(images)
        self.require_finite(logits)
        adjusted = self.adjust(logits)
        uncertainties = entropy(adjusted) / math.log(self.classes)
        for image, label, uncertainty in zip(images, adjusted.argmax(1).tolist(), uncertainties.tolist(), strict=True):
            if (slot := self._slot_for(label, uncertainty)) is not None:
                self.memory[slot], self.labels[slot] = image, label
                self.uncertainties[slot], self.arrivals[slot] = uncertainty, self.offered
            self.offered += 1
            if self.offered % self.options.update_every == 0:
                self._learn()
        return logits

    def view(self, images: Tensor) -> Tensor:
        return augment(images, self.generator(), self.generator(self.device))

    @property
    def _ages(self) -> Tensor:
        return (self.offered - self.arrivals) / self.options.memory_size

    def _slot_for(self, label: int, uncertainty: float) -> int | None:
        """A free slot, or that of the stalest, least certain rival if the newcomer beats it."""
        rivals = self.labels == label
        if rivals.sum() < self.options.memory_size / self.classes:
            if self.labels[-1] < 0:
                return int((self.labels >= 0).sum())
            counts = self.labels.bincount()
            rivals = counts[self.labels] == counts.max()
        worst, slot = torch.where(rivals, self._ages.sigmoid() + self.uncertainties, -1).max(0)
        return int(slot) if worst > 0.5 + uncertainty else None

    def _learn(self) -> None:
        count = int((self.labels >= 0).sum())
        images, timeliness = self.memory[:count], (-self._ages[:count]).sigmoid().to(self.device)
        with torch.no_grad():
            target = self._update_pass(self.teacher, images)
        student = self._update_pass(self.network, self.view(images))
        self.descend((timeliness * cross_entropy(self.adjust(target), self.adjust(student))).mean())
        self.teacher_weights.values.lerp_(self.weights.values, 1 - self.options.teacher_momentum)

    def _update_pass(self, network: Network, images: Tensor) -> Tensor:
        with network.eager(), before_each(network.batch_norms, self._move_statistics):
            return network(images)

    def _move_statistics(self, layer: BatchNorm, features: Tensor) -> Tensor:
        """Move the stored statistics towards the batch's, and let the gradient flow through that move."""
        stored: Any = layer.running_mean, layer.running_var
        mean, variance = (
            old.clone().lerp(new, self.options.statistics_momentum)
            for old, new in zip(stored, moments(features), strict=True)
        )
        stored[0].copy_(mean.detach())
        stored[1].copy_(variance.detach())
        # In value this is the identity. The layer's own pass then normalises with the statistics just stored.
        shape = (-1, *[1] * (features.ndim - 2))
        scale = ((variance.detach() + layer.eps) / (variance + layer.eps)).sqrt()
        return features * scale.view(shape).to(features.dtype) + (mean.detach() - mean * scale).view(shape).to(
            features.dtype
        )
