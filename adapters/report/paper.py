"""The paper's published figures, for the rows that ran in its setting."""

import csv
from collections import defaultdict
from functools import cache
from importlib.resources import files

import streams
from adapters.core.options import BATCH_SIZES, Family, LearnerOptions
from adapters.report.labels import USUAL
from adapters.report.rows import Row

CREDIT = (
    "Weerasinghe, Tennakoon, Chuah and Bab-Hadiashar, "
    "Logit-Adjusted Test-Time Adaptation under Partial Class Imbalance, WACV 2026"
)
Published = dict[tuple[str, str | None], float]  # by metric and domain; the domain None is the average

_FAMILIES: dict[str, Family] = {"imagenet_c": "imagenet", "cifar100_c": "cifar", "domainnet126": "domainnet"}
_KEY = ("dataset", "model", "severity", "cir", "method", "prior")


def published(row: Row) -> Published:
    """Empty unless the row ran as the paper's did. The average is there only if every domain is."""
    result, settings = row.first, row.first.benchmark.settings
    severity = "" if settings.dataset == "domainnet126" else settings.severity
    key = settings.dataset, result.model["name"], severity, settings.cir, result.method, row.variant.get("prior", "")
    figures = _figures().get(tuple(map(str, key)))
    if not (figures and _standard_benchmark(row) and _default_method(row)):
        return {}
    complete = set(result.domains) == set(streams.Settings.parse(dataset=settings.dataset).domain_names)
    wanted = {*result.domains, *([None] if complete else [])}
    return {(metric, domain): figure for (metric, domain), figure in figures.items() if domain in wanted}


def _standard_benchmark(row: Row) -> bool:
    benchmark = row.first.benchmark
    standard = streams.Settings.parse(dataset=benchmark.settings.dataset)
    protocol = {"scenario", "oversample", "holdout"}
    return (
        benchmark.origin == "released"
        and not benchmark.nonstandard
        and benchmark.settings.model_dump(include=protocol) == standard.model_dump(include=protocol)
    )


def _default_method(row: Row) -> bool:
    """A method's own defaults cannot be known without torch, so setting one at all counts as a departure."""
    family = _FAMILIES[row.first.benchmark.settings.dataset]
    defaults = USUAL | {
        "file": None,
        "family": family,
        "batch_size": BATCH_SIZES[family],
        **{name: LearnerOptions.model_fields[name].default for name in ("tau", "alpha")},
        "warmup": 100 if row.first.model["name"] == "vit_b16" else 0,
    }
    departures = (row.chosen & set(row.variant)) - {*defaults, "prior"}
    return not departures and all(row.variant.get(name, value) == value for name, value in defaults.items())


@cache
def _figures() -> dict[tuple[str, ...], Published]:
    lines = files("adapters.report").joinpath("paper_results.csv").read_text(encoding="utf-8").splitlines()
    figures: dict[tuple[str, ...], Published] = defaultdict(dict)
    for line in csv.DictReader(line for line in lines if not line.startswith("#")):
        domain = None if line["domain"] == "average" else line["domain"]
        scores = {(metric, domain): float(line[metric]) for metric in ("all_acc", "pear") if line[metric]}
        figures[tuple(line[name] for name in _KEY)] |= scores
    return dict(figures)
