"""The base of every method: what a method overrides, and what it may call."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any, ClassVar, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from adapters.core import options as base
from adapters.core.assembly import Assembly
from adapters.core.choices import Choices
from adapters.core.network import Network
from adapters.core.part import Component, Part
from adapters.core.process import borrowed
from adapters.errors import AdaptersError, caution
from adapters.models.layers import batch_norms, require_reachable_norms
from adapters.models.wrappers import allow_gradients, copy_of

P = TypeVar("P", bound=Part)


class Adapter(Component):
    """The base of a method. It holds only what the method's paper says, and `create` puts it to work.

    Subclass this for a method that needs no gradients, and `Learner` for one that trains.
    """

    Options: ClassVar[type[base.Options]] = base.Options
    """A pydantic model of the method's options. Extend your base class's."""
    batch_statistics: ClassVar[bool] = True
    """Whether BatchNorm layers start with each batch's statistics, or else with the stored ones."""
    returns_probabilities: ClassVar[bool] = False
    """Whether its predictions are probabilities, or else logits."""
    with_parts: ClassVar[tuple[type[Part], ...]] = ()
    """Parts that it always has, and whose options it takes."""

    fixed_model: ClassVar[bool] = False  # whether it only ever runs the source model, and only on the batch as given
    is_episodic: ClassVar[bool] = False  # whether `infer` takes each image alone, and nothing outlasts that image
    declares_state: ClassVar[bool] = True  # without that it cannot be saved, resumed or exported
    why_not_adjusted: ClassVar[str] = "trains nothing"  # why a Learner's parts are refused, if it is not one

    network: Network
    """The model, to call on images for their logits. `network.with_features(images)` gives the features too."""
    clock: Tensor  # `steps`, on the device
    recoveries: Tensor  # how often the method went back to the source of its own accord
    finite: Tensor

    def __init__(self, model: nn.Module, parts: Sequence[type[Part]] = (), **options: Any) -> None:
        self.model, self.steps, self.checks_inputs = model, 0, True
        self.assembly = Assembly(type(self), Choices(self.Options, [*self.with_parts, *parts], options))
        self.options: Any = self.assembly.choices.options
        with torch.inference_mode(False):
            allow_gradients(model)
        self.assembly.make_parts(model)
        if self.batch_statistics or "BatchNorm" in self.needs:
            require_reachable_norms(model)
        if "BatchNorm" in self.needs and not batch_norms(model):
            caution(f"The model has no BatchNorm, so what {type(self).__name__} does with statistics has no effect.")

    # What a method overrides

    def defaults(self, setting: base.Setting) -> dict[str, Any]:
        """Return the options whose published values depend on the model and the dataset."""
        return {}

    def start(self) -> None:
        """Create the method's state with `keep` and `add`. The options, `classes` and `network` are known by now."""

    def adapt(self, images: Tensor) -> Tensor:
        """Learn from a batch, and return the prediction made for it."""
        with torch.no_grad():
            return self.infer(images)

    def infer(self, images: Tensor) -> Tensor:
        """Return the prediction alone, as for the hold-out. It must change no state."""
        head = self.linear_head()
        return self.predictor(images) if head is None else F.linear(self.predictor.with_features(images)[1], *head)

    def linear_head(self) -> tuple[Tensor, Tensor] | None:
        """Return a weight and a bias to predict with, in place of the model's head."""
        return None

    @property
    def predictor(self) -> Network:
        """The network that predicts, where that is not `network`, such as a teacher."""
        return self.network

    def set_up(self) -> None:
        """For a base class, which must be ready before its subclass's `start`."""

    # What a method may use

    def keep(self, **tensors: Tensor) -> None:
        """Make tensors attributes that are reset, saved and loaded. Assign to them as usual; they may grow."""
        for name, tensor in tensors.items():
            self.assembly.state.keep(name, tensor, self, name)

    def keep_shared(self, prefix: str, tensors: Mapping[str, Tensor]) -> None:
        """Do the same for tensors that another object holds, which must be changed only in place."""
        for name, tensor in tensors.items():
            self.assembly.state.share(f"{prefix}.{name}", tensor)

    def add(self, part: P, name: str | None = None) -> P:
        """Start a part, and keep its state under `name`, by default that of its class."""
        self.assembly.join(part, name)
        part.start(self)
        return part

    def second_network(self, name: str, share_weights: bool = False) -> Network:
        """Return a frozen copy of the model as it is now, with the same rules but statistics of its own."""
        model = self.model if share_weights else copy_of(self.model, self.model).requires_grad_(False)
        network = self.assembly.enlist(model, name, self.batch_statistics)
        if len(network.classifier.layers) != len(self.network.classifier.layers):
            raise AdaptersError("A deep copy of this model still runs the original's layers. Do not replace `forward`.")
        network.passes = self.network.passes
        for layer, original in zip(network.layers, self.network.layers, strict=True):
            layer.use(original.rule)
        return network

    @torch.no_grad()
    def peek(self, images: Tensor) -> Tensor:
        """Return what `infer` would between steps, for use within `adapt`. No statistics are updated."""
        with ExitStack() as stack:
            for network in self.assembly.networks:
                stack.enter_context(borrowed(network, "stepping", False))
            return self.infer(images)

    def restore(self, when: Tensor, *names: str) -> None:
        """If the flag `when` is true, put back the state that was kept or added under these names."""
        state, prefixes = self.assembly.state, tuple(f"{name}." for name in names)
        live = {name: value for name, value in state.live().items() if f"{name}.".startswith(prefixes)}
        state.assign({name: torch.where(when, state.initial()[name], value) for name, value in live.items()})

    def generator(self, device: torch.device | str = "cpu") -> torch.Generator:
        """Return random numbers that follow from the seed and the step, so that a run resumes exactly."""
        generators, device = self.assembly.generators, torch.device(device)
        if device not in generators:
            generators[device] = torch.Generator(device).manual_seed(self.assembly.seed_of(self.steps))
        return generators[device]

    @property
    def classes(self) -> int:
        """The number of the model's outputs."""
        return self.network.classes

    @property
    def device(self) -> torch.device:
        """Where the model is."""
        return self.network.device

    @property
    def image_shape(self) -> tuple[int, ...]:
        """An image's channels, height and width."""
        return self.assembly.shape[1:]

    @property
    def reading_is_free(self) -> bool:
        """Whether looking at a tensor's value costs nothing. On a GPU it would stall the queue of kernels."""
        return self.device.type == "cpu"

    def require_finite(self, values: Tensor) -> None:
        """Stop if these are not finite: on a CPU at once, and on a GPU at the next `check`."""
        self.finite = self.finite & values.isfinite().all()
        if self.reading_is_free and not self.finite:
            raise not_finite(self)


def not_finite(method: Adapter) -> AdaptersError:
    return AdaptersError(
        f"A loss or logit was not finite by step {method.steps + 1}. Lower --lr, or check the weights."
    )
