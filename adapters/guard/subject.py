"""The method under test, as a run sees it: in the benchmark's label space."""

from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor

from adapters.core.session import Session


class Subject:
    """A built-in method, whose conduct the tests vouch for. `classes` is the size of the benchmark's label space."""

    is_trusted = True

    def __init__(self, session: Session, classes: int) -> None:
        self.session, self.method, self.assembly = session, session.method, session.method.assembly
        self.device, self.passes = self.method.device, self.method.network.passes
        self._classes, self._kept = classes, self.method.options.kept_outputs
        self._columns = None if self._kept is None else torch.tensor(self._kept, device=self.device)

    def __call__(self, images: Tensor) -> Tensor:
        return self.widened(self.session(images))

    def predictions(self, batches: Iterable[Tensor]) -> Iterator[Tensor]:
        return (self.widened(self.session.predict(images)) for images in batches)

    def mixes(self, images: Tensor) -> bool:
        """Whether an image's prediction depends on the rest of its batch, as LAME's does."""
        among_others, among_copies = self.predictions([images, images[:1].expand_as(images).clone()])
        return not torch.allclose(among_others[0], among_copies[0], 1e-5, 1e-6)

    def reset(self) -> None:
        self.session.reset()

    def can_resume(self) -> bool:
        return True

    def changed_steps(self) -> int:
        return int(self.assembly.changed_steps)

    def outputs_of(self, labels: Sequence[int]) -> list[int]:
        """The method's numbers for these classes."""
        return list(labels) if self._kept is None else [self._kept.index(label) for label in labels]

    def widened(self, outputs: Tensor) -> Tensor:
        """The outputs that were dropped come back, with no probability."""
        if self._columns is None:
            return outputs
        nothing = outputs.new_full(
            (len(outputs), self._classes), 0 if self.method.returns_probabilities else -torch.inf
        )
        return nothing.index_copy(1, self._columns, outputs)
