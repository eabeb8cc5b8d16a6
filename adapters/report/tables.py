"""The tables of one setting."""

from collections.abc import Iterator, Sequence

from adapters.report import notes, paper
from adapters.report.comparisons import Comparison
from adapters.report.estimates import CONFIDENCE
from adapters.report.labels import heading, phrase, printable
from adapters.report.layout import MISSING, Cell, Section, Table, number, plural, signed, with_best
from adapters.report.rows import Row
from adapters.results.metrics import METRICS, Metric, find_metric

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
_ROOM_FOR_NAMES, _ROOM_FOR_SPREADS = 2, 8  # domains


def section_of(comparison: Comparison, metrics: Sequence[Metric]) -> Section:
    known = [metric for metric in metrics if any(row.estimate(metric).values for row in comparison.rows)]
    tables = [_scores(comparison, metric) for metric in known]
    tables += _tuning(comparison, metrics[0])
    tables += [make(comparison, metric) for make in (_gains, _against_paper) for metric in known]
    tables = [table for table in tables if table.lines]
    if tables:
        lacking = [f"No run here has {metric.name}." for metric in metrics if metric not in known]
        tables[0].advice = notes.advice(comparison) + lacking
    return Section(comparison.title, notes.identity(comparison), tables)


def companions(metric: Metric) -> list[Metric]:
    """What must stand beside a metric: a method that never moves has the best PeAR, and AllAcc hides the stream."""
    if metric.name == "pear":
        return [METRICS["all_acc"], METRICS["updated"], METRICS["all_acc_bound"]]
    kind = "error" if metric.name.endswith("_error") else "acc"
    names = ["online", "unstreamed"] if metric.name == f"all_{kind}" else ["all"]
    return [*(find_metric(f"{name}_{kind}") for name in names), METRICS["all_acc_bound"]]


def _scores(comparison: Comparison, metric: Metric) -> Table:
    rows, columns = comparison.rows, _columns(comparison)
    beside = [other for other in companions(metric) if any(row.estimate(other).values for row in rows)]
    seeds, roomy = {len(row.runs) for row in rows}, len(comparison.domains) <= _ROOM_FOR_SPREADS

    def line(row: Row) -> list[Cell]:
        return [
            Cell(f"{rows[row]} {notes.marks([(comparison, row)])}".rstrip()),
            *(_mean(row, metric, domain, spread=roomy or domain is None) for domain in columns),
            *(number(row.mean(other), other.digits) for other in beside),
            *([number(len(row.runs), 0)] if len(seeds) > 1 else []),
        ]

    over = plural(max(seeds), "seed") if len(seeds) == 1 else "seeds"
    signs = [0, *(_sign(each) for each in [metric] * len(columns) + beside), 0]
    caveats = notes.caveats((comparison, row) for row in rows)
    if any(other.name.startswith("unstreamed") for other in beside):
        caveats.append("Unstreamed leaves the stream's images out.")
    if metric.name == "pear" and any(len(each.curve.step) == 2 for row in rows for each in row.first.domains.values()):
        caveats.append("With one evaluation point, PeAR is 0 whatever the method does.")
    return Table(
        metric.name,
        heading(metric) + (f", mean ± standard deviation over {over}" if max(seeds) > 1 else ", one seed"),
        ["Method", *_headings(columns), *(other.title for other in beside), *["Seeds"] * (len(seeds) > 1)],
        with_best([line(row) for row in rows], signs),
        caveats,
    )


