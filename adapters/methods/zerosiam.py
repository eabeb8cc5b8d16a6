"""ZeroSiam (ICLR 2026): minimise entropy behind a learnt linear map, which takes up the drift towards one class."""

from typing import Any

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from adapters.core import Learner, LearnerOptions, Setting
from adapters.parts import entropy


class Zerosiam(Learner):
    class Options(LearnerOptions):
        predictor_lr: float = Field(2.5e-2, ge=0, description="The learning rate of the map.")
        alignment_weight: float = Field(1, ge=0, description="The pull of the map towards the model.")

    needs = ("features",)

    def defaults(self, setting: Setting) -> dict[str, Any]:
        return {"lr": 5e-3, "predictor_lr": 5e-3} if setting.transformer else {"lr": 2.5e-3}

    def start(self) -> None:
        self.map = nn.Parameter(
            torch.eye(self.network.classifier.feature_count, device=self.device).to(self.weights.values)
        )
        self.learn("predictor", [self.map], lr=self.options.predictor_lr)

    def adapt(self, images: Tensor) -> Tensor:
        logits, features = self.network.with_features(images)
        target = self.adjust(logits).detach().log_softmax(1)
        online = self.adjust(self.network.classifier.head(F.linear(features, self.map))).log_softmax(1)
        divergences = ((online.exp() - target.exp()) * (online - target)).sum(1)  # KL, both ways
        self.descend((entropy(online) + self.options.alignment_weight * divergences).mean())
        return logits
