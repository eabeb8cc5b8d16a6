"""Telling two sets of images apart where the settings and the stored digest, which covers only their shape, agree."""

from collections.abc import Hashable, Iterable, Iterator
from itertools import combinations

from adapters.report.facts import Facts, grouped, setting_of
from adapters.results.reading import steps_of
from adapters.studies.finished import Finished

_IMPOSSIBLE = 1e-9  # a probability


def by_content(runs: list[Finished]) -> Iterator[tuple[Facts, list[Finished]]]:
    """If one setting was built from several sets, nothing tells whose seeds are whose, so each content is alone."""
    results = [run.result for run in runs]
    contents = [(each.benchmark.settings.seed, each.benchmark.content) for each in results]
    lengths = [(each.options["batch_size"], tuple(map(steps_of, each.domains.values()))) for each in results]
    pixels = [pair for each in results for pair in each.benchmark.images.items()]
    if _disagree(contents) or _disagree(lengths) or _disagree(pixels) or _holdouts_differ(runs):
        for group in grouped(runs, lambda run: run.result.benchmark.content):
            yield setting_of(group[0].result) | {"content": group[0].result.benchmark.content}, group
    else:
        yield setting_of(results[0]) | {"content": None}, runs


def _disagree(pairs: Iterable[tuple[Hashable, Hashable]]) -> bool:
    """Whether some key has two values."""
    distinct = set(pairs)
    return len(distinct) > len(dict(distinct))


def _holdouts_differ(runs: list[Finished]) -> bool:
    """Two hold-outs of one set share some ids, and agree on their labels."""
    recorded = {run.result.benchmark.content: run for run in runs if run.has_record}
    if len(recorded) < 2:
        return False
    share = runs[0].result.benchmark.settings.holdout / 2  # half, since a class's part of the hold-out is rounded
    tables = (run.record(next(iter(run.result.domains))).holdout.drop_duplicates("id") for run in recorded.values())
    for ours, theirs in combinations([dict(zip(rows.id, rows.label, strict=True)) for rows in tables], 2):
        too_distinct = ours.keys().isdisjoint(theirs) and (1 - share) ** len(ours) < _IMPOSSIBLE
        if too_distinct or _disagree([*ours.items(), *theirs.items()]):
            return True
    return False