def _tuning(comparison: Comparison, metric: Metric) -> Iterator[Table]:
    """A table for each way of choosing, so that its caption is true of every line."""
    lines: dict[str, list[list[Cell]]] = {}
    for row, label in comparison.rows.items():
        if not (chosen := row.selection) or chosen.role == "defaults":
            continue
        scores = [trial.score for trial in chosen.trials if trial.score is not None]
        worst = number((min if chosen.better == "higher" else max)(scores), chosen.digits)
        untuned = comparison.untuned(row)
        shared = row.replicates.keys() & untuned.replicates.keys() if untuned else set()
        caption = (
            f"Tuning: the best and worst {chosen.metric} of the trials on {', '.join(chosen.domains)} "
            f"({plural(len(chosen.seeds), 'seed')}), then {heading(metric)} on the test domains"
        )
        options = chosen.trials[chosen.winner].options
        lines.setdefault(printable(caption), []).append(
            [
                Cell(str(label)),
                Cell(", ".join(phrase(*option) for option in options.items()) or "defaults"),
                number(len(chosen.trials) - 1, 0),
                number(chosen.trials[chosen.winner].score, chosen.digits),
                worst if len(scores) == len(chosen.trials) else Cell("diverged"),
                number(untuned.mean(metric, among=shared) if untuned and shared else None, metric.digits),
                number(row.mean(metric, among=shared), metric.digits),
            ]
        )
    header = ["Method", "Chosen", "Trials", "Best", "Worst", "Defaults", "Tuned"]
    for caption, each in lines.items():
        best = with_best(each, [0] * 5 + [_sign(metric)] * 2)
        yield Table("tuning", caption, header, best, ["The published defaults compete besides the trials."])


def _gains(comparison: Comparison, metric: Metric) -> Table:
    columns, digits = _columns(comparison), metric.digits + 1
    lines = []
    for row, label in comparison.rows.items():
        if overall := comparison.gain(row, metric):
            gains = [gain.mean for domain in columns if (gain := comparison.gain(row, metric, domain))]
            interval = " to ".join(signed(end, digits) for end in overall.interval or ())
            cells = [Cell(signed(gain, digits), value=gain) for gain in gains]
            lines.append([Cell(str(label)), *cells, Cell(interval or MISSING), number(len(overall.values), 0)])
    header = ["Method", *_headings(columns), f"{CONFIDENCE:.0%} interval", "Pairs"]
    caption = f"{metric.title} with LA minus without, paired by benchmark and seed"
    if all(line[-2].text == MISSING for line in lines):
        return Table(f"{metric.name} gain", f"{caption}, one pair", header[:-2], [line[:-2] for line in lines])
    uncorrected = ["Intervals are not corrected for the number of rows."] * (len(lines) > 1)
    return Table(f"{metric.name} gain", caption, header, lines, uncorrected)


def _against_paper(comparison: Comparison, metric: Metric) -> Table:
    published = {
        row: figures
        for row in comparison.rows
        if (figures := {domain: value for (name, domain), value in paper.published(row).items() if name == metric.name})
    }
    columns = [domain for domain in [*comparison.domains, None] if any(domain in each for each in published.values())]

    def cell(row: Row, domain: str | None) -> Cell:
        if (figure := published[row].get(domain)) is None:
            return Cell(MISSING)
        return Cell(f"{figure:g}", f"({signed(row.estimate(metric, domain).mean - figure)})", figure)

    return Table(
        f"{metric.name} paper",
        f"The paper's {metric.title} (and ours minus it)",
        ["Method", *_headings(columns)],
        [[Cell(str(comparison.rows[row])), *(cell(row, domain) for domain in columns)] for row in published],
        [printable(note) for note in paper.notes(comparison.first)] if published else [],
    )


def _columns(comparison: Comparison) -> Sequence[str | None]:
    """The last column is always the overall score. A single domain is its own average."""
    return [*comparison.domains, None] if len(comparison.domains) > 1 else comparison.domains


def _headings(columns: Sequence[str | None]) -> list[str]:
    short = _SHORT_NAMES if len(columns) > _ROOM_FOR_NAMES + 1 else {}
    return ["Average" if domain is None else printable(short.get(domain, domain)) for domain in columns]


def _mean(row: Row, metric: Metric, domain: str | None, spread: bool) -> Cell:
    deviation = row.estimate(metric, domain).spread if spread else None
    return number(
        row.mean(metric, domain), metric.digits, "" if deviation is None else f"± {deviation:.{metric.digits}f}"
    )


def _sign(metric: Metric) -> int:
    return metric.sign if metric.better else 0
