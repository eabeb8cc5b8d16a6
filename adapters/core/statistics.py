"""How a BatchNorm layer gets its mean and variance. Further rules are in `adapters.parts`."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from adapters.core.process import borrowed
from adapters.core.state import Keeper
from adapters.errors import AdaptersError
from adapters.models.layers import BatchNorm

Moments = tuple[Tensor, Tensor]  # a mean and a variance: C values each, or N×C if each image has its own


class Layer(Keeper):
    """One BatchNorm, as a rule sees it. What the rule keeps for it are further attributes."""

    rule: "Statistics"
    updating = False  # whether this pass may change the state
    labels: Tensor | None = None  # of this pass's images, if the method gave any
    mean: Tensor  # the usual names for a rule's state
    variance: Tensor

    def __init__(self, module: BatchNorm, depth: float, flat: bool) -> None:
        self.module, self.eps = module, module.eps
        self.depth = depth  # from 0 for the first normalisation layer to run, to 1 for the last
        self.flat = flat  # whether an image gives it one value a channel, as after pooling
        self.has_state = False

    @property
    def stored(self) -> Moments:
        """The source model's statistics, which are never changed."""
        if self.module.running_mean is None or self.module.running_var is None:
            raise AdaptersError(
                "This needs stored BatchNorm statistics, and the model has none to go with its weights."
            )
        return self.module.running_mean, self.module.running_var

    def use(self, rule: "Statistics") -> None:
        self.rule, state = rule, rule.initial(self)
        self.has_state = bool(state)
        if hasattr(self, "_store"):
            self._store.forget(f"{self._name}.")
            self.keep(**state)


class Statistics:
    """A rule, from a layer's input and state to a mean and a variance.

    To change the state, assign to the layer's attributes, and only while `layer.updating`.
    """

    mixes_images: ClassVar[bool] = False  # whether a prediction depends on the rest of its batch
    fewest_images: ClassVar[int] = 1  # a smaller batch draws a warning

    def initial(self, layer: Layer) -> dict[str, Tensor]:
        return {}

    def __call__(self, features: Tensor, layer: Any) -> Moments:
        raise NotImplementedError

    def normalise(self, features: Tensor, layer: Layer, weight: Tensor | None, bias: Tensor | None) -> Tensor:
        """Override it only for a faster way, or for another gradient."""
        mean, variance = self(features, layer)
        if mean.ndim == 1 and not (mean.requires_grad or variance.requires_grad):
            return F.batch_norm(features, mean, variance, weight, bias, eps=layer.eps)
        scale = (variance + layer.eps).rsqrt() * (1 if weight is None else weight)
        if mean.ndim == 2:
            shift = (0 if bias is None else bias) - mean * scale
            return torch.addcmul(_spread(shift, features), features, _spread(scale, features)).to(features.dtype)
        # The fused kernel has no gradient for its statistics, so they act through its weight and bias.
        fixed_mean, fixed_variance = mean.detach(), variance.detach()
        shift = (0 if bias is None else bias) + (fixed_mean - mean) * scale
        scale = scale * (fixed_variance + layer.eps).sqrt()
        return F.batch_norm(features, fixed_mean, fixed_variance, scale, shift, eps=layer.eps)


class Batch(Statistics):
    """The batch's own statistics. One value has no variance, so the stored ones stand in for it."""

    mixes_images, fewest_images = True, 8

    def __call__(self, features: Tensor, layer: Any) -> Moments:
        return layer.stored if is_single(features) else moments(features)

    def normalise(self, features: Tensor, layer: Layer, weight: Tensor | None, bias: Tensor | None) -> Tensor:
        if is_single(features):
            return super().normalise(features, layer, weight, bias)
        return F.batch_norm(features, None, None, weight, bias, training=True, eps=layer.eps)


class Stored(Statistics):
    """The source model's statistics. A layer that has none takes the batch's, as it does in eval mode."""

    def __call__(self, features: Tensor, layer: Any) -> Moments:
        return moments(features) if layer.module.running_mean is None else layer.stored


class Tracked(Statistics):
    """Train mode, then eval mode: an update takes the batch's statistics, and a prediction their running average."""

    def __init__(self, momentum: float = 0.1) -> None:
        self.momentum = momentum

    def initial(self, layer: Layer) -> dict[str, Tensor]:
        return dict(zip(("mean", "variance"), layer.stored, strict=True))

    def __call__(self, features: Tensor, layer: Any) -> Moments:
        if not layer.updating or is_single(features):
            return layer.mean, layer.variance
        mean, variance = moments(features)
        layer.mean = layer.mean.lerp(mean.detach(), self.momentum)
        layer.variance = layer.variance.lerp(variance.detach() * bessel(features), self.momentum)
        return mean, variance


