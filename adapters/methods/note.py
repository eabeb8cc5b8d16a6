"""NOTE (Gong et al. 2022): correct the statistics for each image, and learn from a class-balanced reservoir."""

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from adapters.core import Adapter, Learner, LearnerOptions, Setting
from adapters.core.statistics import Moments, bessel
from adapters.parts import Bank, Tracked, image_moments


class Note(Learner):
    class Options(LearnerOptions):
        shrink: float = Field(4, ge=0, description="The standard errors put down to chance.")
        memory_size: int = Field(64, ge=1, description="How many images are remembered.")
        update_every: int = Field(64, ge=1, description="The images between two updates.")
        statistics_momentum: float = Field(0.01, ge=0, le=1, description="A batch's share of the statistics.")

    needs = ("BatchNorm",)
    batch_statistics = False

    def defaults(self, setting: Setting) -> dict[str, Any]:
        return {"optimizer": "adam", "lr": 1e-4}

    def start(self) -> None:
        self.network.normalise_with(_InstanceAware(self.options.statistics_momentum, self.options.shrink))
        self.bank = self.add(_Reservoir(self.options.memory_size), "bank")

    def adapt(self, images: Tensor) -> Tensor:
        predictions, draws = [], self.draws(len(images))
        for rows, is_due in self.bank.turns(len(images), self.options.update_every):
            with torch.no_grad():
                predictions.append(self.network(images[rows], update=False))
            self.bank.offer(images[rows], self.adjust(predictions[-1]).argmax(1), draws[rows])
            if is_due:
                probabilities = self.adjust(self.network(self.bank.held)).softmax(1)
                self.descend(-(probabilities * (probabilities + 1e-6).log()).mean())
        return torch.cat(predictions)

    def draws(self, count: int) -> Tensor:
        return torch.rand(count, 2, generator=self.generator(), device="cpu")


class _InstanceAware(Tracked):
    """An image's own statistics count as far as they differ from the reference by more than chance would."""

    def __init__(self, momentum: float, shrink: float) -> None:
        self.momentum, self.shrink = momentum, shrink

    def __call__(self, features: Tensor, layer: Any) -> Moments:
        mean, variance = super().__call__(features, layer)
        variance = variance * bessel(features) if layer.updating else variance
        if (pixels := features[0, 0].numel()) == 1:
            return mean, variance
        own_mean, own_variance = image_moments(features)
        mean_error = ((variance + layer.eps) / pixels).sqrt()
        variance_error = (variance + layer.eps) * math.sqrt(2 / (pixels - 1))
        variance = variance + self._beyond(own_variance * pixels / (pixels - 1) - variance, variance_error)
        return mean + self._beyond(own_mean - mean, mean_error), F.relu(variance)

    def _beyond(self, gap: Tensor, error: Tensor) -> Tensor:
        return gap.sign() * F.relu(gap.abs() - self.shrink * error)


class _Reservoir(Bank):
    """The fullest classes give way to the others, and sample themselves evenly over time. A detail is two draws."""

    seen: Tensor

    def start(self, adapter: Adapter) -> None:
        super().start(adapter)
        self.keep(seen=torch.zeros(self.classes, dtype=torch.int64, device="cpu"))

    def slot_for(self, label: int, detail: list[float]) -> int | None:
        self.seen[label] += 1
        if (labels := self.labels.numpy())[-1] < 0:
            return self.filled
        counts = np.bincount(labels, minlength=self.classes)
        if label not in (fullest := np.flatnonzero(counts == counts.max())):
            label = fullest[int(detail[0] * len(fullest))]
        elif detail[0] > counts[label] / int(self.seen[label]):
            return None
        slots = np.flatnonzero(labels == label)
        return int(slots[self.arrivals.numpy()[slots].argsort()[int(detail[1] * len(slots))]])
