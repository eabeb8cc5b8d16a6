"""Our figures beside the published ones, and whether the seeds' spread explains the difference."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

from boltons.iterutils import bucketize, flatten, unique

from adapters.report import documents, terminal
from adapters.report.estimates import CONFIDENCE, Estimate, Uncertainty
from adapters.report.labels import METHODS, heading, phrase
from adapters.report.layout import (
    MISSING,
    Cell,
    Section,
    Table,
    first_few,
    number,
    printable,
    signed,
    table_of,
    with_best,
)
from adapters.report.parts import Parts
from adapters.report.tables import domain_headings
from adapters.results.metrics import Metric
from adapters.results.spec import Role, RunSpec
from adapters.studies.finished import Finished, mean_of
from adapters.studies.setting import Figure, Line, Setting, Sheet

FOLDER = "tables"
_MOST_DOMAINS = 20  # that fit across a page
_CHANGE_NO_NUMBER = RunSpec.names(Role.PLACEMENT, Role.OUTPUT)


@dataclass(frozen=True)
class Filled:
    """A row has no runs unless all of them finished, so that it is never over fewer benchmarks than was published."""

    line: Line
    metric: Metric
    domains: Sequence[str]  # that its mean is over, if not all that were run
    runs: list[list[Finished]]  # for each seed

    @property
    def name(self) -> str:
        method, *switches = self.line.row.split("+")
        parts = Parts.of("la" in switches, dict.fromkeys(switches, True))
        words = f"{method if self.is_own else METHODS.get(method, method)}{parts}"
        return printable(f"{words} (added)" if self.line.is_added else words)

    @property
    def is_own(self) -> bool:
        return any(run.result.method_digest for run in flatten(self.runs))

    def estimate(self, domain: str | None = None) -> Estimate | None:
        domains = [domain] if domain else self.domains
        scores = [mean_of(self._score(run, domains) for run in runs) for runs in self.runs]
        known = [score for score in scores if score is not None]
        return Estimate(known) if known and known == scores else None

    def ours(self, domain: str | None = None) -> Cell:
        if not (estimate := self.estimate(domain)):
            return Cell(MISSING)
        spread = "" if domain or estimate.spread is None else f"± {estimate.spread:.2f}"
        return number(estimate.mean, self.metric.digits, spread)

    def _score(self, run: Finished, domains: Sequence[str]) -> float | None:
        scores = run.by_domain(self.metric)
        return mean_of(map(scores.get, domains or scores))


def report_reproduction(
    setting: Setting, sheets: list[Sheet], out: Path, finished: Collection[str], changes: Mapping[str, Any]
) -> None:
    """Print the tables, and write them into `out`. `changes` are the options that the user gave to every run."""
    runs = {name: Finished.read(out / name) for name in finished}
    changed = [phrase(name, value) for name, value in changes.items() if name not in _CHANGE_NO_NUMBER]
    departures = [*setting.departures, *([f"Every run was given {', '.join(changed)}."] if changed else [])]
    sections, has_all_domains = [], "domains" not in changes
    for sheet in sheets:
        domains = sheet.domains if has_all_domains else ()
        rows = [Filled(line, sheet.metric, domains, _runs_of(line, runs)) for line in sheet.lines]
        tables = [_means(rows, len(setting.seeds), has_all_domains), *_by_domain(rows)]
        tables[0].notes += map(printable, unique([*departures, *_notes(rows)]))
        facts = ", ".join([sheet.model, *(phrase(*fact) for fact in sheet.where.items())])
        sections.append(Section(printable(f"{setting.title}: {facts}"), _identity(rows), tables))
    metrics = unique(sheet.metric for sheet in sheets)
    documents.replace_report(out / FOLDER, documents.render(sections, [], metrics))
    terminal.show(sections)
    print(f"The tables are in {out / FOLDER}, as LaTeX, Markdown and HTML.")


def verdict(ours: Estimate, figure: Figure, published_seeds: int) -> str:
    """Whether two means over seeds could lie so far apart by chance, if both have the spread that one has shown."""
    rounding = 10 ** int(Decimal(repr(figure.mean)).as_tuple().exponent) / 2
    distance, seeds = abs(ours.mean - figure.mean), len(ours.values)
    spread, freedom = (figure.spread, published_seeds - 1) if ours.spread is None else (ours.spread, seeds - 1)
    if spread is None or not freedom:
        return "equal, as rounded" if distance <= rounding else "unknown with one seed"
    margin = rounding + Uncertainty(spread * math.sqrt(1 / seeds + 1 / published_seeds), freedom).interval(0)[1]
    return f"{'yes' if distance <= margin else 'no'}, up to {margin:.2f}"


def _runs_of(line: Line, runs: Mapping[str, Finished]) -> list[list[Finished]]:
    if not all(name in runs for name in flatten(line.runs)):
        return []
    return [[runs[name] for name in names] for names in line.runs]


def _means(rows: list[Filled], published_seeds: int, has_all_domains: bool) -> Table:
    metric = rows[0].metric
    columns = [
        ("Method", [Cell(row.name) for row in rows]),
        ("Ours", with_best([row.ours() for row in rows], metric.direction)),
        ("Seeds", [number(len(row.runs) or None, 0) for row in rows]),
    ]
    if not any(row.line.figure for row in rows):
        return table_of("means", heading(metric), columns, ["No figures were published to compare these with."])
    if not has_all_domains:
        return table_of("means", heading(metric), columns, ["The published means are over all of the domains."])

    def comparison(row: Filled) -> list[Cell]:
        if not (figure := row.line.figure):
            return [Cell(MISSING)] * 3
        published = Cell(str(figure.mean), "" if figure.spread is None else f"± {figure.spread}", figure.mean)
        if not (ours := row.estimate()):
            return [published, Cell(MISSING), Cell(MISSING)]
        difference = Cell(signed(ours.mean - figure.mean), value=ours.mean - figure.mean)
        return [published, difference, Cell(verdict(ours, figure, published_seeds))]

    cells = map(list, zip(*map(comparison, rows), strict=True))
    columns += zip(["Published", "Difference", "Seeds explain it"], cells, strict=True)
    sources = bucketize([row for row in rows if row.line.figure], lambda row: row.line.figure.source)
    notes = [f"Published{_of(cited, rows)}: {printable(source)}." for source, cited in sources.items()]
    notes.append(f"± is the standard deviation over seeds, and 'up to' what it explains at {CONFIDENCE:.0%}.")
    return table_of("means", f"{heading(metric)}, beside the published figures", columns, notes)


def _by_domain(rows: list[Filled]) -> Iterator[Table]:
    if not (ran := [row for row in rows if row.runs]):
        return
    metric = ran[0].metric
    domains = ran[0].domains or list(ran[0].runs[0][0].by_domain(metric))
    if not 1 < len(domains) <= _MOST_DOMAINS:
        return
    names = ("Method", [Cell(row.name) for row in ran])
    titles = list(zip(domain_headings([*domains, None]), [*domains, None], strict=True))
    columns = [(title, with_best([row.ours(domain) for row in ran], metric.direction)) for title, domain in titles]
    yield table_of("domains", f"{heading(metric)} by domain", [names, *columns])

    def published(row: Filled, figure: Figure, domain: str) -> Cell:
        if (value := figure.by_domain.get(domain)) is None or not (ours := row.estimate(domain)):
            return Cell(MISSING)
        return Cell(str(value), f"({signed(ours.mean - value)})", value)

    known = [(row, figure) for row in ran if (figure := row.line.figure) and figure.by_domain]
    lines = [[Cell(row.name), *(published(row, figure, domain) for domain in domains)] for row, figure in known]
    caption = f"The published {metric.title} by domain (and ours minus it)"
    yield Table("published domains", printable(caption), ["Method", *(title for title, _ in titles[:-1])], lines)


def _notes(rows: list[Filled]) -> Iterator[str]:
    """What else sets our runs apart from the published ones, and why a row has none."""
    facts = [(row, fact) for row in rows for run in flatten(row.runs) for fact in _facts(run)]
    facts += [(row, f"Not run: it {row.line.absence or 'failed'}.") for row in rows if not row.runs]
    ran = [row for row in rows if row.runs]
    for fact, pairs in bucketize(facts, lambda pair: pair[1]).items():
        names = unique(row.name for row, _ in pairs)
        yield fact if names == [row.name for row in ran] else f"{', '.join(names)}. {fact}"


def _facts(run: Finished) -> Iterator[str]:
    result, benchmark = run.result, run.result.benchmark
    if benchmark.origin == "corrupted" and benchmark.settings.corrupted:
        yield "The corruptions were drawn by tta-streams, so the images are not the released ones."
    for reason in benchmark.nonstandard:
        yield f"The images are not the standard set: {reason}."
    if result.run.weights:
        yield f"The weights are those in {result.run.weights.name}."
    if result.calibration:
        yield f"Before the stream: {result.calibration}."
    yield from result.notes


def _of(some: list[Filled], rows: list[Filled]) -> str:
    return "" if len(some) == sum(bool(row.line.figure) for row in rows) else f" for {', '.join(r.name for r in some)}"


def _identity(rows: list[Filled]) -> str:
    results = [run.result for row in rows for run in flatten(row.runs)]
    names = unique(each.benchmark.identifier for each in results)
    return f"Benchmarks: {first_few(names, ', ') or 'none'}."