class Renormalised(Statistics):
    """Batch renormalisation (Ioffe 2017): the values of `target`, with the gradient of batch statistics."""

    mixes_images = True

    def target(self, mean: Tensor, variance: Tensor, layer: Any) -> Moments:
        """The statistics to use, given the batch's."""
        raise NotImplementedError

    def __call__(self, features: Tensor, layer: Any) -> Moments:
        return self.target(*moments(features.detach()), layer)

    def normalise(self, features: Tensor, layer: Layer, weight: Tensor | None, bias: Tensor | None) -> Tensor:
        if not features.requires_grad or is_single(features):
            return super().normalise(features, layer, weight, bias)
        mean, variance = moments(features.detach())
        target_mean, target_variance = self.target(mean, variance, layer)
        scale = (target_variance + layer.eps).rsqrt() * (1 if weight is None else weight)
        shift = (0 if bias is None else bias) + scale * (mean - target_mean)
        return F.batch_norm(features, None, None, scale * (variance + layer.eps).sqrt(), shift, True, eps=layer.eps)


class Noting(Statistics):
    """Another rule, with a note of what it gave each time that its layer ran."""

    def __init__(self, rule: Statistics) -> None:
        self.rule = rule
        self.noted: list[Moments] = []

    def __call__(self, features: Tensor, layer: Any) -> Moments:
        self.noted.append(self.rule(features, layer))
        return self.noted[-1]


def moments(features: Tensor) -> Moments:
    """Each channel's mean and biased variance."""
    features = features.to(torch.promote_types(features.dtype, torch.float32))
    if features.is_cpu and not torch.compiler.is_compiling() and hasattr(torch, "batch_norm_update_stats"):
        return _CpuMoments.apply(features)
    variance, mean = torch.var_mean(features, [0, *range(2, features.ndim)], correction=0)
    return mean, variance


def image_moments(features: Tensor) -> Moments:
    """Each image's own mean and biased variance, N×C."""
    features = features.to(torch.promote_types(features.dtype, torch.float32))
    if features.ndim == 2:
        return features, torch.zeros_like(features)
    pixels = list(range(2, features.ndim))
    if not features.is_cpu:  # it is slow on a CPU, but keeps no second copy of the features for the backward pass
        variance, mean = torch.var_mean(features, pixels, correction=0)
        return mean, variance
    mean = features.mean(pixels, keepdim=True)
    return mean.flatten(1), (features - mean).square().mean(pixels)


def bessel(features: Tensor) -> float:
    """The factor that makes the variance of `moments` unbiased."""
    count = features.numel() // features.shape[1]
    return count / max(1, count - 1)


def is_single(features: Tensor) -> bool:
    return features.numel() == features.shape[1]


@contextmanager
def ruled(rules: Mapping[Layer, Statistics]) -> Iterator[None]:
    """Within the block these layers have other rules, and the state that they had."""
    with ExitStack() as stack:
        for layer, rule in rules.items():
            stack.enter_context(borrowed(layer, "rule", rule))
        yield


def use_batch_statistics(layers: Iterable[BatchNorm], enabled: bool) -> None:
    """Set the layers' own switches, for code that calls the model itself. The stored statistics are left alone."""
    for layer in layers:
        layer.training, layer.track_running_stats = enabled, not enabled


def _spread(values: Tensor, features: Tensor) -> Tensor:
    return values.view(*values.shape, *[1] * (features.ndim - 2))


class _CpuMoments(torch.autograd.Function):
    """BatchNorm's own kernel is ten times as fast as `var_mean` on a CPU, but is undocumented and has no gradient."""

    @staticmethod
    def forward(context: Any, features: Tensor) -> Moments:
        mean, variance = torch.batch_norm_update_stats(features, None, None, 0.0)
        context.save_for_backward(features, mean)
        return mean, variance

    @staticmethod
    def backward(context: Any, of_mean: Tensor, of_variance: Tensor) -> Tensor:
        features, mean = context.saved_tensors
        count = features.numel() // features.shape[1]
        slope = 2 * of_variance / count
        return (features * _spread(slope, features)).add_(_spread(of_mean / count - slope * mean, features))
