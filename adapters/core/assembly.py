"""What a method is put together from. The method fills it as it starts, and its session runs it."""

import hashlib
from typing import TypeVar

import torch
from torch import Tensor, nn

from adapters.core.choices import Choices, is_ours
from adapters.core.network import Network
from adapters.core.part import Component, Need, Part, Watcher
from adapters.core.snapshot import Snapshot
from adapters.core.state import State
from adapters.errors import AdaptersError, caution
from adapters.models.layers import batch_norms, require_reachable_norms

P = TypeVar("P", bound=Part)

COUNTERS = {"steps", "updates", "changed_steps", "recoveries", "finite", "input_range"}  # of a run, not of a model


class Assembly:
    changed_steps: Tensor  # how many steps changed the state

    def __init__(self, method: type[Component], choices: Choices) -> None:
        self._method, self.method_name, self.choices = method, method.__name__, choices
        self.added: list[Part] = []  # the parts that the caller chose. They start after the method
        self.is_built_in = all(map(is_ours, [method, *choices.parts]))
        self.shape: tuple[int, ...] = ()  # of a usual batch, once the method has started
        self.state = State()
        self.parts: dict[str, Part] = {}  # all that have started
        self.networks: list[Network] = []
        self.at_reset: list[Snapshot] = []  # what a reset puts back besides the state
        self.generators: dict[torch.device, torch.Generator] = {}
        self.has_learnt: Tensor | None = None  # whether this step has; None between steps
        self.has_drawn = False  # whether anything has asked for the seed

    @property
    def is_stepping(self) -> bool:
        return self.has_learnt is not None

    @property
    def needs(self) -> set[Need]:
        return {*self._method.needs, *(need for part in self.added for need in part.needs)}

    @property
    def watchers(self) -> dict[str, Watcher]:
        return {name: part for name, part in self.parts.items() if isinstance(part, Watcher)}

    def make_parts(self, model: nn.Module) -> None:
        """With the options as they stand, so once more when those are settled."""
        self.added = []
        for part in self.choices.parts:
            if part.adjust is not Part.adjust and not hasattr(self._method, "adjust"):
                raise AdaptersError(f"{self.method_name} has no loss for {part.__name__} to adjust. Use a Learner.")
            if "BatchNorm" in part.needs:
                require_reachable_norms(model)
            if "BatchNorm" in part.needs and not batch_norms(model):
                caution(f"The model has no BatchNorm, so {part.name or part.__name__} has no effect.")
            else:
                self.added.append(self.choices.make(part))
        for added in self.added:
            if self.networks and isinstance(added, Watcher):  # the first time, the method has no network yet
                added.see_source(self.networks[0], self.choices.options, self.shape)

    def join(self, part: Part, name: str | None) -> None:
        name = name or type(part).name or type(part).__name__.lower()
        if name in self.parts:
            raise AdaptersError(f"{self.method_name} has two parts called {name}. Name one, as in add(part, 'second').")
        if part.calibration_images and part not in self.added:
            raise AdaptersError(f"{name} takes source images, so {self.method_name} must list it in with_parts.")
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
        idle = {"optimizer", *COUNTERS} | {name for name, part in self.parts.items() if part.is_bookkeeping}
        return {name: tensor for name, tensor in self.state.live().items() if name.partition(".")[0] not in idle}

    def seed(self) -> int:
        """Built-in code takes it from here and not from the options, so that a run knows whether it mattered."""
        self.has_drawn = True
        return self.choices.options.seed

    def seed_of(self, occasion: object) -> int:
        return int.from_bytes(hashlib.sha256(f"{self.seed()} {occasion}".encode()).digest()[:7])
