"""A folder of results as one table for pandas."""

from collections.abc import Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from adapters.errors import caution
from adapters.report.comparisons import compare
from adapters.report.facts import without
from adapters.report.failures import losses_below
from adapters.results.metrics import METRICS, Metric, find_metric
from adapters.studies.finished import Finished, read_finished

_SETTINGS = ("dataset", "severity", "cir", "scenario", "protocol")


def read_scores(folder: str | PathLike[str], metrics: Sequence[str | Metric] | str = ()) -> pd.DataFrame:
    """A line for each run, domain and metric. Runs with one `setting` and `label` are replicates.

    By default it has every metric that gives a number. One that gives a series has a line for each `at`.
    """
    names = [metrics] if isinstance(metrics, str) else metrics
    chosen = [find_metric(each) if isinstance(each, str) else each for each in names]
    lines = []
    runs = read_finished(place := Path(folder).expanduser())
    losses, spoilt = losses_below(place, runs)
    for loss in losses:
        caution(loss.advice)
    for comparison in compare(runs):
        for row, label in comparison.every_row.items():
            options = {f"option_{name}": value for name, value in without(row.first.options, "seed").items()}
            for run in row.runs:
                result = run.result
                facts = {
                    "setting": comparison.title,
                    "label": str(label),
                    **{name: row.variant[name] for name in ("method", "la", "tuning", "sampled")},
                    "model": result.model["name"],
                    **{name: getattr(result.benchmark.settings, name) for name in _SETTINGS},
                    "fingerprint": result.benchmark.fingerprint,
                    "benchmark_seed": result.benchmark.settings.seed,
                    "seed": result.run.seed,
                    "folder": str(run.folder),
                    "seeds_failed": run in spoilt,
                }
                lines += [facts | score | options for score in _scores(run, chosen)]
    return pd.DataFrame(lines)


def _scores(run: Finished, chosen: list[Metric]) -> Iterator[dict[str, Any]]:
    for record in map(run.record, run.result.domains):
        for metric in chosen or METRICS.values():
            value = metric(record)
            if not isinstance(value, pd.Series):
                value = {None: float("nan") if value is None else value}
            elif not chosen:
                continue
            for at, number in value.items():
                yield {"domain": record.domain, "metric": metric.name, "at": at, "value": number}
