"""A mean teacher."""

import torch
from torch import Tensor

from adapters.core import Learner, Part
from adapters.core.weights import Weights


class Teacher(Part):
    """A copy of the model, with statistics of its own, whose weights are a moving average of the student's."""

    def __init__(self, momentum: float) -> None:
        self.momentum = momentum

    def start(self, adapter: Learner) -> None:
        self.network, self._student = adapter.second_network(self._name), adapter.weights
        twins = dict(zip(adapter.model.parameters(), self.network.model.parameters(), strict=True))
        followed = [twins[parameter] for parameter in adapter.weights.named.values() if parameter in twins]
        self.weights = Weights(self.network.model, followed, adapter.device)
        adapter.keep_shared(self._name, {"values": self.weights.values})

    @torch.no_grad()
    def __call__(self, images: Tensor, update: bool | None = None) -> Tensor:
        return self.network(images, update)

    def follow(self, rate: Tensor | float | None = None) -> None:
        """Move towards the student, by default at the rate 1 − momentum."""
        student = self._student.values[: len(self.weights.values)]  # a method's own parameters come last
        self.weights.values.lerp_(student, 1 - self.momentum if rate is None else rate)  # type: ignore[arg-type]
