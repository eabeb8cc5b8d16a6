"""How streams are arranged into a benchmark: which shifts they mix, when the model resets, what is visible when."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np

from streams.errors import StreamsError
from streams.plan import chance
from streams.plan.domain import Domain, Item, Phase
from streams.plan.orders import ORDERS, balanced, drawn, even_shares
from streams.plan.settings import MAX_LENGTH, Settings, Shift
from streams.plan.split import Catalogue, Split, split, unsplit
from streams.plan.visible import rank_classes


def make_plan(settings: Settings, catalogues: Mapping[str, Catalogue], chosen: Sequence[int] = ()) -> list[Domain]:
    """Plan a benchmark from each domain's catalogue. `chosen` holds the labels of `settings.classes`."""
    names = settings.domain_names
    shared = not settings.natural  # corruptions show the same images, so they share split and order
    splits = [_split(catalogues[name], settings) for name in (names[:1] if shared else names)]
    ranking, count = rank_classes(splits, settings, chosen)
    lengths = [settings.length or round((settings.oversample or 0) * len(part.labels)) for part in splits]
    repeats = len(names) if shared else 1
    if (longest := sum(lengths) * repeats if settings.scenario == "mixed" else max(lengths)) > MAX_LENGTH:
        raise StreamsError(f"A stream of {longest:,} positions is past the limit of {MAX_LENGTH:,}. Lower --length.")

    planned = [_domain(part, ranking, count, length, settings) for part, length in zip(splits, lengths, strict=True)]
    shifts = {shift.name: shift for shift in settings.shifts}  # of several severities, the highest
    domains = [_under(domain, shifts[name]) for name, domain in zip(names, planned * repeats, strict=True)]
    if settings.scenario == "gradual":
        return _without_resets([step for domain in domains for step in _gradual(domain, settings)])
    if settings.scenario == "continual":
        return _without_resets(domains)
    if settings.scenario == "mixed":
        return [_mixed(domains, settings.seed)]
    return domains


def _split(catalogue: Catalogue, settings: Settings) -> Split:
    if settings.protocol == "authors":
        return unsplit(catalogue, settings.seed, settings.score_only)
    return split(catalogue, settings.holdout, settings.seed)


def _domain(part: Split, ranking: list[int], count: int, length: int, settings: Settings) -> Domain:
    """A domain that has no name or shift yet."""
    visible_sets = _visible_sets(ranking, count, settings)
    if length < (shortest := count * len(visible_sets)):
        raise StreamsError(f"{length:,} positions cannot show every visible class. Use --length {shortest} or more.")
    if {part.labels[source_id] for source_id in part.holdout}.isdisjoint(visible_sets[0]):
        raise StreamsError(f"--score-only {settings.score_only} matches no image of a visible class. Widen it.")
    lengths = even_shares(length, len(visible_sets))
    if settings.scenario == "rotating":
        turns = enumerate(zip(visible_sets, lengths, strict=True))
        order = np.concatenate([balanced(part, visible, n, settings, f"phase {at}") for at, (visible, n) in turns])
    elif settings.protocol == "authors":
        order = drawn(part, visible_sets[0], length, settings)
    else:
        order = ORDERS.get(settings.scenario, balanced)(part, visible_sets[0], length, settings)
    phases = tuple(map(Phase, accumulate(lengths, initial=0), visible_sets))
    pool, holdout = ([Item(Shift("", 0), i, part.labels[i]) for i in ids] for ids in (part.ids, part.holdout))
    return Domain("", True, phases, *_used(pool, order), holdout)


def _visible_sets(ranking: list[int], count: int, settings: Settings) -> list[tuple[int, ...]]:
    """Rotating moves a window round the ranking, by default until every class has had a turn."""
    phases = (settings.phases or math.ceil(len(ranking) / count)) if settings.scenario == "rotating" else 1
    windows = [range(phase * count, (phase + 1) * count) for phase in range(phases)]
    return [tuple(sorted(ranking[at % len(ranking)] for at in window)) for window in windows]


def _used(items: list[Item], order: np.ndarray) -> tuple[list[Item], np.ndarray]:
    """The items that `order` uses, by first appearance, and `order` renumbered to match."""
    used, first = np.unique(order, return_index=True)
    used = used[np.argsort(first)]
    renumbered = np.zeros(len(items), np.int32)
    renumbered[used] = np.arange(len(used))
    return [items[index] for index in used], renumbered[order]


def _under(domain: Domain, shift: Shift) -> Domain:
    pool, holdout = ([Item(shift, i.source_id, i.label) for i in items] for items in (domain.pool, domain.holdout))
    return replace(domain, name=shift.name, pool=pool, holdout=holdout)


def _without_resets(domains: list[Domain]) -> list[Domain]:
    return [replace(domain, reset=at == 0) for at, domain in enumerate(domains)]


def _gradual(domain: Domain, settings: Settings) -> list[Domain]:
    """Cut one corruption's stream into steps whose severity climbs from 1 to the peak and back."""
    below = range(1, settings.severity)
    steps = [(s, "-up") for s in below] + [(settings.severity, "")] + [(s, "-down") for s in reversed(below)]
    if len(domain.order) < len(steps):
        raise StreamsError(f"The gradual scenario has {len(steps)} steps. Use --length {len(steps)} or more.")
    domains = []
    for (severity, direction), part in zip(steps, np.array_split(domain.order, len(steps)), strict=True):
        pool, order = _used(domain.pool, part)
        step = _under(replace(domain, pool=pool, order=order), Shift(domain.name, severity))
        domains.append(replace(step, name=f"{domain.name}-s{severity}{direction}"))
    return domains


def _mixed(domains: list[Domain], seed: int) -> Domain:
    """All streams shuffled into one. Each hold-out image appears once, its corruptions taking turns."""
    offsets = accumulate((len(domain.pool) for domain in domains), initial=0)
    order = np.concatenate([domain.order + offset for domain, offset in zip(domains, offsets, strict=False)])
    order = order[np.argsort(chance.keys(chance.key(seed, "mixed"), len(order)), kind="stable")]
    versions: dict[str, list[Item]] = {}
    for domain in domains:
        for item in domain.holdout:
            versions.setdefault(item.source_id, []).append(item)
    ids = chance.ranked(versions, seed, "holdout order")
    holdout = [versions[source_id][at % len(versions[source_id])] for at, source_id in enumerate(ids)]
    pool = [item for domain in domains for item in domain.pool]
    return Domain("mixed", True, domains[0].phases, *_used(pool, order), holdout)
