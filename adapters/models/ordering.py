"""Putting a model's outputs in the order of a benchmark's classes."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from adapters.errors import AdaptersError, caution
from adapters.models.class_lists import ClassLists, saved_lists
from adapters.models.class_names import outputs_by_name, sorted_orders
from adapters.models.evidence import Trial
from adapters.models.heads import Reordered, reorder
from adapters.models.source import Source

_LIBRARY = "the model's own list of classes"


class Order(NamedTuple):
    outputs: list[int]  # the model's, for each class
    names: list[str]  # of all the model's outputs
    reason: str


def put_in_order(order: Order | None, trial: Trial) -> Reordered:
    if order is None or order.outputs == list(range(len(order.names))):
        return Reordered()
    reordered = reorder(trial.module, order.outputs, trial.logits)
    spare = len(order.names) - len(order.outputs)
    dropped = f" The other {spare:,} of its {len(order.names):,} are dropped." if spare else ""
    caution(f"The model's outputs are matched to the classes {order.reason}.{dropped}")
    return reordered


def by_name(
    source: Source, weights: Path | None, classes: Sequence[str], words: Sequence[str], trial: Trial
) -> Order | None:
    """By the first list of the model's classes that has a name for each output."""
    for lists in _lists(source, weights, {*classes, *words}):
        if [*map(list, lists.values())] in ([list(classes)], [list(words)]):  # the usual case needs no pass
            return Order(list(range(len(classes))), list(classes), "")
        fitting = {where: names for where, names in lists.items() if len(names) == trial.output_count}
        for where in sorted(lists.keys() - fitting.keys()):
            if where != _LIBRARY and {*lists[where]} & {*classes, *words}:
                caution(f"{where} has {len(lists[where]):,} names for {trial.output_count:,} outputs, so it is unused.")
        found = {where: outputs_by_name(names, where, classes, words) for where, names in fitting.items()}
        orders = [Order(rows, fitting[where], f"by the names in {where}") for where, rows in found.items() if rows]
        if any(order.outputs != orders[0].outputs for order in orders):
            raise AdaptersError(f"{' and '.join(fitting)} order the model's classes differently. Keep the right one.")
        if orders:
            return orders[0]
    return None


def _lists(source: Source, weights: Path | None, known: set[str]) -> Iterator[ClassLists]:
    yield from saved_lists(weights, source.folder, known)
    if source.class_names:
        yield {_LIBRARY: list(source.class_names)}


def by_evidence(source: Source, trial: Trial) -> Order | None:
    """For a model without names, if the folders that it may have learnt from can be sorted in another order."""
    assert trial.target
    benchmark = trial.target.benchmark
    classes, usual = benchmark.classes, list(range(len(benchmark.classes)))
    (_, as_text), (timms, natural) = (orders := sorted_orders(classes)).items()
    rivals = {tuple(rows): title for title, rows in orders.items() if rows != usual}
    if not rivals or trial.output_count != len(classes):
        return None
    readings = [usual, *map(list, rivals)]

    def hits(images: Tensor, labels: Tensor) -> list[Tensor]:
        answers = trial.logits(images).argmax(1).cpu()
        return [answers == torch.tensor(rows)[labels] for rows in readings]

    winner = trial.clear_winner(hits, {label for label in usual if any(rows[label] != label for rows in rivals)})
    if winner is not None:
        rows = readings[winner]
        reason = f"in {rivals.get(tuple(rows))}, which its answers clearly follow"
    elif usual != as_text or benchmark.dataset.classes:
        return None  # the dataset itself numbers its classes
    elif source.training.natural_order:
        rows, reason = natural, f"in {timms}, since timm's script trained it"
    else:
        first = next(label for label in usual if natural[label] != label)
        raise AdaptersError(
            f"Output {first} is {classes[first]} if torchvision sorted the model's class folders, and "
            f"{classes[natural.index(first)]} in timm's natural order. Its answers do not tell which.\n"
            "List its classes in classes.txt beside --weights, or in its attribute class_names."
        )
    return Order(rows, [classes[label] for label in sorted(usual, key=rows.__getitem__)], reason)
