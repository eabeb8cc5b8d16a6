"""Running a model for a method: the statistics that its BatchNorms use, precision and compilation."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from itertools import cycle
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from adapters.core import process
from adapters.core.options import Options
from adapters.core.process import borrowed
from adapters.core.snapshot import Snapshot
from adapters.core.speed import kernels
from adapters.core.speed.compiled import Compiled
from adapters.core.speed.kernels import pieces
from adapters.core.speed.slimming import NARROWEST, Slimmer
from adapters.core.state import State
from adapters.core.statistics import Batch, Layer, Moments, Noting, Statistics, Stored, ruled, use_batch_statistics
from adapters.errors import AdaptersError
from adapters.models.classifier import NO_FEATURES, Classifier
from adapters.models.layers import BatchNorm, batch_norms, before_each, is_transformer
from adapters.models.wrappers import rerouted

_STOCK_FORWARDS = (BatchNorm.forward, nn.SyncBatchNorm.forward)


class Network:
    """Calling it maps images to float32 logits. `shape` is that of a usual batch."""

    def __init__(self, model: nn.Module, options: Options, shape: tuple[int, ...], batch_statistics: bool) -> None:
        self.model, self.batch_norms = model, batch_norms(model)
        self._bf16, self._shape, self._seed = options.precision == "bf16", shape, options.seed
        with process.TURN:
            before = process.Draws()
            self.classifier = Classifier(model, shape[1:], options.head_name, options.logits_at, options.kept_outputs)
            self.draws = before.have_moved()  # whether the model draws random numbers even in eval mode
            if self.draws:
                before.rewind()
        self.has_own_state = self.classifier.writes_buffers or not (self.classifier.repeats or self.draws)
        self.classes, self.device = self.classifier.classes, self.classifier.device
        self.passes: Counter[str] = Counter(forward=0, backward=0)
        self.stepping = False  # whether a pass updates the statistics, unless it says otherwise

        running = self.classifier.layers
        depths = {module: at / max(1, len(running) - 1) for at, module in enumerate(running)}
        self.layers = [Layer(norm, depths.get(norm, 0), norm in self.classifier.flat) for norm in self.batch_norms]
        self._forwards: dict[nn.Module, Any] = {layer.module: partial(self._forward, layer) for layer in self.layers}
        self._doubled = self._replaying = False
        self._learnt_sizes: set[int] = set()  # of the passes that a backward pass may go through
        self.batch_statistics = batch_statistics
        self._compiled = Compiled(model, self.device, options.cuda_graph) if options.compile else None
        self._convolutions = [module for module in model.modules() if isinstance(module, nn.Conv2d)]
        # A narrow network keeps its activations whole in any case.
        pays = self.device.type == "cpu" and any(layer.out_channels > NARROWEST for layer in self._convolutions)
        self._slims = (pays if options.save_memory is None else options.save_memory) and not is_transformer(model)
        is_eager_fp32 = not (options.compile or self._bf16)
        self._has_kernels = options.shortcuts and is_eager_fp32 and kernels.are_available(self.device)
        self._recalled: tuple[Tensor, Tensor | None] | None = None
        self._input: Any = None
        if options.input_mean and options.input_std:
            self._input = [
                torch.tensor(v, device=self.device).view(-1, 1, 1) for v in (options.input_mean, options.input_std)
            ]

    def join(self, store: State, name: str) -> None:
        """Keep the rules' state in the store."""
        for at, layer in enumerate(self.layers):
            layer.join(store, f"{name}.{at}")

    def normalise_with(self, rule: Statistics, where: Callable[[Layer], bool] = lambda _: True) -> None:
        """Give BatchNorm layers a rule. Do it in `start`, and before adding a teacher, which takes the same rules."""
        for layer in filter(where, self.layers):
            layer.use(rule)

    @property
    def batch_statistics(self) -> bool:
        """Whether a prediction depends on the rest of its batch."""
        return any(layer.rule.mixes_images for layer in self.layers)

    @batch_statistics.setter
    def batch_statistics(self, enabled: bool) -> None:
        self.normalise_with(Batch() if enabled else Stored())
        self._switch()

    @property
    def smallest_batch(self) -> int:
        """The fewest images that give every layer statistics of their own."""
        return 1 + any(layer.flat and layer.rule.mixes_images for layer in self.layers)

    def __call__(self, images: Tensor, update: bool | None = None, labels: Tensor | None = None) -> Tensor:
        """`update` says whether the statistics may change: by default in `adapt`, and not in `infer`."""
        return self._run(images, update, labels)[0]

    def with_features(self, images: Tensor, update: bool | None = None) -> tuple[Tensor, Tensor]:
        """The logits, and the N×D features that enter the head."""
        logits, features = self._run(images, update, None)
        if features is None:
            raise AdaptersError(NO_FEATURES)
        return logits, features

    def pixels(self, images: Tensor) -> Tensor:
        """Undo the caller's normalisation, which each pass applies again."""
        return images if self._input is None else torch.addcmul(self._input[0], images, self._input[1])

    def own_state(self) -> Snapshot:
        """What a model that changes as it runs, even in eval mode, holds now."""
        return Snapshot(self.model if self.has_own_state else None, (nn.Parameter,))

    def eager(self) -> AbstractContextManager[None]:
        """For passes with temporary hooks, which compiled code would not see."""
        return borrowed(self, "_compiled", None)

    def recalling(self, logits: Tensor, features: Tensor | None = None) -> AbstractContextManager[None]:
        """Within the block a pass gives these, which the caller has kept from an earlier pass on the same images."""
        return borrowed(self, "_recalled", (logits, features))

    @contextmanager
    def backward(self) -> Iterator[None]:
        """For a backward pass, in which activation checkpointing runs layers again."""
        self.passes["backward"] += 1
        tuning, cpu_kernels = self._tuning(self._learnt_sizes), self._kernels(self._shape, self._learnt_sizes)
        with borrowed(self, "_replaying", True), rerouted(self._forwards), tuning, cpu_kernels:
            yield

    def _run(self, images: Tensor, update: bool | None, labels: Tensor | None) -> tuple[Tensor, Tensor | None]:
        self.passes["forward"] += 1
        if self._recalled:
            return self._recalled
        self._switch()
        for layer in self.layers:
            layer.updating, layer.labels = self.stepping if update is None else update, labels
        count = len(images)
        # Sub-batches come in every size, and each size would be compiled anew.
        compiled = self._compiled if images.shape == self._shape else None
        self._doubled = count == 1 and not self.classifier.takes_one_image
        images = torch.cat([images, images]) if self._doubled else images
        if self._input is not None:
            images = (images - self._input[0]) / self._input[1]
        elif self.classifier.changes_its_input:
            images = images.clone()
        slimming, cpu_kernels = self._slimming(compiled), self._kernels(images.shape, {count})
        with self._conditions(count, compiled), rerouted(self._forwards), slimming, cpu_kernels:
            logits, features = self.classifier(images, compiled)
        if compiled is not None:  # a CUDA graph writes its next output over this one
            logits, features = logits.clone(), None if features is None else features.clone()
        return logits[:count], None if features is None else features[:count]

    @contextmanager
    def _conditions(self, count: int, compiled: Compiled | None) -> Iterator[None]:
        if torch.is_grad_enabled():
            self._learnt_sizes.add(count)
        kind = "cpu" if self.device.type == "meta" else self.device.type
        # Cached casts would last as long as any block of the caller's, and miss each update of the weights.
        autocast = torch.autocast(kind, torch.bfloat16, self._bf16, cache_enabled=False)
        with process.TURN, autocast, self._tuning({count}), ExitStack() as more:
            if self.draws:
                more.enter_context(process.seeded(self._seed, anew=False))
            if self.has_own_state and not self.stepping:
                more.callback(self.own_state().restore)
            if compiled is None:  # code that the user compiled holds the layers as they were, and would miss the rules
                more.enter_context(torch.compiler.set_stance("force_eager"))
            yield

    def _tuning(self, counts: set[int]) -> AbstractContextManager[None]:
        """A pass on selected samples has another size in each step, so only the usual size is worth tuning for."""
        return process.untuned() if counts - {self._shape[0]} and self.device.type == "cuda" else nullcontext()

    def _kernels(self, shape: tuple[int, ...], counts: set[int]) -> AbstractContextManager[Any]:
        usual = self._shape[0] or shape[0]  # a network that is made for one pass has no usual size
        if self._has_kernels and kernels.pay_for(shape):
            return kernels.in_use(usual)
        return pieces.for_sizes(counts, usual, self.device)

    def _slimming(self, compiled: Compiled | None) -> AbstractContextManager[Any]:
        """A convolution that learns needs its input whole, and a compiler makes its own choice of what to keep."""
        if not self._slims or compiled or not torch.is_grad_enabled():
            return nullcontext()
        learning = any(layer.weight.requires_grad for layer in self._convolutions)
        return nullcontext() if learning else before_each(self.classifier.layers, Slimmer())

    def _switch(self) -> None:
        """On every pass, so that a caller's model.train() or model.eval() cannot change the method."""
        if self.model.training:
            self.model.eval()
        use_batch_statistics(self.batch_norms, self.batch_statistics)

    def _forward(self, layer: Layer, features: Tensor) -> Tensor:
        module = layer.module
        if type(module).forward in _STOCK_FORWARDS:
            return self._normalise(layer, features, module.weight, module.bias)
        with _Intercept(partial(self._normalise, layer)) as intercept:  # a subclass may do more, such as activate
            output = type(module).forward(module, features)
        if not intercept.calls and not isinstance(layer.rule, Stored):
            raise AdaptersError(
                f"{type(module).__name__} is a frozen or home-made BatchNorm that never calls F.batch_norm, so its "
                "statistics cannot be adapted. Use nn.BatchNorm2d there."
            )
        return output

    def _normalise(self, layer: Layer, features: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
        if self._replaying and layer.has_state:
            raise AdaptersError(
                "Activation checkpointing runs layers twice, and this method's statistics change as they run. "
                "Turn checkpointing off."
            )
        if not self._doubled:
            return layer.rule.normalise(features, layer, weight, bias)
        half = layer.rule.normalise(features[: len(features) // 2], layer, weight, bias)
        return torch.cat([half, half])


@contextmanager
def statistics_held(networks: Iterable[Network], predict: Callable[[], object]) -> Iterator[None]:
    """Within the block no image affects another: layers that read their batch keep what they get from `predict` now."""
    mixing = [network for network in networks if network.batch_statistics]
    noting = {layer: Noting(layer.rule) for each in mixing for layer in each.layers if layer.rule.mixes_images}
    with ExitStack() as stack:
        for network in mixing:
            stack.enter_context(network.eager())
        if noting:
            with ruled(noting):
                predict()
        with ruled({layer: _Held(rule.noted) for layer, rule in noting.items() if rule.noted}):
            yield


class _Held(Statistics):
    """Gives the same statistics in each pass, for each time that its layer runs."""

    def __init__(self, noted: list[Moments]) -> None:
        self._turns = cycle(noted)

    def __call__(self, features: Tensor, layer: Any) -> Moments:
        return next(self._turns)


class _Intercept(TorchFunctionMode):
    def __init__(self, normalise: Callable[[Tensor, Tensor | None, Tensor | None], Tensor]) -> None:
        super().__init__()
        self.normalise, self.calls = normalise, 0

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), named: Any = None) -> Any:
        if function is not F.batch_norm:
            return function(*arguments, **named or {})
        self.calls += 1
        given = dict(zip(("input", "running_mean", "running_var", "weight", "bias"), arguments, strict=False)) | (
            named or {}
        )
        return self.normalise(given["input"], given.get("weight"), given.get("bias"))
