"""The marks beside a row's name, and the sentences under a table. Each appears only where it applies."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from adapters.report.comparisons import Comparison
from adapters.report.facts import CONDITIONS, differing, grouped
from adapters.report.labels import USUAL, kind_of, phrase, printable
from adapters.report.layout import plural
from adapters.report.rows import HARDLY, Row
from adapters.results.reading import steps_of

_MOST_NAMED = 3
_ORIGINS = {"released": "images as released", "corrupted": "images corrupted by tta-streams"}


class Mark(NamedTuple):
    sign: str
    applies: Callable[[Comparison, Row], bool]
    meaning: str


MARKS = (
    Mark("†", Comparison.below_norm, "Lower AllAcc than norm (batch statistics, no training){where}."),
    Mark("‡", lambda _, row: row.hardly_updates, f"Updated on fewer than {HARDLY}% of its steps{{where}}."),
    Mark("§", lambda _, row: row.fails_online, "Online accuracy below half of AllAcc on some domain."),
    Mark("¶", lambda _, row: row.uses_source_data, "Uses clean source images."),
)

Placed = tuple[Comparison, Row]


def marks(rows: Iterable[Placed]) -> str:
    rows = list(rows)
    return "".join(mark.sign for mark in MARKS if any(mark.applies(*row) for row in rows))


def caveats(rows: Iterable[Placed]) -> list[str]:
    """What a reader of these rows' scores must know."""
    rows = list(rows)
    comparisons, signs = list(dict.fromkeys(comparison for comparison, _ in rows)), marks(rows)
    where = " in some setting" * (len(comparisons) > 1)
    notes = [f"{mark.sign} {mark.meaning.format(where=where)}" for mark in MARKS if mark.sign in signs]
    if any(row.variant["tuning"] == "oracle" for _, row in rows):
        notes.append("Oracle: its options were chosen on test data.")
    if any(row.variant["sampled"] for _, row in rows):
        notes.append(
            "Sampled: that share of the hold-out was scored at each point but the first and the last. "
            "Bound limits AllAcc's error at 95%, and PeAR tends to be too high."
        )
    if idle := dict.fromkeys(str(comparison.rows[row]) for comparison, row in rows if row.never_adjusts):
        notes.append(f"LA never began for {'; '.join(idle)}{where}: the stream ends within its warm-up.")
    if any(comparison.setting.get("protocol") == "authors" for comparison in comparisons):
        notes.append("Under the authors' protocol the scored images include those of the stream.")
    if reasons := dict.fromkeys(reason for each in comparisons for reason in each.setting["nonstandard"]):
        notes.append(f"Non-standard source: {'; '.join(reasons)}.")
    if any(map(_source_is_unknown, comparisons)):
        notes.append("The benchmarks of these seeds do not record whether they share one source.")
    return [printable(note) for note in notes]


def cautions(rows: Iterable[Placed]) -> list[str]:
    """The results' own notes, each once, after the rows that have it."""
    rows = list(rows)
    labels: dict[str, dict[str, None]] = {}
    for comparison, row in rows:
        for note in row.notes:
            labels.setdefault(note, {})[str(comparison.rows[row])] = None
    count = len({str(comparison.rows[row]) for comparison, row in rows})
    return [
        printable(f"{'Every row' if len(names) == count > 1 else '; '.join(names)}: {note}")
        for note, names in labels.items()
    ]


def advice(comparison: Comparison) -> list[str]:
    return [printable(line) for line in dict.fromkeys(_advice(comparison))]


def identity(comparison: Comparison) -> str:
    """What a reader needs to find the same benchmark."""
    setting, rows = comparison.setting, comparison.rows
    results = sorted((each for row in rows for each in row.results), key=lambda each: each.benchmark.settings.seed)
    names = list(dict.fromkeys(f"{each.benchmark.fingerprint}-{each.benchmark.content[:8]}" for each in results))
    more = f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
    parts = [f"Benchmark{'s' * (len(names) > 1)} {', '.join(names[:_MOST_NAMED])}{more}"]
    parts.append(
        _ORIGINS[setting["origin"]] if comparison.first.benchmark.settings.corrupted else "images not corrupted"
    )
    parts += [f"hold-out {100 * setting['holdout']:g}%"] if "holdout" in setting else []
    if len(sizes := {row.variant["batch_size"] for row in rows}) == 1:
        steps = {steps_of(domain) for result in results for domain in result.domains.values()}
        length = plural(max(steps), "step") if len(steps) == 1 else f"{min(steps):,} to {max(steps):,} steps"
        parts.append(f"{length} at batch size {sizes.pop()}")
    return printable("; ".join(parts) + ".")


def _source_is_unknown(comparison: Comparison) -> bool:
    setting = comparison.setting
    contents = {content for row in comparison.rows for content, _ in row.replicates}
    return len(contents) > 1 and not setting["source"]


def _advice(comparison: Comparison) -> Iterator[str]:
    rows = comparison.rows
    if unjudged := [str(label) for row, label in rows.items() if row.trains and not comparison.control(row)]:
        which = f" for {'; '.join(unjudged)}" * any(row.is_norm for row in comparison.every_row)
        yield f"No norm run under the same conditions{which}. Add one to see whether training helps at all."
    varied, usual = differing(row.variant for row in rows), next(iter(rows)).variant
    if shared := [
        phrase(n, usual[n]) for n in CONDITIONS if n in USUAL and n not in varied and usual[n] not in (None, USUAL[n])
    ]:
        yield f"Set for all: {', '.join(shared)}."
    for peers in grouped(rows, kind_of):
        # What varies is in the labels already.
        name, varied = kind_of(peers[0]).full, ["pan", *differing(row.given for row in peers)]
        chosen = {n: value for row in peers for n, value in row.given.items() if n in row.chosen and n not in varied}
        if chosen:
            yield f"Set for {name}: {', '.join(phrase(*option) for option in chosen.items())}."
        if any(len(alike) > 1 for alike in grouped(peers, lambda row: row.first.la)) and not peers[0].selection:
            yield f"Picking the best row of {name} here would be tuning on test data. A recipe's [tune] avoids that."
        if any((row.first.calibration or "").startswith("substitute") for row in peers):
            yield f"{name} was calibrated on the stream's first images, for want of --clean-images."
    for row, label in rows.items():
        domains = [domain for result in row.results for domain in result.domains.values()]
        if resets := sum(domain.resets for domain in domains):
            yield f"{label} returned to the source model {plural(resets, 'time')} in {plural(len(domains), 'stream')}."
    yield from cautions((comparison, row) for row in rows)
    if repeats := sum(row.repeats for row in rows):
        yield f"Results left out because they repeat another's settings and seeds: {repeats}."
