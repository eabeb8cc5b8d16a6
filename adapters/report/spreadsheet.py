"""report.csv: a line for each row and domain, with every figure unrounded."""

import csv
import io
import json
from typing import Any

from adapters.report import paper
from adapters.report.comparisons import Comparison
from adapters.report.facts import CONDITIONS, without
from adapters.report.labels import printable
from adapters.report.rows import Row
from adapters.report.tables import METRICS
from adapters.runs.result import Scores


def render(comparisons: list[Comparison]) -> bytes:
    lines = [_line(each, row, domain) for each in comparisons for row in each.rows for domain in [*each.domains, None]]
    text = io.StringIO()
    writer = csv.DictWriter(text, list(lines[0]))
    writer.writeheader()
    writer.writerows({name: _inert(value) for name, value in line.items()} for line in lines)
    return text.getvalue().encode()


def _line(comparison: Comparison, row: Row, domain: str | None) -> dict[str, Any]:
    line = {
        "setting": comparison.title,
        **{name: comparison.setting[name] for name in ("dataset", "severity", "cir", "scenario", "origin")},
        "nonstandard": "; ".join(comparison.setting["nonstandard"]),
        "model": row.first.model["name"],
        "label": str(comparison.rows[row]),
        **{name: row.variant[name] for name in ("method", "la", *CONDITIONS)},
        "options": json.dumps(without(row.variant, "method", "la", *CONDITIONS)),
        "fingerprints": ";".join(result.benchmark.fingerprint for result in row.results),
        "seeds": len(row.results),
        "below_norm": comparison.below_norm(row) if comparison.control(row) else None,
        "hardly_updates": row.hardly_updates,
        "domain": "average" if domain is None else domain,
    }
    for metric in Scores.model_fields:
        estimate = row.estimate(metric, domain)
        line |= {metric: estimate.mean if estimate.values else None, f"{metric}_sd": estimate.spread}
    published = paper.published(row)
    for metric in METRICS:
        gain, figure = comparison.gain(row, metric, domain), published.get((metric, domain))
        low, high = (gain and gain.interval) or (None, None)
        line |= {
            "pairs": gain and len(gain.values),
            f"{metric}_gain": gain and gain.mean,
            f"{metric}_gain_low": low,
            f"{metric}_gain_high": high,
            f"{metric}_paper": figure,
            f"{metric}_minus_paper": None if figure is None else line[metric] - figure,
        }
    return line


def _inert(value: Any) -> Any:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
