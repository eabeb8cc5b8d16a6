"""A user's module as a classifier: its logits, features and head, and its layers in the order in which they run."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from adapters.errors import AdaptersError, caution, first_line
from adapters.models import outputs
from adapters.models.layers import before_each, norm_layers
from adapters.models.wrappers import PARALLEL, first_weight, is_compiled, rerouted

_FAULTS = (RuntimeError, AssertionError, ValueError, TypeError, AttributeError, IndexError)
_NAME_IT = "Name the module that turns features into logits, as in --set head_name=fc."
NO_FEATURES = f"This method needs the model's features, and no head was found. {_NAME_IT}"


class Classifier:
    """All is found by running the module on two made-up images of `image_shape`.

    `head_name` names the head, `logits_at` the logits' place in a tuple or dictionary, and `kept` the outputs to keep.
    """

    classes: int

    def __init__(
        self,
        module: nn.Module,
        image_shape: Sequence[int],
        head_name: str | None = None,
        logits_at: int | str | None = None,
        kept: Sequence[int] | None = None,
    ) -> None:
        self.module = module
        first = first_weight(module)
        self.device, self._dtype = first.device, first.dtype
        self.dtype = torch.promote_types(self._dtype, torch.float32)  # of what it returns
        self.layers: list[nn.Module] = []  # the normalisation layers that run, in that order
        self.flat: set[nn.Module] = set()  # those that see one value a channel in each image
        self.without_gradient: set[nn.Module] = set()
        self._layout = torch.contiguous_format
        self._kept: Tensor | None = None
        self._head: nn.Module | None = None
        self._seen: Any = None, None  # the head's last input and output
        # Replicas on other GPUs would each take statistics of their own share of the batch.
        self._forwards: dict[nn.Module, Callable[..., Any]] = {
            wrapper: wrapper.module for wrapper in module.modules() if isinstance(wrapper, PARALLEL)
        }
        if self._forwards or any(map(is_compiled, module.modules())):
            caution("The model runs uncompiled and on one device, whatever its wrappers. For speed, use compile=True.")

        images, buffers = made_up_images(image_shape, self.device), _buffers(module)
        with torch.compiler.set_stance("force_eager"):
            output, calls = self._trace(images, self._named(head_name))
            with torch.no_grad():
                self._read(output, calls, head_name, logits_at)
                settled = _buffers(module)  # a first pass may fill a cache, which has to stay
                self._try_variants(images)
                self.writes_buffers = bool(_changed(module, settled))
                for buffer, original in _changed(module, buffers) if self.writes_buffers else []:
                    buffer.copy_(original)
        if kept is not None:
            if not kept or min(kept) < 0 or max(kept) >= self.classes or len(set(kept)) < len(kept):
                raise AdaptersError(f"kept_outputs must be distinct numbers from 0 to {self.classes - 1}.")
            self._kept, self.classes = torch.tensor(kept, device=self.device), len(kept)

    def __call__(self, images: Tensor, run: Callable[[Tensor], Any] | None = None) -> tuple[Tensor, Tensor | None]:
        """The logits and, if there is a head, the features. `run` stands for the module, such as a compiled copy."""
        with rerouted(self._forwards):
            output = (self.module if run is None else run)(
                images.to(self._dtype).contiguous(memory_format=self._layout)
            )
        (features, raw), self._seen = self._seen, (None, None)
        logits = (raw.flatten(1) if self._squashes else outputs.follow(output, self._route)).to(self.dtype)
        logits = _logarithm(logits) if self._are_probabilities and not self._squashes else logits
        return self._keep(logits), None if features is None else _pooled(features, self._head).to(self.dtype)

    @property
    def has_head(self) -> bool:
        return self._head is not None

    @property
    def feature_count(self) -> int:
        if self._head is None:
            raise AdaptersError(NO_FEATURES)
        return self._feature_count

    @property
    def head_module(self) -> nn.Module:
        if self._head is None or not self._head_is_exact:
            raise AdaptersError(f"This method needs a head whose output is the logits, and none was found. {_NAME_IT}")
        return self._head

    def head(self, features: Tensor) -> Tensor:
        """From N×D features to logits."""
        module = self.head_module
        return self._keep(module(features.to(self._dtype).view(*self._head_input)).flatten(1).to(self.dtype))

    @torch.no_grad()
    def head_weights(self) -> tuple[Tensor, Tensor]:
        """W and b such that the logits are features · Wᵀ + b, however the head stores them."""
        basis = torch.eye(self.feature_count, dtype=self.dtype, device=self.device)
        bias = self.head(0 * basis[:1])[0]
        weight = (self.head(basis) - bias).T
        if not basis.is_meta and not outputs.alike(self.head(basis[:1] - 3)[0], weight @ (basis[0] - 3) + bias):
            raise AdaptersError(f"This method needs a linear head, and {type(self._head).__name__} is not. {_NAME_IT}")
        return weight, bias

    def as_logits(self) -> Callable[..., Tensor]:
        """A forward hook that makes the module itself, and any copy of it, return logits."""
        route, kept, squashed = self._route, self._kept, self._are_probabilities

        def hook(module: nn.Module, inputs: Any, output: Any) -> Tensor:
            logits = outputs.follow(output, route)
            logits = _logarithm(logits) if squashed else logits
            return logits if kept is None else logits.index_select(1, kept)

        return hook

    def _keep(self, logits: Tensor) -> Tensor:
        return logits if self._kept is None else logits.index_select(1, self._kept)

    def _named(self, name: str | None) -> list[nn.Module]:
        """The modules that may be the head. A name may leave out the wrappers' prefixes."""
        modules = {path: m for path, m in self.module.named_modules() if not isinstance(m, torch.jit.ScriptModule)}
        if name is None:
            return list(filter(outputs.may_be_head, modules.values()))
        if not (paths := [path for path in modules if f".{path}".endswith(f".{name}")]):
            raise AdaptersError.unknown("head_name", name, modules)
        return [modules[min(paths, key=len)]]

    def _trace(self, images: Tensor, heads: list[nn.Module]) -> tuple[Any, list[outputs.Call]]:
        calls = []

        def note_layer(layer: nn.Module, features: Tensor) -> None:
            if layer not in self.layers:
                self.layers.append(layer)
            if features[0].numel() == features.shape[1]:
                self.flat.add(layer)
            if not torch.is_grad_enabled():
                self.without_gradient.add(layer)

        def note_call(module: nn.Module, inputs: Any, output: Any) -> None:
            if inputs and isinstance(inputs[0], Tensor) and isinstance(output, Tensor):
                calls.append(outputs.Call(module, inputs[0].detach(), output.detach().clone()))

        try:
            self.module.eval()
            with ExitStack() as hooks, torch.enable_grad(), rerouted(self._forwards):
                hooks.enter_context(before_each(norm_layers(self.module).values(), note_layer))
                for module in heads:
                    hooks.enter_context(module.register_forward_hook(note_call))
                output = self.module(given := images.to(self._dtype, copy=True))
            # As `images -= mean` does.
            self.changes_its_input = not given.is_meta and not torch.equal(given, images.to(self._dtype))
            return output, calls
        except torch.OutOfMemoryError:
            raise
        except _FAULTS as error:
            first = next((layer for layer in self.module.modules() if isinstance(layer, nn.Conv2d)), None)
            cause = first_line(error)
            if first and first.in_channels == 1 < images.shape[1]:
                cause = "It takes grey images: have its forward begin with images.mean(1, keepdim=True)."
            size = "×".join(map(str, images.shape[1:]))
            raise AdaptersError(f"The model does not turn {size} images into logits. {cause}") from error

    def _read(self, output: Any, calls: list[outputs.Call], head_name: str | None, logits_at: int | str | None) -> None:
        self._route = outputs.route_to_logits(output, 2, calls, logits_at)
        logits = outputs.follow(output, self._route)
        self.classes = self.all_classes = logits.shape[1]
        calls = [call for call in calls if len(call.output) == 2 and call.output.shape[1:2] == (self.classes,)]
        exact = [c for c in calls if outputs.alike(c.output, logits) or outputs.is_squashed(logits, c.output)]
        if head_name and not calls:
            raise AdaptersError(f"{head_name} is not the head: it does not run, or gives no {self.classes} outputs.")
        self._squashes = False
        if calls:
            self._head, features, raw = (exact or calls)[-1]
            pooled = _pooled(features, self._head)
            self._feature_count = pooled.shape[1]
            self._head_input = (-1, *features.shape[1:])
            self._head_is_exact = (bool(exact) or logits.is_meta) and pooled.numel() == features.numel()
            self._squashes = bool(exact) and not outputs.alike(raw, logits)
            self._own_forward = self._head.forward
            self._forwards[self._head] = self._watch_head
        self._are_probabilities = outputs.are_probabilities(logits)
        if self._are_probabilities and not self._squashes:
            caution("The model returns probabilities. Their logarithms stand in for its logits.")

    def _watch_head(self, features: Tensor, *more: Any, **named: Any) -> Tensor:
        output = self._own_forward(features, *more, **named)
        self._seen = features, output
        return output

    def _try_variants(self, images: Tensor) -> None:
        def logits_of(batch: Tensor) -> Tensor | None:
            try:
                return self(batch.clone())[0]
            except _FAULTS:
                return None

        self._layout = torch.channels_last  # it is faster, but a model that calls `.view` on a feature map fails in it
        # In that layout, GroupNorm's backward pass ends the process on a CPU in PyTorch 2.7. It works in 2.14.
        crashes = images.is_cpu and torch.__version__ < "2.14" and any(isinstance(m, nn.GroupNorm) for m in self.layers)
        if crashes or (first := logits_of(images)) is None:
            self._layout = torch.contiguous_format
            first = logits_of(images)
        alone, again = logits_of(1 - images[:1]), logits_of(images)
        self.takes_one_image = alone is not None and alone.shape == (1, self.classes)
        self.repeats = first is None or again is None or first.is_meta or first.allclose(again, 1e-4, 1e-5, True)


def made_up_images(shape: Sequence[int], device: torch.device) -> Tensor:
    return torch.rand((2, *shape), generator=torch.Generator().manual_seed(0), device="cpu").to(device)


def _buffers(module: nn.Module) -> dict[str, Tensor]:
    return {n: b.detach().clone() for n, b in module.named_buffers() if not (nn.parameter.is_lazy(b) or b.is_meta)}


def _changed(module: nn.Module, buffers: dict[str, Tensor]) -> list[tuple[Tensor, Tensor]]:
    """Each buffer that differs from its copy, with the copy. One that has another shape by now is a cache."""
    pairs = [(now, buffers[name]) for name, now in module.named_buffers() if name in buffers]
    return [(now, old) for now, old in pairs if now.shape == old.shape and ((now != old) & (old == old)).any()]


def _logarithm(probabilities: Tensor) -> Tensor:
    return probabilities.clamp(min=torch.finfo(probabilities.dtype).tiny).log()


def _pooled(features: Tensor, head: nn.Module | None) -> Tensor:
    """A 1×1 convolution may classify each pixel before the model pools them."""
    per_pixel = isinstance(head, nn.Conv2d) and head.kernel_size == (1, 1)
    return features.mean((2, 3)) if per_pixel else features.flatten(1)
