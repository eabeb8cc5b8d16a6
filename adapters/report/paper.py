"""The paper's published figures, for the rows that ran its experiment."""

import csv
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from importlib.resources import files

import streams
from adapters.report.labels import USUAL
from adapters.report.parts import SWITCHES
from adapters.report.rows import Row
from adapters.results.result import Result

CREDIT = (
    "Weerasinghe, Tennakoon, Chuah and Bab-Hadiashar, "
    "Logit-Adjusted Test-Time Adaptation under Partial Class Imbalance, WACV 2026"
)
Published = dict[tuple[str, str | None], float]  # by metric and domain; the domain None is the average

_BATCH_SIZES = {"imagenet_c": 64, "cifar100_c": 200, "domainnet126": 128}
_OPTIONS = USUAL | {"eval_points": None, "file": None, "tuning": None, "tau": 1, "alpha": 0.1}
_KEY = ("dataset", "model", "severity", "cir", "method", "prior")


def published(row: Row) -> Published:
    """Empty unless the row ran as the paper's did. The average is there only if every domain is."""
    result, settings = row.first, row.first.benchmark.settings
    if settings.protocol != "authors" or settings.dataset not in _BATCH_SIZES:
        return {}
    theirs = streams.Settings.parse(dataset=settings.dataset, protocol="authors")
    cir = settings.cir if settings.select == "authors" else None
    if settings.class_set and settings.class_set == theirs.named_set:
        cir = theirs.cir
    severity = settings.severity if settings.corrupted else ""
    key = settings.dataset, result.model["name"], severity, cir, result.method, row.variant.get("prior", "")
    figures = _figures().get(tuple(map(str, key)))
    benchmark = result.benchmark
    standard = benchmark.origin == "released" and not benchmark.nonstandard and settings.oversample == theirs.oversample
    if not (figures and standard and _their_method(row)):
        return {}
    wanted = {*result.domains, None} if set(result.domains) == set(theirs.domain_names) else set(result.domains)
    return {(metric, domain): figure for (metric, domain), figure in figures.items() if domain in wanted}


def notes(result: Result) -> Iterator[str]:
    yield f"Figures from {CREDIT}."
    if result.benchmark.settings.related:
        yield "The authors left no class list for this CIR, so the classes are a related set."
    if weights := result.run.weights:
        yield f"The weights in {weights.name} are assumed to be the paper's."


def _their_method(row: Row) -> bool:
    """A method's own defaults cannot be known without torch, so setting one at all counts as a departure."""
    theirs = _OPTIONS | {"batch_size": _BATCH_SIZES[row.first.benchmark.settings.dataset]}
    departures = (row.chosen & set(row.variant)) - {*theirs, *SWITCHES, "prior", "variant"}
    if row.parts.others or (row.trains and row.variant.get("variant") != "authors"):
        return False
    return not departures and all(row.variant.get(name, value) == value for name, value in theirs.items())


@cache
def _figures() -> dict[tuple[str, ...], Published]:
    lines = files("adapters.report").joinpath("paper_results.csv").read_text(encoding="utf-8").splitlines()
    figures: dict[tuple[str, ...], Published] = defaultdict(dict)
    for line in csv.DictReader(line for line in lines if not line.startswith("#")):
        domain = None if line["domain"] == "average" else line["domain"]
        scores = {(metric, domain): float(line[metric]) for metric in ("all_acc", "pear") if line[metric]}
        figures[tuple(line[name] for name in _KEY)] |= scores
    return dict(figures)
