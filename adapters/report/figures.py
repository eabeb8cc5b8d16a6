"""Which figures a report has, and what each shows."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from adapters.report.comparisons import Comparison
from adapters.report.drawing import Line, Panel, Plot, draw, palette
from adapters.report.labels import SYMBOLS, printable
from adapters.report.rows import Row
from adapters.report.sweeps import Sweep, find_sweeps
from adapters.report.tables import METRICS

_CLASSES = ("all", "visible", "hidden")
_STACKED_DOMAINS = 4  # up to so many, one figure has a row of panels for each
_NAMED_LAYERS = 24
_PRIOR_POINTS = 100  # the prior follows each batch, and a point for every step would be a smear
_BANDS = "Lines are means over seeds; a band is one standard deviation."


class Figure(NamedTuple):
    name: str  # of its files
    section: int | None  # the comparison it belongs to; None for a sweep
    title: str
    caption: str
    pdf: bytes
    png: bytes


class _Subject(NamedTuple):
    kind: str
    caption: str
    plot: Plot


def figures_of(comparisons: list[Comparison]) -> list[Figure]:
    planned: list[tuple[int | None, str, _Subject]] = [
        (at, comparison.title, subject)
        for at, comparison in enumerate(comparisons)
        for subject in (*_curves(comparison), *_prior_similarity(comparison), *_drift(comparison))
    ]
    planned += [(None, sweep.title, _sweep(sweep)) for sweep in find_sweeps(comparisons)]
    colours = palette({label.method for comparison in comparisons for label in comparison.rows.values()})
    names = _file_names(f"{subject.kind} {title}" for _, title, subject in planned)
    return [
        Figure(name, section, title, subject.caption, *draw(subject.plot, colours))
        for name, (section, title, subject) in zip(names, planned, strict=True)
    ]


def _file_names(titles: Iterable[str]) -> Iterator[str]:
    used: Counter[str] = Counter()
    for title in titles:
        name = "-".join(re.findall(r"\d+\.\d+|[a-z0-9]+", title.lower()))[:120].rstrip("-.")
        used[name] += 1
        yield name if used[name] == 1 else f"{name}_{used[name]}"


def _curves(comparison: Comparison) -> Iterator[_Subject]:
    def line(row: Row, domain: str, classes: str) -> Line:
        curves = [result.domains[domain].curve for result in row.results]
        images = np.array(curves[0].step) * row.variant["batch_size"]
        return Line(images, list(np.array([getattr(curve, classes) for curve in curves], float).T))

    def panel(title: str, domain: str, classes: str) -> Panel:
        return Panel(printable(title), {label: line(row, domain, classes) for row, label in comparison.rows.items()})

    domains = comparison.domains
    shown = _CLASSES if comparison.first.hidden_acc is not None else _CLASSES[:1]
    axes = "Images seen", "Accuracy (%)"
    if len(shown) > 1 and len(domains) <= _STACKED_DOMAINS:
        panels = [panel(f"{domain}: {classes}", domain, classes) for domain in domains for classes in shown]
        caption = f"Hold-out accuracy on all classes, those visible in the stream and those hidden from it. {_BANDS}"
        yield _Subject("accuracy", caption, Plot(panels, len(shown), *axes))
        return
    for classes in shown:
        plot = Plot([panel(domain, domain, classes) for domain in domains], _columns(domains), *axes)
        yield _Subject(f"accuracy {classes}", f"Hold-out accuracy on {classes} classes. {_BANDS}", plot)


def _prior_similarity(comparison: Comparison) -> Iterator[_Subject]:
    def line(row: Row, domain: str) -> Line:
        similarities = np.array([result.domains[domain].prior_similarity for result in row.results]).T
        spans = np.array_split(np.arange(len(similarities)), min(len(similarities), _PRIOR_POINTS))
        images = [(span[-1] + 1) * row.variant["batch_size"] for span in spans]
        return Line(images, [similarities[span].mean(0) for span in spans])

    if rows := {row: label for row, label in comparison.rows.items() if row.first.la}:
        domains = comparison.domains
        panels = [Panel(printable(name), {label: line(row, name) for row, label in rows.items()}) for name in domains]
        caption = (
            "Cosine between LA's prior and the oracle's, which is uniform over the visible classes, "
            f"averaged over up to {_PRIOR_POINTS} spans of steps. {_BANDS}"
        )
        plot = Plot(panels, _columns(domains), "Images seen", "Similarity", share_y=True)
        yield _Subject("prior similarity", caption, plot)


def _drift(comparison: Comparison) -> Iterator[_Subject]:
    def layers_of(row: Row) -> list[str]:
        return next(
            (list(domain.drift) for each in row.results for domain in each.domains.values() if domain.drift), []
        )

    def line(row: Row, measure: str) -> Line:
        recorded = [result.domains.values() for result in row.results if result.run.drift]
        final = [
            [np.mean([getattr(domain.drift[layer], measure)[-1] for domain in domains]) for domains in recorded]
            for layer in layers_of(row)
        ]
        return Line([numbers[layer] for layer in layers_of(row)], final)

    if not (rows := {row: label for row, label in comparison.rows.items() if layers_of(row)}):
        return
    # Some methods train only the lower layers, so the longest list gives the order.
    layers = dict.fromkeys(layer for names in sorted(map(layers_of, rows), key=len, reverse=True) for layer in names)
    numbers = {layer: number for number, layer in enumerate(layers, 1)}
    measures = {"beta": "Size: ‖β − β₀‖", "alignment": "Alignment with the visible classes (cosine)"}
    panels = [Panel(title, {label: line(row, m) for row, label in rows.items()}) for m, title in measures.items()]
    named = len(layers) <= _NAMED_LAYERS
    ticks = {float(number): printable(layer)[-24:] for layer, number in numbers.items()} if named else None
    caption = f"How far each normalisation layer's shift β has moved by a stream's end, averaged over domains. {_BANDS}"
    yield _Subject("beta drift", caption, Plot(panels, 2, "Normalisation layer", ticks=ticks))


def _sweep(sweep: Sweep) -> _Subject:
    values = sorted({value for series in sweep.series.values() for value in series})
    flat = {label: dict.fromkeys((values[0], values[-1]), row) for label, row in sweep.references.items()}

    def panel(metric: str) -> Panel:
        lines = {
            label: Line(list(series), [row.estimate(metric).values for row in series.values()])
            for label, series in (flat | sweep.series).items()
        }
        return Panel(METRICS[metric], lines)

    symbol, ticks = SYMBOLS[sweep.parameter], {value: f"{value:g}" for value in values}
    plot = Plot([panel(metric) for metric in METRICS], 2, symbol, ticks=ticks, log_x=sweep.parameter == "cir")
    return _Subject(f"sweep {sweep.parameter}", f"Scores against {symbol}, averaged over domains. {_BANDS}", plot)


def _columns(domains: list[str]) -> int:
    return 5 if len(domains) > 9 else 2 if len(domains) == 4 else 3
