"""Which figures a report has, and what each shows."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from adapters.report.choices import Size
from adapters.report.comparisons import Comparison
from adapters.report.drawing import COLUMN, PAGE, WITH_LA, WITHOUT_LA, Line, Panel, Plot, draw, palette
from adapters.report.labels import SYMBOLS, Label, heading, printable
from adapters.report.layout import file_name
from adapters.report.leaderboard import Leaderboard
from adapters.report.rows import Row
from adapters.report.scatter import Scatter, draw_scatter
from adapters.report.sweeps import Sweep, find_sweeps
from adapters.results.metrics import METRICS, Metric
from adapters.studies.finished import Finished

_CURVES = {
    "all": "on all classes",
    "visible": "on the classes visible in the stream",
    "hidden": "on the classes hidden from the stream",
    "online": "online, on the stream since the point before",
}
_STACKED_DOMAINS = 4  # up to so many, one figure has a row of panels for each
_MOST_METHODS, _MOST_LINES = 8, 14  # in a panel; beyond these each method gets its own
_NAMED_LAYERS = 24
_PRIOR_POINTS = 100  # the prior follows each batch, and a point for every step would be a smear
_IMAGES = "Images seen"


class Figure(NamedTuple):
    name: str  # of its files
    section: int | None  # 0 is the leaderboard, and each comparison follows; None for a sweep
    title: str
    caption: str
    width: float
    pdf: bytes
    png: bytes


class _Subject(NamedTuple):
    kind: str
    caption: str
    plot: Plot


def figures_of(leaderboard: Leaderboard, metrics: Sequence[Metric], size: Size | None = None) -> list[Figure]:
    comparisons, errors = list(leaderboard.comparisons), metrics[0].name.endswith("_error")
    planned: list[tuple[int | None, str, _Subject]] = [
        (at, comparison.title, subject)
        for at, comparison in enumerate(comparisons, 1)
        for subject in (*_curves(comparison, errors), *_prior_similarity(comparison), *_drift(comparison))
    ]
    planned += [
        (None, sweep.title, subject) for sweep in find_sweeps(comparisons) for subject in _sweep(sweep, metrics)
    ]
    colours = palette(label.method for comparison in comparisons for label in comparison.rows.values())
    figures, used = list(_cost(leaderboard, size or (COLUMN, None))), set[str]()
    for section, title, subject in planned:
        for kind, caption, plot in _uncrowded(subject):
            inches = size or (COLUMN if len(plot.panels) == 1 else PAGE, None)
            name, caption = file_name(f"{kind} {title}", used), caption + _legend(plot)
            figures.append(Figure(name, section, title, caption, inches[0], *draw(plot, colours, inches)))
    return figures


def _legend(plot: Plot) -> str:
    """What the reader needs, given what is drawn."""
    lines = [line for panel in plot.panels for line in panel.drawn.values()]
    sentences = {
        " Lines are means over seeds.": any(len(values) > 1 for line in lines for values in line.replicates),
        " A band is one standard deviation.": any(panel.has_bands for panel in plot.panels),
        " An arrow gives the mean of a line off the axis.": any(panel.off_axis for panel in plot.panels),
    }
    return "".join(sentence for sentence, applies in sentences.items() if applies)


def _is_crowded(labels: Sequence[Label]) -> bool:
    return len(labels) > _MOST_LINES or len({label.method for label in labels}) > _MOST_METHODS


def _uncrowded(subject: _Subject) -> Iterator[_Subject]:
    """The subject or, with too many lines to tell apart, a figure for each of its panels with a panel per method."""
    kind, caption, plot = subject
    if not any(_is_crowded(list(panel.lines)) for panel in plot.panels):
        yield subject
        return
    for panel in plot.panels:
        norm = {label: line for label, line in panel.lines.items() if label.method == "norm"}
        methods: dict[str, dict[Label, Line]] = {}
        for label, line in panel.lines.items():
            if label not in norm:
                role = WITH_LA if label.la else WITHOUT_LA
                shown = role + " + pan" * label.pan + f" ({label.detail})" * bool(label.detail)
                within = Label(role, label.la, label.detail, pan=label.pan, shown=shown)
                methods.setdefault(label.family, dict(norm))[within] = line
        panels = [Panel(method, lines, panel.sign) for method, lines in methods.items()]
        which = panel.title if len(plot.panels) > 1 else ""
        faceted = plot._replace(
            panels=panels, columns=max(_columns(panels), 6 * (len(panels) > 20)), y_label=plot.y_label or which
        )
        yield _Subject(f"{kind} {which}", caption + f" This figure: {which}." * bool(which), faceted)


def _cost(leaderboard: Leaderboard, size: Size) -> Iterator[Figure]:
    if len(leaderboard.entrants) < 2:
        return
    metric = leaderboard.metric
    costs, scores = 1000 * leaderboard.means(METRICS["seconds"]), leaderboard.means(metric)
    points = {name: (costs[name], scores[name]) for name in leaderboard.ranks.index if costs[name] > 0}
    if len(points) > 1 and leaderboard.ranks.index[0] in points:  # a run without a record has no time
        scatter = Scatter(points, metric.sign, "Milliseconds per step", heading(metric))
        caption = f"{metric.title} against time per step." + " The line is the best score at each cost." * (
            len(scatter.front) > 1
        )
        caption += " A triangle is off the axis, with its score in brackets." * bool(scatter.off_axis)
        title = "Means as in the leaderboard"
        yield Figure("cost", 0, title, caption, size[0], *draw_scatter(scatter, size))


def _panels(comparison: Comparison, rows: dict[Row, Label], line: Callable[[Row, str], Line]) -> list[Panel]:
    """One for each domain or, if each method is to have its own, a single one of their average."""
    domains = comparison.domains
    if len(domains) > 1 and _is_crowded(list(rows.values())):
        return [
            Panel("average", {label: _average([line(row, name) for name in domains]) for row, label in rows.items()})
        ]
    return [Panel(printable(name), {label: line(row, name) for row, label in rows.items()}) for name in domains]


def _average(lines: list[Line]) -> Line:
    """Streams of different lengths are laid over each other by the share of their length."""
    xs = [np.asarray(line.x, float) for line in lines]
    shares = xs[0] / xs[0][-1]
    values = [
        [np.interp(shares, x / x[-1], seed) for seed in np.transpose(line.replicates)]
        for x, line in zip(xs, lines, strict=True)
    ]
    return Line(shares * np.mean([x[-1] for x in xs]), list(np.mean(values, 0).T))


def _averaged(comparison: Comparison, panels: list[Panel]) -> str:
    return ", averaged over domains" * (len(panels) < len(comparison.domains))


def _curves(comparison: Comparison, errors: bool) -> Iterator[_Subject]:
    def panels(kind: str) -> list[Panel]:
        def line(row: Row, domain: str) -> Line:
            curves = [_curve(run, domain, kind) for run in row.runs]
            values = np.array(curves, float).T
            return Line(
                curves[0].index.to_numpy() * row.variant["batch_size"], list(100 - values if errors else values)
            )

        return [panel._replace(sign=-1 if errors else 1) for panel in _panels(comparison, rows, line)]

    rows, word = comparison.rows, "Error" if errors else "Accuracy"
    crowded = _is_crowded(list(rows.values()))
    kinds = ["all", *["visible", "hidden"] * (comparison.first.hidden_acc is not None and not crowded)]
    kinds += ["online"] * all(run.has_record for row in rows for run in row.runs)
    found, axes = {kind: panels(kind) for kind in kinds}, (_IMAGES, f"{word} (%)")
    if len(kinds) > 1 and len(comparison.domains) <= _STACKED_DOMAINS and not crowded:
        stacked = [
            panel._replace(title=f"{panel.title}: {kind}")
            for of_domain in zip(*found.values(), strict=True)
            for kind, panel in zip(kinds, of_domain, strict=True)
        ]
        yield _Subject(word, f"{word} {'; '.join(_CURVES[kind] for kind in kinds)}.", Plot(stacked, len(kinds), *axes))
        return
    for kind, each in found.items():
        caption = f"{word} {_CURVES[kind]}{_averaged(comparison, each)}."
        yield _Subject(f"{word} {kind}", caption, Plot(each, _columns(each), *axes))


def _curve(run: Finished, domain: str, kind: str) -> pd.Series:
    if kind == "online":
        return METRICS["online_curve"].function(run.record(domain))
    curve = run.result.domains[domain].curve
    return pd.Series(getattr(curve, kind), curve.step, dtype=float)


def _prior_similarity(comparison: Comparison) -> Iterator[_Subject]:
    def line(row: Row, domain: str) -> Line:
        similarities = np.array([result.domains[domain].prior_similarity for result in row.results]).T
        spans = np.array_split(np.arange(len(similarities)), min(len(similarities), _PRIOR_POINTS))
        images = [(span[-1] + 1) * row.variant["batch_size"] for span in spans]
        return Line(images, [similarities[span].mean(0) for span in spans])

    if rows := {row: label for row, label in comparison.rows.items() if row.first.la}:
        panels = _panels(comparison, rows, line)
        long = any(len(each.prior_similarity) > _PRIOR_POINTS for row in rows for each in row.first.domains.values())
        caption = "Cosine between LA's prior and the oracle's, which is uniform over the visible classes"
        caption += f", in {_PRIOR_POINTS} spans of steps" * long + _averaged(comparison, panels) + "."
        yield _Subject("prior similarity", caption, Plot(panels, _columns(panels), _IMAGES, "Similarity", share_y=True))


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
    caption = "How far each normalisation layer's shift β has moved by a stream's end"
    caption += ", averaged over domains" * (len(comparison.domains) > 1) + "."
    yield _Subject("beta drift", caption, Plot(panels, 2, "Normalisation layer", ticks=ticks))


def _sweep(sweep: Sweep, metrics: Sequence[Metric]) -> Iterator[_Subject]:
    values = sorted({value for series in sweep.series.values() for value in series})
    flat = {label: dict.fromkeys((values[0], values[-1]), row) for label, row in sweep.references.items()}

    def panel(metric: Metric) -> Panel:
        lines = {
            label: Line(list(series), [row.estimate(metric).values for row in series.values()])
            for label, series in (flat | sweep.series).items()
        }
        known = {label: line for label, line in lines.items() if all(line.replicates)}
        return Panel(heading(metric), known, metric.sign if metric.better else 0)

    symbol, ticks = SYMBOLS[sweep.parameter], {value: f"{value:g}" for value in values}
    several = any(len(row.first.domains) > 1 for series in sweep.series.values() for row in series.values())
    if panels := [each for each in map(panel, metrics) if each.lines]:
        plot = Plot(panels, _columns(panels), symbol, ticks=ticks, log_x=sweep.parameter == "cir")
        yield _Subject(
            f"sweep {sweep.parameter}", f"Scores against {symbol}{', averaged over domains' * several}.", plot
        )


def _columns(panels: list[Panel]) -> int:
    return 5 if len(panels) > 9 else 2 if len(panels) == 4 else 3
