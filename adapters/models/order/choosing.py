"""Choosing the order of a model's outputs: by their names or, failing that, by its answers."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from adapters.errors import AdaptersError, caution
from adapters.models.evidence import Trial
from adapters.models.loading.opened import Opened
from adapters.models.order.heads import Reordered, reorder
from adapters.models.order.lists import saved_lists
from adapters.models.order.names import naturally, outputs_by_name, outputs_if_sorted

_LIBRARY = "the model's own list of classes"
_AS_TEXT = "the order of text, as torchvision sorts folders"
_NATURAL = "natural order without letter case, as timm sorts folders"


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


def by_name(opened: Opened, weights: Path | None, class_names: Sequence[str] | None, trial: Trial) -> Order | None:
    """By the first list of the model's classes that has a name for each output."""
    classes = list(trial.target.benchmark.classes if trial.target else class_names or ())
    if not classes or opened.is_prompted:
        return None
    words = list(class_names or classes)
    last_resort = [{_LIBRARY: list(opened.class_names)}] if opened.class_names else []
    for lists in chain(saved_lists(weights, opened.folder, {*classes, *words}), last_resort):
        if list(lists.values()) in ([classes], [words]):  # the usual case needs no pass
            return Order(list(range(len(classes))), classes, "")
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


def by_evidence(opened: Opened, trial: Trial) -> Order | None:
    """For a model without names, if the folders that it may have learnt from can be sorted in another order."""
    if not trial.target or opened.is_prompted:
        return None
    benchmark = trial.target.benchmark
    classes, usual = benchmark.classes, list(range(len(benchmark.classes)))
    as_text, natural = outputs_if_sorted(classes, str), outputs_if_sorted(classes, naturally)
    rivals = {tuple(rows): title for rows, title in [(as_text, _AS_TEXT), (natural, _NATURAL)] if rows != usual}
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
    elif opened.training.natural_order:
        rows, reason = natural, f"in {_NATURAL}, since timm's script trained it"
    else:
        first = next(label for label in usual if natural[label] != label)
        raise AdaptersError(
            f"Output {first} is {classes[first]} if torchvision sorted the model's class folders, and "
            f"{classes[natural.index(first)]} in timm's natural order. Its answers do not tell which.\n"
            "List its classes in classes.txt beside --weights, or in its attribute class_names."
        )
    return Order(rows, [classes[label] for label in sorted(usual, key=rows.__getitem__)], reason)
