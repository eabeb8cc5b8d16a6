"""CoTTA (Wang et al. 2022): a student follows an averaged teacher, and random weights return to the source."""

from copy import deepcopy
from typing import Any, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from adapters.core.augment import augment
from adapters.core.learner import Learner
from adapters.core.losses import cross_entropy, symmetric_cross_entropy
from adapters.core.network import Network
from adapters.core.options import LearnerOptions, Setting


class Cotta(Learner):
    class Options(LearnerOptions):
        teacher_momentum: float = Field(0.999, ge=0, le=1)
        restore_prob: float = Field(0.001, ge=0, le=1)
        confidence_threshold: float = 0.1
        n_views: int = Field(32, ge=1)
        loss: Literal["cross_entropy", "symmetric"] = "symmetric"

    def trainable(self) -> list[nn.Parameter]:
        return [p for name, p in self.model.named_parameters() if name.rpartition(".")[2] in ("weight", "bias")]

    def defaults(self, setting: Setting) -> dict[str, Any]:
        if setting.family != "cifar":
            return {"lr": 0.01, "nesterov": True}
        return {
            "optimizer": "adam",
            "lr": 1e-3,
            "restore_prob": 0.01,
            "confidence_threshold": 0.72,
            "loss": "cross_entropy",
        }

    def start(self) -> None:
        self.teacher, self.teacher_weights = self.copy_of_model("teacher")
        self.anchor = self.wrap(deepcopy(self.model).requires_grad_(False))

    @property
    def predictor(self) -> Network:
        return self.teacher

    def adapt(self, images: Tensor) -> Tensor:
        with torch.no_grad():
            if self.anchor(images).softmax(1).amax(1).mean() < self.options.confidence_threshold:
                views = [self.teacher(self.view(images, number)) for number in range(self.options.n_views)]
                target = torch.stack(views).mean(0)
            else:
                target = self.teacher(images)
        loss = symmetric_cross_entropy if self.options.loss == "symmetric" else cross_entropy
        self.descend(loss(self.adjust(target), self.adjust(self.network(images))).mean())

        theta = self.weights.values
        self.teacher_weights.values.lerp_(theta, 1 - self.options.teacher_momentum)
        torch.where(self.restored(), self.weights.source, theta, out=theta)
        return target

    def view(self, images: Tensor, number: int) -> Tensor:
        return augment(images, self.generator(), self.generator(self.device))

    def restored(self) -> Tensor:
        """Which scalars of θ return to the source in this step."""
        draws = torch.rand(len(self.weights.values), generator=self.generator(self.device), device=self.device)
        return draws < self.options.restore_prob
