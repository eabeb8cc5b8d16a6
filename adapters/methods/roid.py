"""ROID (Marsden et al. 2024): favour diverse, certain samples, ensemble with the source, correct the prior."""

from typing import Any

import torch
from pydantic import Field
from torch import Tensor

from adapters.core import Learner, LearnerOptions, Setting
from adapters.parts.augment import roid_view
from adapters.parts.losses import entropy, symmetric_cross_entropy


class Roid(Learner):
    class Options(LearnerOptions):
        source_momentum: float = Field(0.99, ge=0, le=1, description="The share of θ that the source leaves.")
        probability_momentum: float = Field(0.9, ge=0, le=1, description="That of the mean prediction.")
        temperature: float = Field(1 / 3, gt=0, description="That of the samples' weights.")

    needs, view = ("pixels",), roid_view
    average: Tensor  # of the predicted probabilities

    def defaults(self, setting: Setting) -> dict[str, Any]:
        return {"optimizer": "adam", "lr": 1e-3} if setting.family == "cifar" else {"lr": 2.5e-4, "nesterov": True}

    def start(self) -> None:
        self.keep(average=self.weights.values.new_full((self.classes,), 1 / self.classes))

    def adapt(self, images: Tensor) -> Tensor:
        adjusted = self.adjust(logits := self.network(images))
        with torch.no_grad():
            probabilities = adjusted.softmax(1)
            diversity = _min_max(1 - torch.cosine_similarity(self.average[None], probabilities))
            weights = torch.exp(diversity * _min_max(-entropy(adjusted)) / self.options.temperature)
            # Real indexing, though it waits for the device: the augmented images have their own batch statistics.
            rows = (diversity >= diversity.mean()).nonzero()[:, 0]
            self.average = self.average.lerp(probabilities.mean(0), 1 - self.options.probability_momentum)

        losses = _soft_likelihood_ratio(adjusted[rows])
        if len(rows) >= self.network.smallest_batch:
            augmented = self.adjust(self.network(self.view(images[rows])))
            losses = losses + symmetric_cross_entropy(adjusted[rows], augmented)
        self.descend((weights[rows] * losses).sum() / self.options.batch_size)
        self.settle_weights(images, logits.detach())
        return self._correct_prior(logits.detach())

    def settle_weights(self, images: Tensor, logits: Tensor) -> None:
        self.weights.values.lerp_(self.weights.source, 1 - self.options.source_momentum)

    def infer(self, images: Tensor) -> Tensor:
        return self._correct_prior(self.network(images))

    def _correct_prior(self, logits: Tensor) -> Tensor:
        """The authors' code scales the logits, not the probabilities."""
        prior = logits.softmax(1).mean(0)
        smoothing = max(1 / len(logits), 1 / self.classes) / prior.max()
        return logits * (prior + smoothing) / (1 + self.classes * smoothing)


def _soft_likelihood_ratio(logits: Tensor) -> Tensor:
    clipped = logits.softmax(1).clamp(max=0.99)
    return -(clipped * torch.log(clipped / (1 - clipped) + 1e-5)).sum(1)


def _min_max(values: Tensor) -> Tensor:
    """Zeros where all values tie, as in a batch of one; the authors' code gives NaN there."""
    return (values - values.min()) / (values.max() - values.min()).clamp(min=1e-30)
