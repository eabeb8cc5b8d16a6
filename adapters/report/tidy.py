"""A folder of results as one table for pandas."""

from collections.abc import Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from adapters.errors import caution
from adapters.report.comparisons import compare
from adapters.report.facts import SETTING_COLUMNS, without
from adapters.report.failures import losses_below
from adapters.results.metrics import METRICS, Metric, find_metric
from adapters.studies.finished import Finished, read_finished


def read_scores(folder: str | PathLike[str], metrics: Sequence[str | Metric] | str = ()) -> pd.DataFrame:
    """Return the results below `folder` as a pandas table, with a line for each run, domain and metric.

    `metrics` holds names or functions made by `adapters.metric`. By default every metric that gives a number is
    included. A metric that gives a series has a line for each of its points, which the column `at` names. The score is
    in the column `value`, and is NaN where a run has none. Runs that share a `setting` and a `label` differ only in
    their seeds.
    """
    names = [metrics] if isinstance(metrics, str) else metrics
    chosen = [find_metric(each) if isinstance(each, str) else each for each in names]
    lines = []
    runs = read_finished(place := Path(folder).expanduser())
    losses = losses_below(place, runs)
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
                    **{name: getattr(result.benchmark.settings, name) for name in SETTING_COLUMNS},
                    "fingerprint": result.benchmark.fingerprint,
                    "benchmark_seed": result.benchmark.settings.seed,
                    "seed": result.run.seed,
                    "folder": str(run.folder),
                    "seeds_failed": any(run in loss.spoilt for loss in losses),
                }
                lines += [facts | score | options for score in _scores(run, chosen)]
    return pd.DataFrame(lines)


def _scores(run: Finished, chosen: list[Metric]) -> Iterator[dict[str, Any]]:
    for record in map(run.record, run.result.domains):
        for metric in chosen or METRICS.values():
            value = metric(record)
            line = {"domain": record.domain, "metric": metric.name}
            if not isinstance(value, pd.Series):
                yield line | {"at": None, "value": float("nan") if value is None else value}
            elif chosen:
                yield from (line | {"at": at, "value": number} for at, number in value.items())
