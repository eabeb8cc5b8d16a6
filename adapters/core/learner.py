"""The base of every method that trains."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from adapters.core import options as base
from adapters.core.adapter import Adapter, in_turn
from adapters.core.logit_adjustment import LogitAdjustment
from adapters.core.network import Network
from adapters.core.statistics import Tracked
from adapters.core.weights import Optimizer, Weights
from adapters.errors import AdaptersError
from adapters.models.layers import affines, count_top_layers, norm_affines, norm_layers, require_reachable_norms


class Learner(Adapter):
    """A subclass writes `adapt` from three calls: `network(images)`, `adjust(logits)` and `descend(loss)`.

    `visible_classes` is needed only by the oracle prior.
    """

    Options: ClassVar[type[base.Options]] = base.LearnerOptions
    updates: Tensor  # how many steps learnt from their batch

    def __init__(self, model: nn.Module, visible_classes: Sequence[int] | None = None, **options: Any) -> None:
        super().__init__(model, **options)
        require_reachable_norms(model)
        self.adjustment: LogitAdjustment | None = None
        self._visible_classes = visible_classes
        self._observed: Tensor | None = None  # the logits that this step's prior came from
        self._updated: Tensor | None = None  # whether this step has learnt; None between steps
        self._further: list[tuple[Weights, Optimizer]] = []
        self.weights = self._gather()  # and again once the model has run, when its depth is known

    def trainable(self) -> list[nn.Parameter]:
        """The parameters of θ. They need not be the model's."""
        return norm_affines(self.model)

    def defaults(self, setting: base.Setting) -> dict[str, Any]:
        return setting.optimizer

    def running_order(self) -> list[nn.Module]:
        """The normalisation layers from the input to the output."""
        return self.network.classifier.layers if self._shape else list(norm_layers(self.model).values())

    def lower_affines(self, top_layers: int | str | None = None) -> list[nn.Parameter]:
        """Those of all normalisation layers but the top ones: so many, those `"named"` so, or the last stage."""
        if top_layers == "named":
            return norm_affines(self.model, lower_only=True)
        layers = self.running_order()
        count = count_top_layers(self.model, layers) if top_layers is None else int(top_layers)
        return affines(layers[: max(0, len(layers) - count)])

    def learn(self, name: str, parameters: Iterable[nn.Parameter], **optimizer: Any) -> None:
        """Have `descend` train these too, with an optimiser of their own. Call it in `start`."""
        weights = Weights(nn.Module(), parameters)
        self._further.append((weights, Optimizer(weights.values, self.options.model_copy(update=optimizer))))
        self.keep_shared(name, {"values": weights.values})
        self.keep_shared(f"optimizer.{name}", self._further[-1][1].state)

    def adjust(self, logits: Tensor) -> Tensor:
        """The logits to learn from. A step's first call updates the prior; later ones reuse it."""
        if self.adjustment is None:
            return logits
        if self._observed is None and self._updated is not None:
            self.adjustment.observe(logits)
            self._observed = logits
        return self.adjustment(logits)

    def gradient(self, loss: Tensor, retain_graph: bool = False) -> Tensor:
        """With respect to θ."""
        self.require_finite(loss)
        with self.network.backward():
            return self.weights.gradient(loss, retain_graph=True) if retain_graph else self.weights.gradient(loss)

    def descend(self, loss: Tensor, when: Tensor | None = None, plus: Tensor | None = None) -> None:
        """One optimiser step on the loss's gradient, `plus` any further one. If `when` is false there is no step."""
        if self.is_false(when):
            return
        further = [weights.gradient(loss, retain_graph=True) for weights, _ in self._further]
        gradient = self.gradient(loss)
        self.optimizer.step(gradient if plus is None else gradient + plus, when)
        for (_, optimizer), own in zip(self._further, further, strict=True):
            optimizer.step(own, when)
        self.count_update(when)

    def recover(self, when: Tensor) -> None:
        """Return θ to the source where `when` is true: one flag, or one for each scalar. The result counts it."""
        torch.where(when, self.weights.source, self.weights.values, out=self.weights.values)
        self.recoveries = self.recoveries + when.any()

    def count_update(self, when: Tensor | None = None) -> None:
        """A step counts once, however often it descends."""
        if self._updated is not None:
            self._updated = self._updated | (True if when is None else when)
            self.updates = self._earlier_updates + self._updated

    def is_false(self, condition: Tensor | None) -> bool:
        """Whether the condition is known to fail, so that work can be skipped. On a GPU it is never known."""
        return condition is not None and self.reading_is_free and not condition

    def copy_of_model(self, role: str) -> tuple[Network, Weights]:
        """A second model, such as a teacher, whose copy of θ is part of the state."""
        network = self.second_network(role)
        twins = dict(zip(self.model.parameters(), network.model.parameters(), strict=True))
        weights = Weights(network.model, [twins[p] for p in self.weights.named.values() if p in twins])
        self.keep_shared(role, {"values": weights.values})
        return network, weights

    @in_turn
    def prepare(self, batch_shape: Iterable[int]) -> None:
        self.weights.check_attached()
        try:
            super().prepare(batch_shape)
        except BaseException:
            self.weights = Weights(self.model, self.weights.named.values())  # it may have been gathered anew
            raise

    @in_turn
    def _gather(self) -> Weights:
        with self._seeded("trainable"):
            trained = list(self.trainable())
        if not trained:
            raise AdaptersError(
                f"{self._method_name} trains the scale and shift of normalisation layers, and this model has none.\n"
                "Use a model with BatchNorm, LayerNorm or GroupNorm."
            )
        return Weights(self.model, trained)

    def _start_parts(self) -> None:
        self.weights, self._further = self._gather(), []
        if any(parameter.requires_grad for parameter in affines(self.network.classifier.without_gradient)):
            raise AdaptersError(
                "The model runs layers without gradients, under torch.no_grad or reentrant activation checkpointing, "
                "so they would never learn.\nRemove that, or checkpoint with use_reentrant=False."
            )
        self.optimizer = Optimizer(self.weights.values, self.options)
        self.keep(updates=self.clock)
        self.keep_shared("weights", {"values": self.weights.values})
        self.keep_shared("optimizer", self.optimizer.state)
        if self.options.variant == "authors" and self.batch_statistics:  # their code leaves BatchNorm1d tracking
            self.network.normalise_with(Tracked(), where=lambda layer: isinstance(layer.module, nn.BatchNorm1d))
        if self.options.logit_adjustment:
            self.adjustment = LogitAdjustment(self.classes, self.options, self.device)
            self.keep_shared("adjustment", {"prior": self.adjustment.prior, "batches": self.adjustment.batches})
            if self._visible_classes:
                self.adjustment.reveal(self._visible_classes)

    def _begin_step(self) -> None:
        super()._begin_step()
        if self.adjustment and self.options.prior == "oracle" and self.adjustment.oracle is None:
            raise AdaptersError("The oracle prior needs visible_classes=[...].")
        self._observed, self._updated = None, torch.zeros_like(self.finite)
        self._earlier_updates = self.updates

    def _end_step(self, logits: Tensor) -> Tensor:
        # The authors' code adjusts its first pass in place, so whichever method returns that pass returns it adjusted.
        return self.adjust(logits) if self.options.variant == "authors" and logits is self._observed else logits

    def _changed_since(self, before: Mapping[str, Tensor]) -> Tensor:
        assert self._updated is not None
        return self._updated | super()._changed_since(before)

    def _set_stepping(self, stepping: bool) -> None:
        super()._set_stepping(stepping)
        self._observed = self._updated = None
