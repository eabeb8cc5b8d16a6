"""Making a plan: the protocol splits each catalogue, the classes are ranked, and the scenario orders the rest."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np

from streams.datasets import Dataset
from streams.errors import StreamsError, some
from streams.plan import chance
from streams.plan.domain import Catalogue, Domain, Item, Phase, Shift, Split, Stretch
from streams.plan.scenarios import even_shares
from streams.plan.settings import MAX_LENGTH, Settings


def make_plan(settings: Settings, catalogues: Mapping[str, Catalogue], chosen: Sequence[int] = ()) -> list[Domain]:
    """Plan a benchmark from each domain's catalogue. `chosen` holds the labels of `settings.classes`."""
    scenario, names = settings.chosen_scenario, settings.domain_names
    # Corruptions show the same images, so they share one split and one order.
    distinct, repeats = (names, 1) if settings.natural else (names[:1], len(names))
    splits = [settings.chosen_protocol.split(catalogues[name], settings) for name in distinct]
    visible_sets = [tuple(sorted(labels)) for labels in scenario.visible_sets(*_rank_classes(splits, settings, chosen))]
    lengths = [settings.length or round((settings.oversample or 0) * len(split.labels)) for split in splits]
    if (longest := sum(lengths) * repeats if scenario.joined else max(lengths)) > MAX_LENGTH:
        raise StreamsError(f"A stream of {longest:,} positions is past the limit of {MAX_LENGTH:,}. Lower --length.")
    planned = [_domain(split, visible_sets, length, settings) for split, length in zip(splits, lengths)]
    shifts = {shift.name: shift for shift in settings.shifts}  # of several severities, the highest
    domains = scenario.arrange([d.under(shifts[name], name) for name, d in zip(names, planned * repeats)], settings)
    return [replace(domain, reset=at == 0 or not scenario.continual) for at, domain in enumerate(domains)]


def _domain(split: Split, visible_sets: list[tuple[int, ...]], length: int, settings: Settings) -> Domain:
    """A domain that has no name or shift yet."""
    if length < (shortest := sum(map(len, visible_sets))):
        raise StreamsError(f"{length:,} positions cannot show every visible class. Use --length {shortest} or more.")
    lengths = even_shares(length, len(visible_sets))
    stretches = (Stretch(split, visible, lengths[at], at, settings.seed) for at, visible in enumerate(visible_sets))
    order = np.concatenate([settings.chosen_protocol.order(stretch, settings) for stretch in stretches])
    phases = tuple(map(Phase, accumulate(lengths, initial=0), visible_sets))
    pool, holdout = ([Item(Shift("", 0), i, split.labels[i]) for i in ids] for ids in (split.ids, split.holdout))
    return Domain("", True, phases, pool, order, holdout).trimmed()


def _rank_classes(splits: Sequence[Split], settings: Settings, chosen: Sequence[int]) -> tuple[list[int], int]:
    """Every class that can be visible, the visible ones first, and how many those are.

    One ranking serves every ratio, which is what makes the visible sets nested.
    """
    eligible, needs = set.intersection(*(set(split.members) for split in splits)), settings.chosen_protocol.needs
    if not eligible:
        raise StreamsError(f"No class has {needs}. Supply more images.")
    ranking = chance.ranked(eligible, settings.seed, "visible")
    if name := settings.named_set:
        chosen = settings.definition.class_sets[name]
        if lacking := sorted(set(chosen) - eligible):
            raise StreamsError(
                f"Class {some(lacking)} of {name} cannot be visible: a class needs {needs}.\n"
                "Supply them, or choose among the source's classes with --cir and --select related or random."
            )
    elif settings.cir is not None:
        if settings.related:
            ranking = _neighbours_first(ranking, settings.definition, settings.seed)
        present = len({label for split in splits for label in split.labels.values()})
        return ranking, min(max(1, round(settings.cir * present)), len(ranking))
    for name, label in zip(settings.classes, chosen):
        if label not in eligible:
            raise StreamsError(f"Class {name!r} cannot be visible: it needs {needs}.")
    named = set(chosen)
    return sorted(ranking, key=lambda label: label not in named), len(named)


def _neighbours_first(ranking: list[int], dataset: Dataset, seed: int) -> list[int]:
    """A walk of the hierarchy from the first class, which finishes each group before it enters the next."""
    groups = {name: path.split("/") for path, names in dataset.hierarchy.items() for name in names}
    paths = {label: (*groups[dataset.classes[label]], label) for label in ranking}
    start = paths[ranking[0]]

    def turns(label: int) -> list[tuple[bool, int]]:
        steps = (paths[label][: depth + 1] for depth in range(len(paths[label])))
        return [(step != start[: len(step)], chance.key(seed, "related", *step)) for step in steps]

    return sorted(ranking, key=turns)
