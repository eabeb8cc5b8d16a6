"""What the tables say, as plain text that each format escapes for itself."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from adapters.report import paper
from adapters.report.comparisons import Comparison
from adapters.report.estimates import CONFIDENCE, Estimate
from adapters.report.facts import CONDITIONS, differing, grouped
from adapters.report.labels import method_name, phrase, printable
from adapters.report.rows import HARDLY, Row

METRICS = {"all_acc": "AllAcc (%) ↑", "pear": "PeAR (%) ↓"}
BELOW_NORM, HARDLY_UPDATES = "†", "‡"
MISSING = "–"

_SHORT_NAMES = {
    "gaussian_noise": "gauss.",
    "shot_noise": "shot",
    "impulse_noise": "impul.",
    "defocus_blur": "defoc.",
    "glass_blur": "glass",
    "motion_blur": "motion",
    "zoom_blur": "zoom",
    "brightness": "bright.",
    "contrast": "contr.",
    "elastic_transform": "elastic",
    "pixelate": "pixel.",
    "jpeg_compression": "jpeg",
}
_ROOM_FOR_NAMES = 4  # domains


class Cell(NamedTuple):
    text: str
    aside: str = ""  # set smaller, where the format can

    def __str__(self) -> str:
        return f"{self.text} {self.aside}".rstrip()


class Table(NamedTuple):
    caption: str
    header: list[str]
    blocks: dict[str, list[list[Cell]]]  # the lines under each heading
    notes: list[str]


class Section(NamedTuple):
    title: str
    description: str
    tables: list[Table]


def section_of(comparison: Comparison) -> Section:
    tables = [_scores(comparison), _gains(comparison), _against_paper(comparison)]
    title = comparison.title + " (non-standard source)" * bool(comparison.setting["nonstandard"])
    return Section(title, _description(comparison), [table for table in tables if any(table.blocks.values())])


def _description(comparison: Comparison) -> str:
    setting, rows = comparison.setting, comparison.rows
    length = f"{setting['length']:,} positions" if setting["length"] else f"{setting['oversample']:g}× the source"
    images = "as released" if setting["origin"] == "released" else "corrupted by tta-streams"
    varied = differing(row.variant for row in rows)
    shared = [phrase(name, next(iter(rows)).variant[name]) for name in CONDITIONS if name not in varied]
    parts = [f"Images {images}", f"streams of {length}", f"hold-out {100 * setting['holdout']:g}%", *shared]
    return "; ".join(parts) + "."


def _scores(comparison: Comparison) -> Table:
    columns = _columns(comparison)

    def line(row: Row, metric: str) -> list[Cell]:
        marks = BELOW_NORM * comparison.below_norm(row) + HARDLY_UPDATES * row.hardly_updates
        return [
            Cell(f"{comparison.rows[row]} {marks}".rstrip()),
            *(_mean_and_spread(row.estimate(metric, domain)) for domain in columns),
            Cell(f"{row.estimate('updated').mean:.1f}"),
            Cell(str(len(row.results))),
        ]

    repeated = any(len(row.results) > 1 for row in comparison.rows)
    return Table(
        "Hold-out scores" + ": mean ± standard deviation over seeds" * repeated,
        ["Method", *_headings(columns), "Updated (%)", "Seeds"],
        {heading: [line(row, metric) for row in comparison.rows] for metric, heading in METRICS.items()},
        [printable(note) for note in _notes(comparison)],
    )


def _notes(comparison: Comparison) -> Iterator[str]:
    rows = comparison.rows
    if any(map(comparison.below_norm, rows)):
        yield f"{BELOW_NORM} Lower AllAcc than norm, which uses batch statistics and trains nothing."
    if any(row.hardly_updates for row in rows):
        yield f"{HARDLY_UPDATES} Updated on fewer than {HARDLY}% of its steps, so a low PeAR shows no stability."
    if unjudged := [str(label) for row, label in rows.items() if row.trains and not comparison.control(row)]:
        which = f" for {'; '.join(unjudged)}" * any(row.is_norm for row in rows)
        yield f"No norm run under the same conditions{which}. Add one to see whether training helps at all."
    if idle := [str(label) for row, label in rows.items() if row.never_adjusts]:
        yield f"LA never began for {'; '.join(idle)}: the stream ends within its warm-up. Lower --warmup."
    if reasons := comparison.setting["nonstandard"]:
        yield f"Non-standard source: {'; '.join(reasons)}."
    for peers in grouped(rows, lambda row: method_name(row.first)):
        # What varies is in the labels already.
        name, varied = method_name(peers[0].first), differing(row.variant for row in peers)
        chosen = {n: value for row in peers for n, value in row.variant.items() if n in row.chosen and n not in varied}
        if chosen:
            yield f"Set for {name}: {', '.join(phrase(*option) for option in chosen.items())}."
        if "calibration" not in varied and peers[0].first.calibration:
            yield f"Calibration of {name}: {peers[0].first.calibration.replace(':', ',')}."
    if repeats := sum(row.repeats for row in rows):
        yield f"Results left out because they repeat another's settings and seeds: {repeats}."


def _gains(comparison: Comparison) -> Table:
    columns = _columns(comparison)

    def lines(metric: str) -> Iterator[list[Cell]]:
        for row, label in comparison.rows.items():
            if gains := [gain for domain in columns if (gain := comparison.gain(row, metric, domain))]:
                interval = gains[-1].interval
                yield [
                    Cell(str(label)),
                    *(Cell(_signed(gain.mean)) for gain in gains),
                    Cell(" to ".join(map(_signed, interval)) if interval else MISSING),
                    Cell(str(len(gains[-1].values))),
                ]

    return Table(
        "With LA minus without, paired by benchmark and seed",
        ["Method", *_headings(columns), f"{CONFIDENCE:.0%} interval", "Pairs"],
        {heading.replace("%", "points"): list(lines(metric)) for metric, heading in METRICS.items()},
        [],
    )


def _against_paper(comparison: Comparison) -> Table:
    published = {row: paper.published(row) for row in comparison.rows}
    known = {domain for figures in published.values() for _, domain in figures}
    columns = [domain for domain in [*comparison.domains, None] if domain in known]

    def cell(row: Row, metric: str, domain: str | None) -> Cell:
        if (figure := published[row].get((metric, domain))) is None:
            return Cell(MISSING)
        return Cell(f"{figure:g}", f"({_signed(row.estimate(metric, domain).mean - figure)})")

    def lines(metric: str) -> list[list[Cell]]:
        rows = [row for row, figures in published.items() if any(name == metric for name, _ in figures)]
        return [[Cell(str(comparison.rows[row])), *(cell(row, metric, domain) for domain in columns)] for row in rows]

    notes = [f"Figures from {paper.CREDIT}."]
    if weights := comparison.first.run.weights:
        notes.append(printable(f"The weights in {weights.name} are assumed to be the paper's."))
    return Table(
        "The paper's figure (and ours minus it)",
        ["Method", *_headings(columns)],
        {heading: block for metric, heading in METRICS.items() if (block := lines(metric))},
        notes,
    )


def _columns(comparison: Comparison) -> Sequence[str | None]:
    """The last column is always the overall score. A single domain is its own average."""
    return [*comparison.domains, None] if len(comparison.domains) > 1 else comparison.domains


def _headings(columns: Sequence[str | None]) -> list[str]:
    short = _SHORT_NAMES if len(columns) > _ROOM_FOR_NAMES + 1 else {}
    return ["Average" if domain is None else printable(short.get(domain, domain)) for domain in columns]


def _mean_and_spread(estimate: Estimate) -> Cell:
    return Cell(f"{estimate.mean:.1f}", "" if estimate.spread is None else f"± {estimate.spread:.1f}")


def _signed(value: float) -> str:
    return f"{value:+z.2f}".replace("-", "−")
