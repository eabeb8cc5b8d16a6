"""Every method over all settings: its mean rank, its worst case and its cost."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd
from boltons.iterutils import unique

from adapters.report import notes
from adapters.report.comparisons import Comparison
from adapters.report.facts import grouped
from adapters.report.labels import heading
from adapters.report.layout import Column, Section, first_few, number, plural, printable, table_of, with_best
from adapters.report.rows import Replicate, Row
from adapters.report.tables import companions
from adapters.results.metrics import METRICS, Metric


@dataclass(frozen=True)
class Leaderboard:
    """A case is one domain of one setting. Every setting weighs the same, however many domains it has."""

    comparisons: Sequence[Comparison]
    metric: Metric

    @cached_property
    def entrants(self) -> dict[str, list[Row]]:
        """By name, those with a score in every setting, since ranks in different fields do not compare."""
        fields = [
            {str(label): row for row, label in each.rows.items() if row.estimate(self.metric).values}
            for each in self.comparisons
        ]
        return {name: [field[name] for field in fields] for name in fields[0] if all(name in field for field in fields)}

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
        return pd.DataFrame(scores, index=list(self.entrants), dtype=float)

    def means(self, metric: Metric) -> pd.Series:
        return _over_settings(self.cases(metric))

    def section(self) -> Section:
        columns = list(self._columns()) if self.entrants else []
        caption = self._caption([title for title, _ in columns])
        table = table_of("leaderboard", caption, columns, self._notes())
        table.advice += self._advice()
        description = first_few([comparison.title for comparison in self.comparisons], "; ") + "."
        if len(self.comparisons) == 1:
            description += f" {notes.identity(self.comparisons[0])}"
        return Section("Leaderboard", description, [table])

    @cached_property
    def _seeds(self) -> list[set[Replicate]]:
        """In each setting, those that all entrants have: one benchmark can be much harder than the next."""
        by_setting = zip(*self.entrants.values(), strict=True)
        return [set.intersection(*(set(row.replicates) for row in rows)) for rows in by_setting]

    @property
    def _case_count(self) -> int:
        return sum(len(comparison.domains) for comparison in self.comparisons)

    def _placed(self, *names: str) -> list[notes.Placed]:
        return [pair for name in names for pair in zip(self.comparisons, self.entrants[name], strict=True)]

    def _columns(self) -> Iterator[Column]:
        names = self.ranks.index
        yield "Method", [notes.marked_name(self._placed(name)) for name in names]
        for title, values, digits, sign in self._scores():
            if values.notna().any():
                yield title, with_best([number(values[name], digits) for name in names], sign)

    def _scores(self) -> Iterator[tuple[str, pd.Series, int, int]]:
        """Title, values, digits, and the sign that makes more better."""
        yield "Rank", self.ranks, 1, -1
        companion, *others = companions(self.metric)
        for metric in (self.metric, companion, *others):
            yield metric.title, self.means(metric), metric.digits, metric.direction
            if self._case_count > 1 and metric in (self.metric, companion):
                worst = metric.sign * (metric.sign * self.cases(metric)).min(axis=1, skipna=False)
                yield "worst", worst, metric.digits, metric.sign
        milliseconds = 1000 * self.means(METRICS["seconds"])
        yield "ms", milliseconds, 1 if milliseconds.min() < 10 else 0, 0
        yield "Passes", self.means(METRICS["passes"]), 1, 0

    def _caption(self, header: list[str]) -> str:
        caption = f"Rank by {heading(self.metric)}"
        if self._case_count > 1:
            settings = f" in {len(self.comparisons)} settings" if len(self.comparisons) > 1 else ""
            cases = plural(self._case_count, "domain") + settings
            caption = f"Mean rank by {heading(self.metric)}, and mean and worst scores, over {cases}"
        costs = "milliseconds and forward plus backward passes" if "Passes" in header else "milliseconds"
        return f"{caption}; {costs} per step" if "ms" in header else caption

    def _notes(self) -> Iterator[str]:
        placed = self._placed(*self.entrants)
        yield from notes.caveats(placed)
        tuned = [name for name, rows in self.entrants.items() if all(row.tuning == "tuned" for row in rows)]
        others = [name for name in self.entrants if name not in tuned]
        if len(others) < len(tuned):
            exceptions = f" but {' and '.join(others)}" if others else ""
            yield f"Tuned on validation domains: all{exceptions}."
        elif tuned:
            yield f"Tuned on validation domains: {'; '.join(tuned)}."
        if not all(self._seeds):
            yield "In some setting the methods share no seed, so they are ranked on different benchmarks."
        elif any(set(row.replicates) != self._seeds[self.comparisons.index(setting)] for setting, row in placed):
            yield "Only the seeds that all methods share count here."
        if edited := [name for name, rows in self.entrants.items() if _code_differs(rows)]:
            yield f"The code differs between settings for {'; '.join(edited)}."
        environments = [result.environment for _, row in placed for result in row.results]
        machines = {(each.get("device"), each.get("threads")) for each in environments}
        if len(machines) > 1 and self.means(METRICS["seconds"]).notna().any():
            yield "Times come from different devices or thread counts."

    def _advice(self) -> Iterator[str]:
        yield from notes.cautions(self._placed(*self.entrants))
        names = unique(str(label) for comparison in self.comparisons for label in comparison.rows.values())
        if unranked := "; ".join(name for name in names if name not in self.entrants):
            yield printable(f"Not ranked, for want of {self.metric.title} in some setting: {unranked}.")


def _over_settings(cases: pd.DataFrame) -> pd.Series:
    """NaN where a case is missing."""
    return cases.T.groupby(level=0).mean().mean().where(cases.notna().all(axis=1))


def _code_differs(rows: list[Row]) -> bool:
    """A model's own code may be part of the digest, so only runs of one model can tell."""
    models = grouped(rows, lambda row: row.first.model["digest"])
    return any(len({(row.variant["code"], row.variant["file"]) for row in same}) > 1 for same in models)
