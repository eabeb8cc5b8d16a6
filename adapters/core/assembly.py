"""What a method is put together from. The method fills it as it starts, and its session runs it."""

import hashlib
from typing import TypeVar

import torch
from torch import Tensor, nn

from adapters.core.choices import Choices, is_ours
from adapters.core.network import Network
from adapters.core.part import Component, Part
from adapters.core.snapshot import Snapshot
from adapters.core.state import State
from adapters.errors import AdaptersError

P = TypeVar("P", bound=Part)

_BOOKKEEPING = {"optimizer", "steps", "updates", "changed_steps", "recoveries", "finite", "input_range"}


class Assembly:
    changed_steps: Tensor  # how many steps changed the state

    def __init__(self, method: type[Component], choices: Choices, added: list[Part]) -> None:
        self.method_name, self.choices = method.__name__, choices
        self.added = added  # the parts that the caller chose. They start after the method
        self.is_built_in = all(map(is_ours, [method, *choices.parts]))
        self.needs = {*method.needs, *(need for part in added for need in part.needs)}
        self.shape: tuple[int, ...] = ()  # of a usual batch, once the method has started
        self.state = State()
        self.parts: dict[str, Part] = {}  # all that have started
        self.networks: list[Network] = []
        self.at_reset: list[Snapshot] = []  # what a reset puts back besides the state
        self.generators: dict[torch.device, torch.Generator] = {}
        self.has_learnt: Tensor | None = None  # whether this step has; None between steps

    @property
    def is_stepping(self) -> bool:
        return self.has_learnt is not None

    def join(self, part: Part, name: str | None) -> None:
        name = name or type(part).name or type(part).__name__.lower()
        if name in self.parts:
            raise AdaptersError(f"{self.method_name} has two parts called {name}. Name one, as in add(part, 'second').")
        self.parts[name] = part
        part.join(self.state, name)

    def enlist(self, model: nn.Module, name: str, batch_statistics: bool) -> Network:
        self.networks.append(network := Network(model, self.choices.options, self.shape, batch_statistics))
        network.join(self.state, name)
        return network

    def find(self, kind: type[P]) -> P | None:
        return next((part for part in self.parts.values() if isinstance(part, kind)), None)

    def decisive_state(self) -> dict[str, Tensor]:
        """The live tensors that predictions depend on."""
        idle = _BOOKKEEPING | {name for name, part in self.parts.items() if part.is_bookkeeping}
        return {name: tensor for name, tensor in self.state.live().items() if name.partition(".")[0] not in idle}

    def seed_of(self, occasion: object) -> int:
        return int.from_bytes(hashlib.sha256(f"{self.choices.options.seed} {occasion}".encode()).digest()[:7])
