"""CMF (Lee and Chang 2024): ROID, averaged with Kalman-filtered weights in place of the source's."""

import torch
from pydantic import Field
from torch import Tensor

from adapters.methods.roid import Roid

VIT_SCALARS = 38_400  # the noise is given for as many trained scalars as ViT-B has


class Cmf(Roid):
    class Options(Roid.Options):
        ensemble_momentum: float = Field(0.99, ge=0, le=1, description="The share of θ that a step keeps.")
        process_noise: float = Field(0.005, ge=0, description="That of the Kalman filter.")

    hidden: Tensor
    uncertainty: Tensor

    def start(self) -> None:
        super().start()
        self.keep(hidden=self.weights.source, uncertainty=self.weights.source.new_zeros(()))

    def settle_weights(self, images: Tensor, logits: Tensor) -> None:
        theta, alpha = self.weights.values, self.options.source_momentum
        noise = self.options.process_noise * len(theta) / VIT_SCALARS
        uncertainty = alpha**2 * self.uncertainty + noise
        trust = ((1 - noise) / (uncertainty + 1 - noise)).clamp(min=0.89)
        trust = torch.where(trust >= 0.9999, 1, trust)
        self.hidden, self.uncertainty = (
            theta.lerp(self.weights.source.lerp(self.hidden, alpha), trust),
            trust * uncertainty,
        )
        theta.lerp_(self.hidden, 1 - self.options.ensemble_momentum)
