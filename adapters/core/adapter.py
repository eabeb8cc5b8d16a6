"""The interface of every method."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import torch
from pydantic import ValidationError
from torch import Tensor, nn

from adapters.core import options as base
from adapters.core.layers import is_transformer
from adapters.core.network import Network
from adapters.errors import AdaptersError


class Adapter:
    """Wraps a model, which it changes in place. On its own it predicts and learns nothing; see `Learner`.

    The class count and the batch shape, which the defaults follow, are read off the first batch.
    `cir`, the stream's class inclusion ratio, sets nothing but the default warm-up of logit adjustment.
    """

    Options: ClassVar[type[base.Options]] = base.Options
    batch_statistics: ClassVar[bool] = True
    calibration_images: ClassVar[int] = 0  # how many unlabelled images `calibrate` would like

    options: Any
    network: Network

    def __init__(self, model: nn.Module, cir: float | None = None, **options: Any) -> None:
        self.model = model
        self._class_ratio = cir
        self.steps = 0
        self._given = {name: value for name, value in options.items() if value is not None}
        self.options = self._parse(self._given)
        self._shape: tuple[int, ...] = ()
        self._shared: dict[str, Tensor] = {}
        self._initial: dict[str, Tensor] = {}

    # What a method overrides

    def defaults(self, setting: base.Setting) -> dict[str, Any]:
        """The options whose published values depend on the model and dataset."""
        return {}

    def start(self) -> None:
        """Create the method's state with `keep`. The options, `classes` and `network` are known by now."""

    def adapt(self, images: Tensor) -> Tensor:
        """Learn from a batch, and return the prediction made for it."""
        with torch.no_grad():
            return self.infer(images)

    def infer(self, images: Tensor) -> Tensor:
        """The prediction alone. It must change no state."""
        return self.predictor(images)

    def calibrate(self, batches: Iterable[Tensor]) -> None:
        """Look at unlabelled images before the stream begins."""

    @property
    def predictor(self) -> Network:
        return self.network

    # What a method may use

    def keep(self, **tensors: Tensor) -> None:
        """Make tensors attributes that are reset, saved and loaded with the adapter."""
        for name, tensor in tensors.items():
            setattr(self, name, tensor)
            self._initial[name] = tensor.clone()

    def keep_shared(self, prefix: str, tensors: Mapping[str, Tensor]) -> None:
        """The same for tensors that another object holds, which must be changed only in place."""
        for name, tensor in tensors.items():
            self._shared[f"{prefix}.{name}"] = tensor
            self._initial[f"{prefix}.{name}"] = tensor.clone()

    def wrap(self, model: nn.Module) -> Network:
        return Network(model, self.options, self._shape, self.batch_statistics)

    @property
    def classes(self) -> int:
        return self.network.classes

    @property
    def device(self) -> torch.device:
        return self.network.device

    @property
    def image_shape(self) -> tuple[int, ...]:
        return self._shape[1:]

    # What a caller uses

    def __call__(self, images: Tensor) -> Tensor:
        """Predict, then adapt. `images` is N×3×H×W."""
        with torch.inference_mode(False), torch.enable_grad():
            images = self._admit(images.clone() if images.is_inference() else images)
            self._begin_step()
            logits = self.adapt(images).detach()
            self.steps += 1
            self.require_finite(logits)
        return logits

    def predict(self, images: Tensor) -> Tensor:
        """Predict, and change nothing."""
        images = self._admit(images)
        with torch.no_grad():
            return self.infer(images)

    def reset(self) -> None:
        """Return to the state before the first batch."""
        self.steps = 0
        self._load(self._initial)

    def state_dict(self) -> dict[str, Tensor]:
        """A copy of all that adapting changes. Frozen weights are not in it."""
        if not self._shape:
            return {}
        state = {name: tensor.detach().clone() for name, tensor in self.live_state().items()}
        return state | {"steps": torch.tensor(self.steps), "batch_shape": torch.tensor(self._shape)}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        if not state:
            self.reset()
            return
        if "batch_shape" in state:
            self.prepare(state["batch_shape"].tolist())
        ours, theirs = ({name: tensor.shape for name, tensor in s.items()} for s in (self.state_dict(), state))
        if ours != theirs:
            name = min(name for name, _ in ours.items() ^ theirs.items())
            raise AdaptersError(f"The state is from another method, optimiser or model: {name} does not match.")
        self.steps = int(state["steps"])
        self._load(state)

    def prepare(self, batch_shape: Iterable[int]) -> None:
        """Settle the options and state for batches of this shape. The first batch does so if nothing else has."""
        if self._shape:
            return
        count, *image = batch_shape
        shape = (self.options.batch_size or count, *image)
        with torch.inference_mode(False):
            self.network = Network(self.model, self.options, shape, self.batch_statistics)
            family = self.options.family or base.family_of(self.classes, shape[2:])
            setting = base.Setting(family, is_transformer(self.model), self.classes, shape[0], self._class_ratio)
            defaults = self.defaults(setting)
            if "warmup" in self.Options.model_fields:
                defaults = {"warmup": setting.warmup} | defaults
            self.options = self._parse(defaults | self._given | {"family": family, "batch_size": shape[0]})
            self._shape = shape
            self.finite = torch.ones((), dtype=torch.bool, device=self.device)
            self.keep(finite=self.finite)
            self._start_parts()
            self.start()

    def live_state(self) -> dict[str, Tensor]:
        return {name: self._shared[name] if name in self._shared else getattr(self, name) for name in self._initial}

    def require_finite(self, values: Tensor) -> None:
        self.finite = self.finite & values.isfinite().all()
        if self.reading_is_free:
            self.check()

    def check(self) -> None:
        """Raise if any loss or logit was not finite. On a CPU every step does this; on a GPU it has to wait."""
        if self._shape and not self.finite:
            raise AdaptersError(
                f"A loss or logit was not finite by step {self.steps + 1}. Lower --lr, or check the weights."
            )

    @property
    def reading_is_free(self) -> bool:
        """Whether looking at a tensor's value costs nothing. On a GPU it would stall the queue of kernels."""
        return self.device.type == "cpu" and not torch.compiler.is_compiling()

    def _start_parts(self) -> None:
        pass

    def _begin_step(self) -> None:
        pass

    def _admit(self, images: Tensor) -> Tensor:
        if images.ndim != 4 or not len(images) or not images.is_floating_point():
            raise AdaptersError(f"Give a float batch N×C×H×W, not {images.dtype} of shape {tuple(images.shape)}.")
        self.prepare(images.shape)
        if len(images) < self.predictor.smallest_batch and self.predictor.batch_statistics:
            raise AdaptersError("This model cannot take batch statistics from a batch of one image. Use 2 or more.")
        if self.options.compile:
            torch.compiler.cudagraph_mark_step_begin()
        return images.detach().to(self.device)

    def _load(self, state: Mapping[str, Tensor]) -> None:
        with torch.inference_mode(False):
            for name, initial in self._initial.items():
                if name in self._shared:
                    self._shared[name].copy_(state[name])
                else:
                    setattr(self, name, state[name].to(initial.device, copy=True))

    def _parse(self, options: dict[str, Any]) -> base.Options:
        try:
            return self.Options(**options)
        except ValidationError as error:
            raise AdaptersError.invalid("option", error, self.Options.model_fields) from None
