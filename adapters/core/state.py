"""The one store of all that adapting changes.

Within a step a kept attribute may be assigned like any other. At its end the new value is copied into the old tensor,
so from step to step each tensor keeps its address, unless it has grown.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from adapters.errors import AdaptersError


@dataclass
class _Slot:
    tensor: Tensor
    initial: Tensor
    owner: object = None  # whose attribute it is; without one, the tensor is only ever changed in place
    attribute: str = ""

    @property
    def current(self) -> Any:
        return self.tensor if self.owner is None else getattr(self.owner, self.attribute)

    def put(self, value: Tensor) -> None:
        if self.owner is None or (value.shape, value.dtype) == (self.tensor.shape, self.tensor.dtype):
            self.tensor.copy_(value)
        else:
            self.tensor = value.to(self.tensor.device, copy=True)
        if self.owner is not None:
            setattr(self.owner, self.attribute, self.tensor)


class State:
    def __init__(self) -> None:
        self._slots: dict[str, _Slot] = {}

    def keep(self, name: str, tensor: Tensor, owner: object, attribute: str) -> None:
        if not isinstance(tensor, Tensor):
            raise AdaptersError(f"Only tensors can be kept, and {name} is {type(tensor).__name__}. Use torch.tensor().")
        # A copy, or writing in place would reach whatever else the tensor belongs to.
        own = tensor if tensor.is_leaf and tensor.requires_grad else tensor.detach().clone()
        self._slots[name] = _Slot(own, own.detach().clone(), owner, attribute)
        setattr(owner, attribute, own)

    def share(self, name: str, tensor: Tensor) -> None:
        self._slots[name] = _Slot(tensor, tensor.detach().clone())

    def forget(self, prefix: str) -> None:
        self._slots = {name: slot for name, slot in self._slots.items() if not name.startswith(prefix)}

    def live(self) -> dict[str, Tensor]:
        return {name: slot.current for name, slot in self._slots.items()}

    def initial(self) -> dict[str, Tensor]:
        return {name: slot.initial for name, slot in self._slots.items()}

    def copy(self) -> dict[str, Tensor]:
        return {name: tensor.detach().clone() for name, tensor in self.live().items()}

    def may_grow(self, name: str) -> bool:
        return self._slots[name].owner is not None

    @torch.inference_mode(False)
    @torch.no_grad()
    def load(self, values: Mapping[str, Tensor]) -> None:
        for name, value in values.items():
            self._slots[name].put(value)

    def assign(self, values: Mapping[str, Tensor]) -> None:
        """As a method would within a step."""
        for name, value in values.items():
            if (slot := self._slots[name]).owner is None:
                slot.tensor.copy_(value)
            else:
                setattr(slot.owner, slot.attribute, value)

    @contextmanager
    def transaction(self) -> Iterator[dict[str, Tensor]]:
        """A block that changes nothing if it raises. Yields the state as it was."""
        before = self.copy()
        try:
            yield before
        except BaseException:
            self.load(before)
            raise
        # All are copied before any is written, as one may have been assigned another's tensor.
        assigned = {name: slot.current for name, slot in self._slots.items() if slot.current is not slot.tensor}
        tensors = {name: v if isinstance(v, Tensor) else torch.as_tensor(v) for name, v in assigned.items()}
        self.load({name: tensor.detach().clone() for name, tensor in tensors.items()})

    @contextmanager
    def at_start(self) -> Iterator[None]:
        """Within the block, the state is what a reset would give."""
        current = self.copy()
        self.load(self.initial())
        try:
            yield
        finally:
            self.load(current)

    def rebase(self) -> None:
        """Make the present values the ones that a reset returns to."""
        for slot in self._slots.values():
            slot.initial = slot.current.detach().clone()


class Keeper:
    """Something whose tensors are in the state, under its own name."""

    _store: State
    _name: str

    def join(self, store: State, name: str) -> None:
        self._store, self._name = store, name

    def keep(self, **tensors: Tensor) -> None:
        """Make tensors attributes that are reset, saved and loaded with the method."""
        for attribute, tensor in tensors.items():
            self._store.keep(f"{self._name}.{attribute}", tensor, self, attribute)
