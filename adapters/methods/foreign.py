"""Other people's methods, unchanged: a function from a model to a module that predicts and adapts when called."""

import inspect
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from pydantic import create_model
from torch import Tensor, nn

from adapters.core import Adapter, options
from adapters.core.process import seeded
from adapters.core.snapshot import Snapshot
from adapters.errors import AdaptersError, reported_as
from adapters.models.outputs import are_probabilities


class Foreign(Adapter):
    """Such a module has no way to predict alone, so each prediction is a whole step, which is then undone."""

    function: ClassVar[Callable[..., Any]]
    batch_statistics = declares_state = False
    why_not_adjusted = "computes its own loss"

    def __init__(self, model: nn.Module, **given: Any) -> None:
        super().__init__(model, **given)
        if self.options.precision != "fp32" or self.options.compile or self.options.input_mean:
            raise AdaptersError(f"{type(self).__name__} runs as it is written, without bf16, compile or input_mean.")

    def start(self) -> None:
        self.model.register_forward_hook(self.network.classifier.as_logits())
        self.model.requires_grad_()
        for layer in self.network.batch_norms:  # as PyTorch makes them
            layer.track_running_stats = layer.running_mean is not None
        self.network.passes.clear()  # they cannot be counted
        own = self.Options.model_fields.keys() & inspect.signature(type(self).function).parameters.keys()
        with reported_as(f"{type(self).__name__} failed when given the model."), seeded(self.assembly.seed()):
            self.module = type(self).function(self.model, **{name: getattr(self.options, name) for name in own})
        if not callable(self.module):
            raise AdaptersError(f"{type(self).__name__} returned {type(self.module).__name__}, which cannot be called.")
        self._first = self._latest = Snapshot(self.module)
        self.assembly.at_reset.append(self._first)

    def adapt(self, images: Tensor) -> Tensor:
        try:
            logits = self._step(images)
        except BaseException:
            self._before.restore()
            raise
        has_changed = any(isinstance(value, Tensor) for _, value in self._before.changes())
        self.assembly.has_learnt = torch.tensor(has_changed, device=self.device)
        self._latest = Snapshot(self.module)
        return logits

    def infer(self, images: Tensor) -> Tensor:
        try:
            return self._step(images)
        finally:
            self._before.restore()

    @property
    def _before(self) -> Snapshot:
        return self._latest if self.steps else self._first

    def _step(self, images: Tensor) -> Tensor:
        with seeded(self.generator().initial_seed()), torch.enable_grad():
            output = self.module(images.clone())
        logits = output[0] if isinstance(output, tuple | list) else output
        if not isinstance(logits, Tensor) or logits.shape != (len(images), self.classes):
            found = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
            raise AdaptersError(f"{type(self).__name__} gave {found}, not logits of shape {len(images), self.classes}.")
        logits = logits.detach().float()
        return logits.clamp(min=torch.finfo().tiny).log() if are_probabilities(logits) else logits.clone()


def foreign(function: Callable[..., Any], name: str) -> type[Foreign]:
    """The function's further arguments become the method's options."""
    parameters = list(inspect.signature(function).parameters.values())
    if not parameters:
        raise AdaptersError(
            f"{name} takes no model. Give a function from a model to a module, or a subclass of Adapter."
        )
    fields: Any = {
        p.name: (Any, ... if p.default is p.empty else p.default)
        for p in parameters[1:]
        if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        and p.name not in options.Options.model_fields
        and (p.default is p.empty or isinstance(p.default, str | int | float | tuple | None))
    }
    settings = create_model("Options", __base__=options.Options, **fields)
    about = {"__doc__": inspect.getdoc(function), "__module__": getattr(function, "__module__", "")}
    return type(name, (Foreign,), {"function": function, "Options": settings} | about)
