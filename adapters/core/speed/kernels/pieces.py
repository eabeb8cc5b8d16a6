"""oneDNN's operations on a batch of any size, in pieces whose sizes are powers of two.

oneDNN keeps a kernel for each size that it has seen, in small blocks all over the heap. Those keep freed tensors from
merging, so the heap would grow for hundreds of steps wherever a filter, a bank or the caller varies the batch size.
PyTorch can limit that cache only for a whole process, and only before its first convolution.
"""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten


def for_sizes(counts: Iterable[int], usual: int, device: torch.device) -> AbstractContextManager[Any]:
    """A block for work on batches of so many images, where most have `usual`."""
    is_needed = device.type == "cpu" and any(_is_odd(count, usual) for count in counts)
    return Pieces(usual) if is_needed else nullcontext()


class Pieces(TorchDispatchMode):
    """It works beneath autograd, so the model, its hooks and its statistics still see whole batches."""

    supports_higher_order_operators = True

    def __init__(self, usual: int) -> None:
        super().__init__()
        self._usual = usual

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Nothing is compiled within the block, and telling the compiler so for each operation adds 5% to a step."""
        return False

    def __torch_dispatch__(self, operation: Any, subclasses: Any, arguments: Any = (), named: Any = None) -> Any:
        in_pieces = _IN_PIECES.get(operation)
        if in_pieces and not subclasses and _suits_onednn(arguments[0]) and _is_odd(len(arguments[0]), self._usual):
            return in_pieces(*arguments, **named or {})
        return operation(*arguments, **named or {})


def _convolution(features: Tensor, *rest: Any) -> Tensor:
    return torch.cat([aten.convolution(piece, *rest) for piece in _pieces(features)])


def _convolution_backward(gradient: Tensor, features: Tensor, *rest: Any) -> tuple[Any, ...]:
    pieces, wanted = zip(_pieces(gradient), _pieces(features), strict=True), rest[-1]
    each = [aten.convolution_backward(*piece, *rest) for piece in pieces]
    of_features, of_weight, of_bias = zip(*each, strict=True)
    return (
        torch.cat(of_features) if wanted[0] else None,
        sum(of_weight) if wanted[1] else None,
        sum(of_bias) if wanted[2] else None,
    )


def _pointwise(operation: Any, *tensors: Tensor, **named: Any) -> Tensor:
    if not tensors[-1].is_contiguous():  # PyTorch does these itself, and keeps their layout
        return operation(*tensors, **named)
    return torch.cat([operation(*piece, **named) for piece in zip(*map(_pieces, tensors), strict=True)])


_IN_PIECES: dict[Any, Any] = {
    aten.convolution.default: _convolution,
    aten.convolution_backward.default: _convolution_backward,
    aten.gelu.default: partial(_pointwise, aten.gelu),
    aten.gelu_backward.default: partial(_pointwise, aten.gelu_backward),
}


def _pieces(batch: Tensor) -> tuple[Tensor, ...]:
    count = len(batch)
    return batch.split_with_sizes([2**bit for bit in range(count.bit_length()) if count & 2**bit])


def _is_odd(count: int, usual: int) -> bool:
    """A model may fold frames or patches into its batch, so a multiple of the usual size is usual too."""
    return count.bit_count() > 1 and count % usual != 0


def _suits_onednn(batch: Tensor) -> bool:
    is_dense = batch.layout == torch.strided and not batch.is_nested and batch.ndim > 0
    return is_dense and batch.is_cpu and batch.dtype in (torch.float32, torch.bfloat16, torch.float16)
