"""Sorting results into comparisons: the rows that ran in one setting, and so may stand in one table."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from adapters.report import labels
from adapters.report.estimates import Estimate
from adapters.report.facts import LA_OPTIONS, Facts, grouped, setting_of, variant_of, without
from adapters.report.rows import Row
from adapters.runs.result import Result

_MOVE_NORM = ("batch_size", "precision", "holdout_stats")


@dataclass(frozen=True, eq=False)
class Comparison:
    title: str
    setting: Facts
    rows: dict[Row, labels.Label]

    @property
    def domains(self) -> list[str]:
        return self.setting["domains"]

    @property
    def first(self) -> Result:
        return next(iter(self.rows)).first

    def baseline(self, row: Row) -> Row | None:
        """The same variant without LA."""
        wanted = without(row.variant, *LA_OPTIONS) | {"la": False}
        return next((other for other in self.rows if row.first.la and other.variant == wanted), None)

    def gain(self, row: Row, metric: str, domain: str | None = None) -> Estimate | None:
        baseline = self.baseline(row)
        return row.minus(baseline, metric, domain) if baseline else None

    def control(self, row: Row) -> Row | None:
        """`norm`, run under the same conditions."""
        norms = (other for other in self.rows if other.is_norm)
        return next((norm for norm in norms if all(norm.variant[n] == row.variant[n] for n in _MOVE_NORM)), None)

    def below_norm(self, row: Row) -> bool:
        """Judged on the seeds that both have, if any: one benchmark can be much harder than the next."""
        if row.is_norm or not (norm := self.control(row)):
            return False
        paired = row.minus(norm, "all_acc")
        lead = paired.mean if paired else row.estimate("all_acc").mean - norm.estimate("all_acc").mean
        return round(lead, 6) < 0


def compare(results: list[Result]) -> list[Comparison]:
    found = [part for group in grouped(results, setting_of) for part in _by_source(group)]
    found.sort(key=lambda part: (part[0]["dataset"], labels.model_name(part[1][0]), _sortable(part[0])))
    titles = labels.titles([(setting, group[0]) for setting, group in found])
    return [Comparison(title, setting, _rows(group)) for title, (setting, group) in zip(titles, found, strict=True)]


def _by_source(results: list[Result]) -> Iterator[tuple[Facts, list[Result]]]:
    """Equal settings give one content for each seed, and streams of one length, unless the source images differ.

    Nothing then tells which seeds came from which source, so every content stands alone.
    """
    same_seed = grouped(results, lambda result: result.benchmark.settings.seed)
    same_batches = grouped(results, lambda result: (result.options["batch_size"], result.run.eval_points))
    mixed = any(len({result.benchmark.content for result in group}) > 1 for group in same_seed) or any(
        len(grouped(group, lambda result: [domain.curve.step for domain in result.domains.values()])) > 1
        for group in same_batches
    )
    for group in grouped(results, lambda result: mixed and result.benchmark.content):
        yield setting_of(group[0]) | {"content": group[0].benchmark.content if mixed else None}, group


def _rows(results: list[Result]) -> dict[Row, labels.Label]:
    rows = [Row.of(group) for group in grouped(results, variant_of)]
    rows.sort(key=lambda row: (labels.rank(row.first), row.first.la, _sortable(row.variant)))
    return labels.label_rows(rows)


def _sortable(facts: Facts) -> list[tuple[float, str]]:
    def key(value: Any) -> tuple[float, str]:
        return (value, "") if isinstance(value, int | float) else (0, str(value or ""))

    return [key(value) for value in facts.values()]
