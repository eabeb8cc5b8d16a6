"""Keeping less for the backward pass, with the same gradients to the last bit.

Autograd keeps the input of a frozen convolution or a pooling layer only for its shape, and a ReLU's output only for its
sign. A normalisation's input can be computed again where a cheap convolution has made it from a much smaller one. This
finds them in the graph as it grows, so it needs no knowledge of the model, and leaves other nodes alone.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Recipe = Callable[[], Tensor]  # makes a tensor that serves the backward pass as well as the one that was saved

NARROWEST = 64  # with fewer channels a layer has so little arithmetic that packing its signs would add a tenth to it
_FORM = ("stride", "padding", "dilation", "transposed", "output_padding", "groups")
_LOWEST_BITS = 0x0101010101010101  # of a word's eight bytes


class Slimmer:
    """A hook for the layers of one pass. Each call slims the nodes that have been added since the last."""

    def __init__(self) -> None:
        self._seen: set[Any] = {None}

    def __call__(self, _: nn.Module, features: Tensor) -> None:
        waiting = [features.grad_fn]
        while waiting:
            if (node := waiting.pop()) is not None and node not in self._seen:
                self._seen.add(node)
                _slim(node)
                waiting.extend(parent for parent, _ in node.next_functions)


def _slim(node: Any) -> None:
    match node.name():
        case "ReluBackward0":
            _replace(node, "result", _signs, lambda output: output.ndim == 4 and output.shape[1] >= NARROWEST)
        case "ConvolutionBackward0" if _is_frozen(node) and not _widens_cheaply(node):
            _replace(node, "input", _shape)
        case "NativeBatchNormBackward0" | "CudnnBatchNormBackward0" | "NativeGroupNormBackward0":
            if _widens_cheaply(source := node.next_functions[0][0]):
                _replace(node, "input", lambda _: partial(_output, source), lambda features: features._version == 0)
        case "MaxPool2DWithIndicesBackward0" | "AvgPool2DBackward0" | "AdaptiveAvgPool2DBackward0":
            _replace(node, "self", _shape)


def _is_frozen(convolution: Any) -> bool:
    return convolution.next_functions[1][0] is None


def _widens_cheaply(node: Any) -> bool:
    """Whether it is a frozen 1×1 convolution without bias, from a few channels to at least four times as many."""
    if node is None or node.name() != "ConvolutionBackward0" or not _is_frozen(node) or not _is_plain(node, "weight"):
        return False
    outputs, *filters = node._saved_weight.shape
    form = {*filters[1:], *node._saved_stride, node._saved_groups}
    is_bare = not (node._saved_transposed or any(node._saved_bias_sym_sizes_opt or ()))
    return is_bare and form == {1} and filters[0] <= NARROWEST and outputs >= 4 * filters[0]


def _output(convolution: Any) -> Tensor:
    features, weight = convolution._saved_input, convolution._saved_weight
    form = (getattr(convolution, f"_saved_{name}") for name in _FORM)
    with torch.no_grad(), torch.autocast(features.device.type, enabled=False):
        return torch.convolution(features, weight, None, *form)


def _is_plain(node: Any, name: str) -> bool:
    """Activation checkpointing has hooks of its own there. A PyTorch that cannot tell us keeps everything."""
    return getattr(getattr(node, f"_raw_saved_{name}", None), "unpack_hook", True) is None


def _replace(
    node: Any, name: str, pack: Callable[[Tensor], Recipe], pays: Callable[..., bool] = lambda _: True
) -> None:
    if not _is_plain(node, name):
        return
    tensor = getattr(node, f"_saved_{name}", None)  # asking raises if it was overwritten since, which a hook would hide
    if tensor is not None and pays(tensor):
        getattr(node, f"_raw_saved_{name}").register_hooks(pack, lambda recipe: recipe())


def _shape(tensor: Tensor) -> Recipe:
    return partial(torch.empty_strided, tensor.shape, tensor.stride(), dtype=tensor.dtype, device=tensor.device)


def _signs(output: Tensor) -> Recipe:
    """One bit for each value. A word holds eight bytes of the mask, so eight words shift into one."""
    mask, dtype = output.bool(), output.dtype  # a new tensor has no gaps, whatever the order of its axes
    shape, strides, count = mask.shape, mask.stride(), mask.numel()
    flat = mask.as_strided((count,), (1,))
    words = (F.pad(flat, (0, -count % 64)) if count % 64 else flat).view(torch.int64).view(8, -1)
    shifts = torch.arange(8, device=mask.device)[:, None]
    packed = words.bitwise_left_shift_(shifts).sum(0)
    return lambda: (packed >> shifts).bitwise_and_(_LOWEST_BITS).view(torch.uint8).to(dtype).as_strided(shape, strides)
