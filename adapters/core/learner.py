"""The base of every method that trains."""

import hashlib
from collections.abc import Sequence
from copy import deepcopy
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from adapters.core import options as base
from adapters.core.adapter import Adapter
from adapters.core.layers import norm_affines
from adapters.core.logit_adjustment import LogitAdjustment
from adapters.core.network import Network
from adapters.core.weights import Optimizer, Weights
from adapters.errors import AdaptersError


class Learner(Adapter):
    """A subclass writes `adapt` from three calls: `network(images)`, `adjust(logits)` and `descend(loss)`.

    `visible_classes` is needed only by the oracle prior.
    """

    Options: ClassVar[type[base.Options]] = base.LearnerOptions
    updates: Tensor  # how many steps learnt from their batch
    _earlier_updates: Tensor
    _updated: Tensor  # whether this step has

    def __init__(self, model: nn.Module, visible_classes: Sequence[int] | None = None, **options: Any) -> None:
        super().__init__(model, **options)
        if not (trained := self.trainable()):
            raise AdaptersError(
                f"{type(self).__name__} trains the scale and shift of normalisation layers, and this model has none.\n"
                "Use a model with BatchNorm, LayerNorm or GroupNorm."
            )
        self.weights = Weights(model, trained)
        self.adjustment: LogitAdjustment | None = None
        self._visible_classes = visible_classes
        self._observed = False
        self._generators: dict[torch.device, torch.Generator] = {}

    def trainable(self) -> list[nn.Parameter]:
        return norm_affines(self.model)

    def defaults(self, setting: base.Setting) -> dict[str, Any]:
        return setting.optimizer

    def adjust(self, logits: Tensor) -> Tensor:
        """The logits to learn from. A step's first call updates the prior; later ones reuse it."""
        if self.adjustment is None:
            return logits
        if not self._observed:
            self.adjustment.observe(logits)
            self._observed = True
        return self.adjustment(logits)

    def gradient(self, loss: Tensor) -> Tensor:
        self.require_finite(loss)
        return self.weights.gradient(loss)

    def descend(self, loss: Tensor, when: Tensor | None = None, plus: Tensor | None = None) -> None:
        """One optimiser step on the loss's gradient, `plus` any further one. If `when` is false there is no step."""
        if self.is_false(when):
            return
        gradient = self.gradient(loss)
        self.optimizer.step(gradient if plus is None else gradient + plus, when)
        self.count_update(when)

    def count_update(self, when: Tensor | None = None) -> None:
        """A step counts once, however often it descends."""
        self._updated = self._updated | (True if when is None else when)
        self.updates = self._earlier_updates + self._updated

    def is_false(self, condition: Tensor | None) -> bool:
        """Whether the condition is known to fail, so that work can be skipped. On a GPU it is never known."""
        return condition is not None and self.reading_is_free and not condition

    def generator(self, device: torch.device | str = "cpu") -> torch.Generator:
        """Random draws depend only on the seed and the step, so there is no generator state to save."""
        if (device := torch.device(device)) not in self._generators:
            seed = hashlib.sha256(f"{self.options.seed} {self.steps}".encode()).digest()
            self._generators[device] = torch.Generator(device).manual_seed(int.from_bytes(seed[:7]))
        return self._generators[device]

    def copy_of_model(self, role: str) -> tuple[Network, Weights]:
        """A second model, such as a teacher, whose copy of θ is part of the state."""
        model = deepcopy(self.model)
        weights = Weights(model, map(model.get_parameter, self.weights.named))
        self.keep_shared(role, {"values": weights.values})
        return self.wrap(model), weights

    def _start_parts(self) -> None:
        self.optimizer = Optimizer(self.weights.values, self.options)
        self.keep(updates=torch.zeros((), dtype=torch.int64, device=self.device))
        self.keep_shared("weights", {"values": self.weights.values})
        self.keep_shared("optimizer", self.optimizer.state)
        if self.options.logit_adjustment:
            self.adjustment = LogitAdjustment(self.classes, self.options, self.device)
            self.keep_shared("adjustment", {"prior": self.adjustment.prior, "batches": self.adjustment.batches})
            if self._visible_classes:
                self.adjustment.reveal(self._visible_classes)

    def _begin_step(self) -> None:
        self.weights.check_attached()
        if self.adjustment and self.options.prior == "oracle" and self.adjustment.oracle is None:
            raise AdaptersError("The oracle prior needs visible_classes=[...].")
        self._observed = False
        self._updated = torch.zeros_like(self.finite)
        self._earlier_updates = self.updates
        self._generators.clear()
