"""Telling two sources apart where the settings and the source's digest, which covers only its shape, agree."""

from collections.abc import Iterator
from itertools import combinations

from adapters.report.facts import Facts, grouped, setting_of
from adapters.results.reading import steps_of
from adapters.studies.finished import Finished

_IMPOSSIBLE = 1e-9  # a probability


def by_source(runs: list[Finished]) -> Iterator[tuple[Facts, list[Finished]]]:
    """If the runs of one setting have several sources, nothing tells whose seeds are whose: each content is alone."""
    mixed = _contents_differ(runs) or _lengths_differ(runs) or _pixels_differ(runs) or _images_differ(runs)
    for group in grouped(runs, lambda run: mixed and run.result.benchmark.content):
        first = group[0].result
        yield setting_of(first) | {"content": first.benchmark.content if mixed else None}, group


def _contents_differ(runs: list[Finished]) -> bool:
    """One source gives one content for each seed."""
    same_seed = grouped((run.result.benchmark for run in runs), lambda benchmark: benchmark.settings.seed)
    return any(len({benchmark.content for benchmark in group}) > 1 for group in same_seed)


def _lengths_differ(runs: list[Finished]) -> bool:
    same_batches = grouped((run.result for run in runs), lambda result: result.options["batch_size"])
    return any(len({tuple(map(steps_of, each.domains.values())) for each in group}) > 1 for group in same_batches)


def _pixels_differ(runs: list[Finished]) -> bool:
    digests: dict[str, str] = {}
    sampled = (pair for run in runs for pair in run.result.benchmark.images.items())
    return any(digests.setdefault(image, digest) != digest for image, digest in sampled)


def _images_differ(runs: list[Finished]) -> bool:
    """Two hold-outs of one source share some ids, and agree on their labels."""
    recorded = {run.result.benchmark.content: run for run in runs if run.has_record}
    if len(recorded) < 2:
        return False
    settings = runs[0].result.benchmark.settings
    tables = (run.record(next(iter(run.result.domains))).holdout.drop_duplicates("id") for run in recorded.values())
    for ours, theirs in combinations([dict(zip(rows.id, rows.label, strict=True)) for rows in tables], 2):
        shared = ours.keys() & theirs.keys()
        if any(ours[name] != theirs[name] for name in shared):
            return True
        # Half the share, since a class's part of the hold-out is rounded.
        if not shared and (1 - settings.holdout / 2) ** len(ours) < _IMPOSSIBLE:
            return True
    return False
