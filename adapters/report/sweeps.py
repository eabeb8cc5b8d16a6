"""Finding the rows that differ in one parameter alone."""

from collections.abc import Iterator
from typing import NamedTuple

from adapters.report.comparisons import Comparison
from adapters.report.facts import grouped, without
from adapters.report.labels import Label, label_rows, phrase, rank, titles
from adapters.report.rows import Row

Series = dict[float, Row]  # by the parameter's value, ascending


class Sweep(NamedTuple):
    title: str
    parameter: str
    series: dict[Label, Series]
    references: dict[Label, Row]  # rows on which the parameter has no bearing


def find_sweeps(comparisons: list[Comparison]) -> Iterator[Sweep]:
    yield from _over_cir([comparison for comparison in comparisons if comparison.setting["cir"]])
    for comparison in comparisons:
        for parameter in ("tau", "alpha"):
            if sweep := _over_option(comparison, parameter):
                yield sweep


def _over_cir(comparisons: list[Comparison]) -> Iterator[Sweep]:
    families = [group for group in grouped(comparisons, lambda each: without(each.setting, "cir")) if len(group) > 1]
    named = titles([(without(group[0].setting, "cir"), group[0].first) for group in families])
    for title, family in zip(named, families, strict=True):
        shown = {row: label for comparison in family for row, label in comparison.rows.items()}
        points = [(comparison.setting["cir"], row) for comparison in family for row in comparison.rows]
        variants = grouped(points, lambda point: without(point[1].given, "warmup"))
        variants.sort(key=lambda variant: rank(variant[0][1].first))
        labels = _labels([variant[0][1] for variant in variants], shown, "warmup")
        series = {
            label._replace(detail=", ".join(filter(None, [label.detail, warmup]))): line
            for label, variant in zip(labels.values(), variants, strict=True)
            for warmup, line in _by_warmup(variant).items()
            if line
        }
        if any(len(line) > 1 for line in series.values()):
            yield Sweep(title, "cir", series, {})


def _labels(rows: list[Row], shown: dict[Row, Label], ignored: str) -> dict[Row, Label]:
    """Without the parameter that a line sweeps. The user's names stay, unless they may speak of it."""
    labels = label_rows([rows], ignored)
    return {
        row: shown[row] if label.full == shown[row].full else label._replace(method_shown=shown[row].method_shown)
        for row, label in labels.items()
    }


def _by_warmup(points: list[tuple[float, Row]]) -> dict[str, Series]:
    """The default warm-up follows the CIR, yet makes one line. Each warm-up that the user set makes another."""
    points = sorted(points, key=lambda point: point[0])
    fixed = [row for _, row in points if row.parts.la and "warmup" in row.chosen]
    return {"": {cir: row for cir, row in points if row not in fixed}} | {
        phrase("warmup", steps): {cir: row for cir, row in points if row.variant["warmup"] == steps}
        for steps in sorted({row.variant["warmup"] for row in fixed})
    }


def _over_option(comparison: Comparison, parameter: str) -> Sweep | None:
    adjusted = [row for row in comparison.rows if row.parts.la]
    lines = [line for line in grouped(adjusted, lambda row: without(row.variant, parameter)) if len(line) > 1]
    if not lines:
        return None
    wanted = {other for row, *_ in lines for other in (comparison.control(row), comparison.baseline(row))}
    references = [row for row in comparison.rows if row in wanted]
    labels = _labels([*references, *(line[0] for line in lines)], comparison.rows, parameter)
    # A comparison's rows are sorted by their options, so each line ascends already.
    series = {labels[line[0]]: {row.variant[parameter]: row for row in line} for line in lines}
    return Sweep(comparison.title, parameter, series, {labels[row]: row for row in references})
