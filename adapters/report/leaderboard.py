"""Every method over all settings: its mean rank, its worst case and its cost."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from adapters.report import notes
from adapters.report.comparisons import Comparison
from adapters.report.facts import grouped
from adapters.report.labels import Label, heading, printable
from adapters.report.layout import Cell, Section, Table, number, plural, with_best
from adapters.report.rows import Replicate, Row
from adapters.report.tables import companions
from adapters.results.metrics import METRICS, Metric

_MOST_NAMED = 3  # settings, in the caption


@dataclass(frozen=True)
class Leaderboard:
    """A case is one domain of one setting. Every setting weighs the same, however many domains it has."""

    comparisons: Sequence[Comparison]
    metric: Metric

    @cached_property
    def entrants(self) -> dict[Label, list[Row]]:
        """Those with a score in every setting, since ranks in different fields do not compare."""
        rows = [
            {label: row for row, label in each.rows.items() if row.estimate(self.metric).values}
            for each in self.comparisons
        ]
        return {label: [each[label] for each in rows] for label in rows[0] if all(label in each for each in rows)}

    @cached_property
    def ranks(self) -> pd.Series:
        """Ascending. Ties share a rank."""
        ranks = self.cases(self.metric).round(9).rank(ascending=self.metric.sign < 0)
        return _over_settings(ranks).sort_values(kind="stable")

    def cases(self, metric: Metric) -> pd.DataFrame:
        """A line for each entrant, by its name, and a column for each case."""
        scores = {
            (at, domain): [rows[at].mean(metric, domain, self._seeds[at]) for rows in self.entrants.values()]
            for at, comparison in enumerate(self.comparisons)
            for domain in comparison.domains
        }
        return pd.DataFrame(scores, index=[str(label) for label in self.entrants], dtype=float)

    def means(self, metric: Metric) -> pd.Series:
        return _over_settings(self.cases(metric))

    def section(self) -> Section:
        table = Table("leaderboard", self._caption(), ["Method"], [], list(self._notes()), list(self._advice()))
        if self.entrants:
            columns = [column for column in self._columns() if column[1].notna().any()]
            placed = {
                str(label): list(zip(self.comparisons, rows, strict=True)) for label, rows in self.entrants.items()
            }
            lines = [
                [
                    Cell(f"{name} {notes.marks(placed[name])}".rstrip()),
                    *(
                        number(None if pd.isna(values[name]) else values[name], digits)
                        for _, values, digits, _ in columns
                    ),
                ]
                for name in self.ranks.index
            ]
            table.header += [title for title, *_ in columns]
            table.lines = with_best(lines, [0, *(sign for *_, sign in columns)])
            if "ms" in table.header:
                table.caption += "; milliseconds" + " and forward plus backward passes" * ("Passes" in table.header)
                table.caption += " per step"
        return Section("Leaderboard", self._description(), [table])

    @cached_property
    def _seeds(self) -> list[set[Replicate]]:
        """In each setting, those that all entrants have: one benchmark can be much harder than the next."""
        by_setting = zip(*self.entrants.values(), strict=True)
        return [set.intersection(*(set(row.replicates) for row in rows)) for rows in by_setting]

    @property
    def _placed(self) -> list[notes.Placed]:
        return [pair for rows in self.entrants.values() for pair in zip(self.comparisons, rows, strict=True)]

    @property
    def _case_count(self) -> int:
        return sum(len(comparison.domains) for comparison in self.comparisons)

    def _columns(self) -> Iterator[tuple[str, pd.Series, int, int]]:
        """Title, values, digits, and the sign that makes more better."""
        yield "Rank", self.ranks, 1, -1
        online, *others = companions(self.metric)
        for metric in (self.metric, online):
            yield metric.title, self.means(metric), metric.digits, metric.sign
            if self._case_count > 1:
                worst = metric.sign * (metric.sign * self.cases(metric)).min(axis=1, skipna=False)
                yield "worst", worst, metric.digits, metric.sign
        for metric in others:
            yield metric.title, self.means(metric), metric.digits, metric.sign if metric.better else 0
        milliseconds = 1000 * self.means(METRICS["seconds"])
        yield "ms", milliseconds, int(milliseconds.min() < 10), 0
        yield "Passes", self.means(METRICS["passes"]), 1, 0

    def _caption(self) -> str:
        if self._case_count == 1:
            return f"Rank by {heading(self.metric)}"
        cases = plural(self._case_count, "domain") + f" in {len(self.comparisons)} settings" * (
            len(self.comparisons) > 1
        )
        return f"Mean rank by {heading(self.metric)}, and mean and worst scores, over {cases}"

    def _description(self) -> str:
        if len(self.comparisons) == 1:
            return f"{self.comparisons[0].title}. {notes.identity(self.comparisons[0])}"
        titles = [comparison.title for comparison in self.comparisons]
        return (
            "; ".join(titles[:_MOST_NAMED])
            + f"; and {len(titles) - _MOST_NAMED} more" * (len(titles) > _MOST_NAMED)
            + "."
        )

    def _notes(self) -> Iterator[str]:
        yield from notes.caveats(self._placed)
        everyone = [row for rows in self.entrants.values() for row in rows]
        roles = {str(label): {row.variant["tuning"] for row in rows} for label, rows in self.entrants.items()}
        tuned = [name for name, own in roles.items() if own == {"tuned"}]
        if len(others := [name for name in roles if name not in tuned]) < len(tuned):
            yield f"Tuned on validation domains: all{' but ' * bool(others)}{' and '.join(others)}."
        elif tuned:
            yield f"Tuned on validation domains: {'; '.join(tuned)}."
        if not all(self._seeds):
            yield "In some setting the methods share no seed, so they are ranked on different benchmarks."
        elif any(
            len(row.runs) > len(seeds)
            for rows in self.entrants.values()
            for row, seeds in zip(rows, self._seeds, strict=True)
        ):
            yield "Only the seeds that all methods share count here."
        if edited := [str(label) for label, rows in self.entrants.items() if _code_differs(rows)]:
            yield f"The code differs between settings for {'; '.join(edited)}."
        machines = {
            (each.environment.get("device"), each.environment.get("threads"))
            for row in everyone
            for each in row.results
        }
        if len(machines) > 1 and self.means(METRICS["seconds"]).notna().any():
            yield "Times come from different devices or thread counts."

    def _advice(self) -> Iterator[str]:
        yield from notes.cautions(self._placed)
        labels = dict.fromkeys(label for each in self.comparisons for label in each.rows.values())
        if names := "; ".join(str(label) for label in labels if label not in self.entrants):
            yield printable(f"Not ranked, for want of {self.metric.title} in some setting: {names}.")


def _over_settings(cases: pd.DataFrame) -> pd.Series:
    """NaN where a case is missing."""
    return cases.T.groupby(level=0).mean().mean().where(cases.notna().all(axis=1))


def _code_differs(rows: list[Row]) -> bool:
    """A model's own code may be part of the digest, so only runs of one model can tell."""
    models = grouped(rows, lambda row: row.first.model["digest"])
    return any(len({(row.variant["code"], row.variant["file"]) for row in same}) > 1 for same in models)
