"""Holding a user's method to the rules while it runs."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from adapters.core.assembly import Assembly
from adapters.core.calibration import images_wanted
from adapters.core.choices import is_ours
from adapters.core.learner import Learner
from adapters.core.network import Network
from adapters.core.session import Session
from adapters.core.snapshot import Snapshot
from adapters.core.state import State
from adapters.core.weights import Optimizer, Weights
from adapters.errors import AdaptersError, caution
from adapters.guard.subject import Subject
from adapters.models.outputs import alike
from adapters.parts import SWITCHED

# Our own books, which a look for undeclared state passes over.
_CORE_TYPES = (Assembly, State, Network, Weights, Optimizer, Snapshot, *SWITCHED)
_CORE_ATTRIBUTES = {"steps", "training", "track_running_stats"}


class Watched(Subject):
    """A user's method, or a model with state of its own.

    State that was never declared is put back, and learning while predicting is refused.
    """

    is_trusted = False

    def __init__(self, session: Session, classes: int) -> None:
        super().__init__(session, classes)
        names = [
            self.assembly.method_name,
            *(type(part).__name__ for part in self.assembly.added if not is_ours(type(part))),
        ]
        self._name = "The model" if self.assembly.is_built_in else " + ".join(names)
        self._start, self._undeclared_steps = self._snapshot(), 0
        self._witness: tuple[Tensor, Tensor] | None = None  # a batch, and its prediction before any step

    def __call__(self, images: Tensor) -> Tensor:
        if self.assembly.is_built_in and not self.method.steps:
            self.session.reset()  # the run has looked at the model by now, which may have moved it on
        if self._witness is None and not self.method.steps and not images_wanted(self.method):
            self._witness = images, self.session.predict(images)
        # A Learner's steps show in its θ. Any other method may train through an optimiser of its own.
        before, counted = (None, 0) if isinstance(self.method, Learner) else (self._snapshot(), self.changed_steps())
        outputs = super().__call__(images)
        if before and self.changed_steps() == counted:
            self._undeclared_steps += any(isinstance(value, Tensor) for _, value in before.changes(self._is_declared()))
        return outputs

    def predictions(self, batches: Iterable[Tensor]) -> Iterator[Tensor]:
        state = {name: tensor.clone() for name, tensor in self.assembly.state.live().items()}
        before, first, leaves_traces = self._snapshot(), None, False
        for images in batches:
            outputs = self.session.predict(images)
            if first is None:
                first, leaves_traces = (images, outputs), self._check_predict(before, state)
            if leaves_traces:
                before.restore(self._is_declared())
            yield self.widened(outputs)
        if first and not alike(self.session.predict(first[0]), first[1]):
            raise self._learns_while_predicting("the same batch gets another prediction afterwards")
        if self._check_predict(before, state):
            before.restore(self._is_declared())

    def reset(self) -> None:
        self.session.reset()
        if leak := self.undeclared_change():
            caution(f"{self._name}'s reset() does not restore {leak}, so the run did. Declare it with keep().")
            self._start.restore(self._is_declared())
        if self._witness and not alike(self.session.predict(self._witness[0]), self._witness[1]):
            raise AdaptersError(
                f"{self._name} predicts differently after a reset, so one domain would leak into the next.\n"
                "It holds state out of reach, such as in a global or a class attribute. Move that into the method."
            )

    def can_resume(self) -> bool:
        is_opaque = not self.method.declares_state or self.method.network.has_own_state
        if change := "its state" if is_opaque else self.undeclared_change():
            caution(f"{self._name} does not declare {change}, so it cannot resume: a killed run redoes its domain.")
        return not change

    def changed_steps(self) -> int:
        return super().changed_steps() + self._undeclared_steps

    def _check_predict(self, before: Snapshot, state: dict[str, Tensor]) -> bool:
        """Refuse a change to weights, statistics or declared state. Return whether anything else has changed."""
        for name, tensor in self.assembly.state.live().items():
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
        pieces: dict[str, object] = {"": self.method} if self.method.declares_state else {}
        return Snapshot(pieces | self.assembly.parts, _CORE_TYPES, _CORE_ATTRIBUTES)

    def undeclared_change(self) -> str | None:
        return next((path for path, _ in self._start.changes(self._is_declared())), None)

    def _is_declared(self) -> Any:
        """A test of whether a value lies in the state, as the parameters of θ do."""
        live = list(self.assembly.state.live().values())
        ids, spans = set(map(id, live)), [(t.data_ptr(), t.data_ptr() + t.nbytes) for t in live if t.ndim == 1]
        return lambda value: (
            id(value) in ids
            or (isinstance(value, nn.Parameter) and any(start <= value.data_ptr() < stop for start, stop in spans))
        )


def subject_of(session: Session, classes: int) -> Subject:
    is_trusted = session.method.assembly.is_built_in and not session.method.network.has_own_state
    return Subject(session, classes) if is_trusted else Watched(session, classes)
