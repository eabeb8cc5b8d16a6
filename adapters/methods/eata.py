"""ETA and EATA (Niu et al. 2022): learn from reliable, non-redundant samples, and stay near the source."""

from collections.abc import Iterable
from typing import Any

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from adapters.core.learner import Learner
from adapters.core.losses import entropy, masked_mean
from adapters.core.options import LearnerOptions, Setting
from adapters.errors import AdaptersError

_PUBLISHED_MARGINS = {1000: 0.05, 126: 0.1, 100: 0.1}


class Eta(Learner):
    class Options(LearnerOptions):
        e0: float = Field(0, ge=0)
        cosine_margin: float = Field(0.05, ge=0)

    average: Tensor  # of the selected samples' probabilities; all zero until there are some

    def defaults(self, setting: Setting) -> dict[str, Any]:
        # A confident prediction has cosine 1/√K with a uniform average, so the margin must follow K.
        margin = _PUBLISHED_MARGINS.get(setting.classes, min(0.4, 0.05 * (1000 / setting.classes) ** 0.5))
        return setting.optimizer | {"e0": setting.e0, "cosine_margin": margin}

    def start(self) -> None:
        self.keep(average=self.weights.values.new_zeros(self.classes))

    def adapt(self, images: Tensor) -> Tensor:
        logits = self.network(images)
        adjusted = self.adjust(logits)
        entropies, probabilities = entropy(adjusted), adjusted.detach().softmax(1)

        unset = ~self.average.any()
        novel = torch.cosine_similarity(self.average[None], probabilities).abs() < self.options.cosine_margin
        selected = (entropies < self.options.e0) & (novel | unset)
        mean = masked_mean(probabilities, selected)
        self.average = torch.where(selected.any() & ~unset, self.average.lerp(mean, 0.1), self.average + mean)

        loss = masked_mean(torch.exp(self.options.e0 - entropies.detach()) * entropies, selected)
        self.descend(loss, when=selected.any(), plus=self.penalty_gradient())
        return logits

    def penalty_gradient(self) -> Tensor | None:
        return None


class Eata(Eta):
    """ETA with a Fisher penalty. Give `calibrate` clean images; failing that, the first batch stands in."""

    class Options(Eta.Options):
        fisher_weight: float = Field(2000, ge=0)

    calibration_images = 2000
    fisher: Tensor
    calibrated: Tensor

    def defaults(self, setting: Setting) -> dict[str, Any]:
        return super().defaults(setting) | ({"fisher_weight": 1} if setting.family == "cifar" else {})

    def start(self) -> None:
        super().start()
        self.keep(fisher=torch.zeros_like(self.weights.values), calibrated=torch.tensor(False))

    def calibrate(self, batches: Iterable[Tensor]) -> None:
        if self.steps:
            raise AdaptersError("The Fisher information belongs to the source weights. Calibrate first, or reset.")
        fisher = self._fisher(batches)
        self.keep(fisher=fisher, calibrated=torch.tensor(True))  # kept again, so that it outlasts a reset

    def adapt(self, images: Tensor) -> Tensor:
        if self.steps == 0 and not self.calibrated:
            self.fisher = self._fisher([images])
        return super().adapt(images)

    def penalty_gradient(self) -> Tensor:
        """Of β Σ F (θ − θ₀)²."""
        return 2 * self.options.fisher_weight * self.fisher * (self.weights.values - self.weights.source)

    @torch.enable_grad()
    def _fisher(self, batches: Iterable[Tensor]) -> Tensor:
        """As the authors compute it: squared gradients of whole batches, against the model's own labels."""
        squares = []
        for images in batches:
            self.prepare(images.shape)
            logits = self.network(images.to(self.device))
            squares.append(self.gradient(F.cross_entropy(logits, logits.argmax(1))).square())
        return torch.stack(squares).mean(0)
