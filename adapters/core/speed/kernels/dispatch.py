"""Which of PyTorch's operations our kernels take over.

They are exchanged beneath autograd, one operation for one with the same meaning. So the model, its hooks and its graph
are as they were, and nothing needs to be known about them.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from adapters.core.speed.kernels import group_norm, winograd
from adapters.core.speed.kernels.batches import array, reached
from adapters.core.speed.kernels.lanes import LANES
from adapters.core.speed.kernels.pieces import Pieces

FEWEST_PIXELS = 512  # in a batch's feature maps. With fewer, transforming the filters costs more than it saves
MOST_REACHED = 0.8  # of the rows. With more, gathering them costs more than leaving out the rest saves

aten = torch.ops.aten
_ATTENTION_BACKWARD = aten._scaled_dot_product_flash_attention_for_cpu_backward.default


class Kernels(Pieces):
    """Each stand-in takes its operation's arguments, and gives None where it does not apply."""

    def __init__(self, usual: int) -> None:
        super().__init__(usual)
        self._stand_ins: dict[Any, Callable[..., Any]] = {
            aten.convolution.default: _convolution,
            aten.convolution_backward.default: _convolution_backward,
            aten.native_group_norm.default: _group_norm,
            aten.native_group_norm_backward.default: _group_norm_backward,
            aten.threshold_backward.default: _relu_backward,
            aten.mm.default: _product,
            _ATTENTION_BACKWARD: _attention_backward,
        }

    def __torch_dispatch__(self, operation: Any, subclasses: Any, arguments: Any = (), named: Any = None) -> Any:
        stand_in, named = self._stand_ins.get(operation), named or {}
        result = stand_in(*arguments, **named) if stand_in and not subclasses else None
        return super().__torch_dispatch__(operation, subclasses, arguments, named) if result is None else result


def _convolution(features: Tensor, weight: Tensor, bias: Tensor | None, *form: Any) -> Tensor | None:
    if _suits_winograd(features, weight, form) and (bias is None or _is_plain(bias, len(weight))):
        return winograd.convolve(features, weight, bias)
    return None


def _convolution_backward(gradient: Tensor, features: Tensor, weight: Tensor, *rest: Any) -> Any:
    form, wanted = rest[1:-1], rest[-1]
    if _suits_winograd(features, weight, form) and _is_plain(gradient, len(features), len(weight), *features.shape[2:]):
        return (
            winograd.input_gradient(gradient, weight) if wanted[0] else None,
            winograd.weight_gradient(gradient, features) if wanted[1] else None,
            gradient.sum((0, 2, 3)) if wanted[2] else None,
        )
    return None


def _group_norm(features: Tensor, weight: Any, bias: Any, *rest: Any) -> Any:
    groups, eps = rest[-2:]
    if _is_map(features) and _is_plain(weight, features.shape[1]) and _is_plain(bias, features.shape[1]):
        return group_norm.normalise(features, weight, bias, groups, eps)
    return None


def _group_norm_backward(gradient: Tensor, features: Tensor, mean: Any, inverse: Any, weight: Any, *rest: Any) -> Any:
    if _is_map(features) and _is_plain(gradient, *features.shape) and _is_plain(weight, features.shape[1]):
        gradients = group_norm.gradients(gradient, features, mean, inverse, weight)
        return tuple(each if wanted else None for each, wanted in zip(gradients, rest[-1], strict=True))
    return None


def _relu_backward(gradient: Tensor, output: Tensor, threshold: float) -> Tensor | None:
    """Slices and means hand their gradients back in the other layout, and PyTorch is slow to mix the two."""
    if _is_map(output) and gradient.shape == output.shape and gradient.is_contiguous():
        return aten.threshold_backward(gradient.contiguous(memory_format=torch.channels_last), output, threshold)
    return None


def _product(left: Tensor, right: Tensor) -> Tensor | None:
    """In a linear layer's backward pass, the rows of the images that a filter has dropped are zeros."""
    if not (_is_plain(left) and _is_plain(right) and left.is_contiguous()) or (rows := _few_reached(left)) is None:
        return None
    return _among_zeros(left.index_select(0, rows).mm(right), rows, len(left))


def _attention_backward(gradient: Tensor, *rest: Any, **named: Any) -> Any:
    if named.get("attn_mask") is not None or not _is_plain(gradient):
        return None
    if (rows := _few_reached(gradient.transpose(1, 2))) is None:
        return None
    chosen = (each[rows] if isinstance(each, Tensor) else each for each in (gradient, *rest))
    return tuple(_among_zeros(each, rows, len(gradient)) for each in _ATTENTION_BACKWARD(*chosen, **named))


def _few_reached(gradient: Tensor) -> Tensor | None:
    rows = reached(array(gradient))
    return torch.from_numpy(rows) if 0 < len(rows) <= MOST_REACHED * len(gradient) else None


def _among_zeros(values: Tensor, rows: Tensor, count: int) -> Tensor:
    return values.new_zeros(count, *values.shape[1:]).index_copy_(0, rows, values)


def _suits_winograd(features: Tensor, weight: Tensor, form: tuple[Any, ...]) -> bool:
    stride, padding, dilation, transposed, _, groups = form
    if {*stride, *padding, *dilation, groups} != {1} or transposed or not _is_map(features):
        return False
    count, channels, height, width = features.shape
    tiled = math.prod(math.ceil(side / winograd.TILE) * winograd.TILE for side in (height, width))
    pays = count * height * width >= FEWEST_PIXELS and 2 * height * width > tiled
    return pays and _is_plain(weight, len(weight), channels, 3, 3) and len(weight) % LANES == 0


def _is_map(features: Tensor) -> bool:
    """Whether it is a batch in the channels-last layout, whose channels fill whole lanes."""
    if not _is_plain(features) or features.ndim != 4 or features.shape[1] % LANES:
        return False
    return features.is_contiguous(memory_format=torch.channels_last) and not features.is_contiguous()


def _is_plain(tensor: Tensor | None, *shape: int) -> bool:
    """Whether it holds ordinary floats, in the shape if one is given. The kernels check no index."""
    if tensor is None or tensor.layout != torch.strided or tensor.is_nested or (shape and tensor.shape != shape):
        return False
    return tensor.is_cpu and tensor.dtype == torch.float32 and tensor.numel() > 0
