"""Reordering a model's outputs in its head's own rows, so that methods meet an ordinary model."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, combinations

import torch
from torch import Tensor, nn

from adapters.errors import AdaptersError


@dataclass(frozen=True)
class Reordered:
    rows: Sequence[int] = ()  # the output of the trained model that each class has
    trained: Mapping[str, Tensor] = field(default_factory=dict)  # the head's tensors as they were

    def undone(self, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """An adapted model's state, with its outputs where they were trained."""
        rows, state = torch.tensor(self.rows), dict(state)
        for name, tensor in self.trained.items():
            if name in state:
                state[name] = tensor.index_copy(0, rows, state[name].cpu())
            bias = f"{name.removesuffix('weight')}bias"  # a method may have added one
            if bias in state and bias not in self.trained:
                state[bias] = tensor.new_zeros(len(tensor)).index_copy(0, rows, state[bias].cpu())
        return state


@torch.no_grad()
def reorder(module: nn.Module, rows: Sequence[int], logits: Callable[[], Tensor]) -> Reordered:
    """The head is the choice of layers whose rows move the logits with them. A distilled model has two."""
    before = logits()
    count = before.shape[1]
    order = torch.tensor([*rows, *sorted(set(range(count)) - set(rows))], device=before.device)
    layers: dict[str, dict[str, Tensor]] = {}
    for name, tensor in chain(module.named_parameters(), module.named_buffers()):
        if tensor.shape[:1] == (count,):
            layers.setdefault(name.partition("parametrizations.")[0].rpartition(".")[0], {})[name] = tensor
    groups = list(layers.values())
    for choice in (*combinations(groups[::-1], 1), *combinations(groups[:-4:-1], 2), groups):
        head = {name: tensor for group in choice for name, tensor in group.items()}
        trained = {name: tensor.data for name, tensor in head.items()}
        _take(head, trained, order)
        if head and (logits() - before[:, order]).abs().max() <= 1e-3 * (before.max() - before.min()):
            with suppress(RuntimeError):  # a forward that counts on all its outputs
                _take(head, trained, order[: len(rows)])
                _recount(module, head, len(rows))
                if logits().shape[1] == len(rows):
                    return Reordered(rows, {name: tensor.cpu() for name, tensor in trained.items()})
            break
        _take(head, trained, order.sort().values)
    raise AdaptersError(
        "The model's outputs are not in the benchmark's order, and it has no head whose rows can be reordered.\n"
        "Give it as a factory that takes class_names, and returns the outputs in that order."
    )


def _take(head: Mapping[str, Tensor], trained: Mapping[str, Tensor], rows: Tensor) -> None:
    for name, tensor in head.items():
        tensor.data = trained[name][rows]


def _recount(module: nn.Module, head: Mapping[str, Tensor], count: int) -> None:
    for name in head:
        layer = module.get_submodule(name.rpartition(".")[0])
        for attribute in {"out_features", "out_channels", "num_features"} & vars(layer).keys():
            setattr(layer, attribute, count)
