"""Predicting with fixed statistics: a BatchNorm is then a scale and a shift, which the convolution before it can do.

PyTorch does the arithmetic. Its way to find the pairs needs a model that torch.fx can trace, and reads stored
statistics where ours come from rules, so they are found here by running the model.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from adapters.core.network import Network
from adapters.core.statistics import Layer, Noting, Statistics, ruled
from adapters.models.wrappers import rerouted

PROBE = 4  # images
ROUNDING = 1e-4  # of a logit's size. Sums in another order differ by a hundredth of that
USUAL_LOGIT = 10

_CONVOLUTION = ("in_channels", "out_channels", "kernel_size", "stride", "padding", "dilation", "groups", "padding_mode")

Folds = dict[Layer, tuple[nn.Module, Callable[[Tensor], Tensor]]]  # a layer's convolution, and its new `forward`


@torch.no_grad()
def is_independent(network: Network, images: Tensor) -> bool:
    """Whether an image's outputs are the same in any batch. The model is asked too, as it may mix images itself."""
    if network.batch_statistics or network.draws or len(images) < 2:
        return False
    own, others = images[:PROBE].chunk(2)
    among, among_changed, alone = (
        network(torch.cat([own, rest]), update=False)[: len(own)] for rest in (others, 1 - others, others[:0])
    )
    return torch.equal(among, among_changed) and _agree(alone, among)


@contextmanager
def folded(network: Network, images: Tensor) -> Iterator[int]:
    """For predicting with an independent network whose state stays as it is. Yields how many layers are folded.

    A model may use a convolution's output elsewhere too. So nothing is folded unless `images` keep their logits to the
    last bit when only the BatchNorms get those outputs, and up to rounding when the layers are folded.
    """
    with torch.no_grad():
        plain, folds = network(images[:PROBE], update=False), _find(network, images[:PROBE])
        with _withheld(folds):
            is_sound = torch.equal(network(images[:PROBE], update=False), plain)
        with _applied(folds):
            is_sound = is_sound and _agree(network(images[:PROBE], update=False), plain)
    with _applied(folds if is_sound else {}):
        yield len(folds) if is_sound else 0


def _find(network: Network, images: Tensor) -> Folds:
    folds: Folds = {}
    runs: Counter[nn.Module] = Counter()
    latest: list[Any] = [None, None]  # the convolution that ran last, and its output

    def note(convolution: nn.Module, _: Any, output: Tensor) -> None:
        runs[convolution] += 1
        latest[:] = convolution, output

    class Finding(Noting):
        def normalise(self, features: Tensor, layer: Layer, weight: Tensor | None, bias: Tensor | None) -> Tensor:
            output, (mean, variance) = super().normalise(features, layer, weight, bias), self.noted[-1]
            runs[layer.module] += 1
            if features is latest[1] and not getattr(features, "_version", 1) and mean.ndim == 1:
                folds[layer] = latest[0], _merged(latest[0], mean, variance, layer.eps, weight, bias)
            return output

    with ExitStack() as stack:
        for module in network.model.modules():
            is_plain = not getattr(module, "_forward_hooks", True) and "forward" not in vars(module)
            if type(module) is nn.Conv2d and is_plain:
                stack.enter_context(module.register_forward_hook(note))
        stack.enter_context(ruled({layer: Finding(layer.rule) for layer in network.layers}))
        network(images, update=False)
    return {layer: fold for layer, fold in folds.items() if runs[layer.module] == runs[fold[0]] == 1}


def _merged(convolution: Any, *norm: Any) -> Callable[[Tensor], Tensor]:
    sizes = {name: getattr(convolution, name) for name in _CONVOLUTION}
    merged = nn.Conv2d(**sizes, device="meta")
    merged.weight, merged.bias = nn.utils.fuse_conv_bn_weights(convolution.weight, convolution.bias, *norm)
    return merged.forward


@contextmanager
def _withheld(folds: Folds) -> Iterator[None]:
    """Each convolution hands its output straight to its BatchNorm, and NaN to the model."""
    outputs: dict[nn.Module, Tensor] = {}

    def forward(convolution: Any, features: Tensor) -> Tensor:
        outputs[convolution] = nn.Conv2d.forward(convolution, features)
        return torch.full_like(outputs[convolution], torch.nan)

    class Handed(Statistics):
        def __init__(self, rule: Statistics) -> None:
            self.rule = rule

        def normalise(self, features: Tensor, layer: Layer, weight: Tensor | None, bias: Tensor | None) -> Tensor:
            return self.rule.normalise(outputs.pop(folds[layer][0], features), layer, weight, bias)

    forwards = {convolution: partial(forward, convolution) for convolution, _ in folds.values()}
    with rerouted(forwards), ruled({layer: Handed(layer.rule) for layer in folds}):
        yield


class _Done(Statistics):
    def normalise(self, features: Tensor, layer: Layer, weight: Tensor | None, bias: Tensor | None) -> Tensor:
        return features


@contextmanager
def _applied(folds: Folds) -> Iterator[None]:
    with rerouted(dict(folds.values())), ruled(dict.fromkeys(folds, _Done())):
        yield


def _agree(first: Tensor, second: Tensor) -> bool:
    """Each logit is held to its own distance from the top, so that a huge one, such as a mask, excuses no other."""
    top = second.amax(1, keepdim=True)
    allowed = ROUNDING * (top - second + top.abs().max().clamp(max=USUAL_LOGIT))
    return bool(((first == second) | ((first - second).abs() <= allowed)).all())
