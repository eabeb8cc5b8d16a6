"""Keeping less for the backward pass, with the same gradients to the last bit.

Autograd keeps the input of a frozen convolution or a pooling layer only for its shape, and a ReLU's output only for its
sign. This finds them in the graph as it grows, so it needs no knowledge of the model, and leaves other nodes alone.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Recipe = Callable[[], Tensor]  # makes a tensor that serves the backward pass as well as the one that was saved

NARROWEST = 64  # with fewer channels a layer has so little arithmetic that packing its signs would add a tenth to it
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
        case "ConvolutionBackward0" if node.next_functions[1][0] is None:  # its weight is frozen
            _replace(node, "input", _shape)
        case "MaxPool2DWithIndicesBackward0" | "AvgPool2DBackward0" | "AdaptiveAvgPool2DBackward0":
            _replace(node, "self", _shape)


def _replace(
    node: Any, name: str, pack: Callable[[Tensor], Recipe], pays: Callable[..., bool] = lambda _: True
) -> None:
    saved: Any = getattr(node, f"_raw_saved_{name}", None)
    # Activation checkpointing has hooks of its own there. A PyTorch that cannot tell us keeps everything.
    if getattr(saved, "unpack_hook", True) is not None:
        return
    tensor = getattr(node, f"_saved_{name}", None)  # asking raises if it was overwritten since, which a hook would hide
    if tensor is not None and pays(tensor):
        saved.register_hooks(pack, lambda recipe: recipe())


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
