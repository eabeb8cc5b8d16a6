"""The method under test, as a run sees it: in the benchmark's label space, and held to the rules."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from adapters.core.adapter import Adapter
from adapters.core.learner import Learner
from adapters.core.logit_adjustment import LogitAdjustment
from adapters.core.network import Network
from adapters.core.prior_adjustment import PriorAdjustment
from adapters.core.snapshot import Snapshot
from adapters.core.state import State
from adapters.core.weights import Optimizer, Weights
from adapters.errors import AdaptersError, caution
from adapters.methods.foreign import Foreign
from adapters.models.outputs import alike

# The core's own books, which a look for undeclared state passes over.
_CORE_TYPES = (State, Network, Weights, Optimizer, LogitAdjustment, PriorAdjustment, Snapshot)
_CORE_ATTRIBUTES = {"steps", "_generators", "_last_batch", "_observed", "_updated", "_earlier_updates"}
_CORE_ATTRIBUTES |= {"_uncalibrated", "training", "track_running_stats"}


class Subject:
    """A built-in method, whose conduct the tests vouch for. `classes` is the size of the benchmark's label space."""

    is_trusted = True

    def __init__(self, adapter: Adapter, classes: int) -> None:
        self.adapter, self.device, self.passes = adapter, adapter.device, adapter.network.passes
        self.returns_probabilities = adapter.returns_probabilities
        self._classes, self._kept = classes, adapter.options.kept_outputs
        self._columns = None if self._kept is None else torch.tensor(self._kept, device=self.device)

    def __call__(self, images: Tensor) -> Tensor:
        return self.widened(self.adapter(images))

    def predictions(self, batches: Iterable[Tensor]) -> Iterator[Tensor]:
        return (self.widened(self.adapter.predict(images)) for images in batches)

    def mixes(self, images: Tensor) -> bool:
        """Whether an image's prediction depends on the rest of its batch, as LAME's does."""
        among_others, among_copies = self.predictions([images, images[:1].expand_as(images).clone()])
        return not torch.allclose(among_others[0], among_copies[0], 1e-5, 1e-6)

    def reset(self) -> None:
        self.adapter.reset()

    def can_resume(self) -> bool:
        return True

    def changed_steps(self) -> int:
        return int(self.adapter.changed_steps)

    def outputs_of(self, labels: Sequence[int]) -> list[int]:
        """The adapter's numbers for these classes."""
        return list(labels) if self._kept is None else [self._kept.index(label) for label in labels]

    def widened(self, outputs: Tensor) -> Tensor:
        """The outputs that were dropped come back, with no probability."""
        if self._columns is None:
            return outputs
        nothing = outputs.new_full((len(outputs), self._classes), 0 if self.returns_probabilities else -torch.inf)
        return nothing.index_copy(1, self._columns, outputs)


class Watched(Subject):
    """A user's method, or a model with state of its own.

    State that was never declared is put back, and learning while predicting is refused.
    """

    is_trusted = False

    def __init__(self, adapter: Adapter, classes: int) -> None:
        super().__init__(adapter, classes)
        self._name = "The model" if adapter.is_built_in() else type(adapter).__name__
        self._is_foreign = isinstance(adapter, Foreign)
        self._start, self._undeclared_steps = self._snapshot(), 0
        self._witness: tuple[Tensor, Tensor] | None = None  # a batch, and its prediction before any step

    def __call__(self, images: Tensor) -> Tensor:
        if self.adapter.is_built_in() and not self.adapter.steps:
            self.adapter.reset()  # the run has looked at the model by now, which may have moved it on
        if self._witness is None and not self.adapter.steps and not self.adapter.takes_source_images:
            self._witness = images, self.adapter.predict(images)
        # A Learner's steps show in its θ. Any other method may train through an optimiser of its own.
        before, counted = (None, 0) if isinstance(self.adapter, Learner) else (self._snapshot(), self.changed_steps())
        outputs = super().__call__(images)
        if before and self.changed_steps() == counted:
            self._undeclared_steps += any(isinstance(value, Tensor) for _, value in before.changes(self._is_declared()))
        return outputs

    def predictions(self, batches: Iterable[Tensor]) -> Iterator[Tensor]:
        state = {name: tensor.clone() for name, tensor in self.adapter.live_state().items()}
        before, first, leaves_traces = self._snapshot(), None, False
        for images in batches:
            outputs = self.adapter.predict(images)
            if first is None:
                first, leaves_traces = (images, outputs), self._check_predict(before, state)
            if leaves_traces:
                before.restore(self._is_declared())
            yield self.widened(outputs)
        if first and not alike(self.adapter.predict(first[0]), first[1]):
            raise self._learns_while_predicting("the same batch gets another prediction afterwards")
        if self._check_predict(before, state):
            before.restore(self._is_declared())

    def reset(self) -> None:
        self.adapter.reset()
        if leak := self.undeclared_change():
            caution(f"{self._name}'s reset() does not restore {leak}, so the run did. Declare it with keep().")
            self._start.restore(self._is_declared())
        if self._witness and not alike(self.adapter.predict(self._witness[0]), self._witness[1]):
            raise AdaptersError(
                f"{self._name} predicts differently after a reset, so one domain would leak into the next.\n"
                "It holds state out of reach, such as in a global or a class attribute. Move that into the method."
            )

    def can_resume(self) -> bool:
        is_opaque = self._is_foreign or self.adapter.network.has_own_state
        if change := "its state" if is_opaque else self.undeclared_change():
            caution(f"{self._name} does not declare {change}, so it cannot resume: a killed run redoes its domain.")
        return not change

    def changed_steps(self) -> int:
        return super().changed_steps() + self._undeclared_steps

    def _check_predict(self, before: Snapshot, state: dict[str, Tensor]) -> bool:
        """Refuse a change to weights, statistics or declared state. Return whether anything else has changed."""
        for name, tensor in self.adapter.live_state().items():
            if name not in state or not torch.equal(tensor, state[name]):
                raise self._learns_while_predicting(f"{name} changed")
        changes = dict(before.changes(self._is_declared()))
        for path, value in changes.items():
            if isinstance(value, nn.Parameter) or "running_" in path:
                raise self._learns_while_predicting(f"{path} changed")
        if changes:
            caution(f"{self._name}'s predict() changes {min(changes)}, which the run put back after each batch.")
        return bool(changes)

    def _learns_while_predicting(self, evidence: str) -> AdaptersError:
        return AdaptersError(
            f"{self._name} changes its state in predict(), and so would learn from the hold-out: {evidence}.\n"
            "Learn in adapt() alone, and let infer() only predict."
        )

    def _snapshot(self) -> Snapshot:
        """A foreign method looks after its own."""
        return Snapshot(None if self._is_foreign else self.adapter, _CORE_TYPES, _CORE_ATTRIBUTES)

    def undeclared_change(self) -> str | None:
        return next((path for path, _ in self._start.changes(self._is_declared())), None)

    def _is_declared(self) -> Any:
        """A test of whether a value lies in the adapter's store, as the parameters of θ do."""
        live = list(self.adapter.live_state().values())
        ids, spans = set(map(id, live)), [(t.data_ptr(), t.data_ptr() + t.nbytes) for t in live if t.ndim == 1]
        return lambda value: (
            id(value) in ids
            or (isinstance(value, nn.Parameter) and any(start <= value.data_ptr() < stop for start, stop in spans))
        )


def subject_of(adapter: Adapter, classes: int) -> Subject:
    return (Subject if adapter.is_built_in() and not adapter.network.has_own_state else Watched)(adapter, classes)
