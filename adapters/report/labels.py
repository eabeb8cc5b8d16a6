"""Names for rows and settings: short, yet never the same for two things that differ."""

import hashlib
from collections import defaultdict
from pathlib import PurePath
from typing import Any, NamedTuple

from boltons.iterutils import flatten, unique

from adapters.report.facts import CONDITIONS, Facts, differing, grouped, without
from adapters.report.layout import printable
from adapters.report.parts import Parts
from adapters.report.rows import Row
from adapters.results.metrics import Metric
from adapters.results.result import Result
from adapters.results.spec import EVALUATION_POINTS

# How methods' papers write their names, in the order of a table. Any other follows, under its own name.
_ORDER = (
    "source norm norm_alpha norm_ema UnMix LAME T3A NEO StatA TDA ZERO TENT ETA EATA SAR DeYO RPL COME ZeroSiam SPA "
    "DELTA NOTE MEMO UniEnt RDumb ROID CMF ASR ASR_ETA Reservoir CoTTA RoTTA TRIBE PeTTA AdaContrast SANTA RMT FOA "
    "DPCore steady pan trio"
)
METHODS = {name.lower(): name for name in _ORDER.split()}
SYMBOLS = {"tau": "τ", "alpha": "α", "cir": "CIR"}
USUAL = {"precision": "fp32", "eval_points": EVALUATION_POINTS, "holdout_stats": "holdout"}
NEVER_BEGAN = "never began"

_DIGESTS = ("file", "content", "digest", "source", "code", "source_images")


class Label(NamedTuple):
    method: str
    parts: Parts
    detail: str = ""  # what sets this variant apart from the others
    trains: bool = True
    shown: str = ""  # the user's name for it
    method_shown: str = ""  # and for its method

    @property
    def full(self) -> str:
        name = f"{self.method}{self.parts}"
        return f"{name} ({self.detail})" if self.detail else name

    @property
    def family(self) -> str:
        return self.method_shown or self.method

    def __str__(self) -> str:
        return self.shown or self._replace(method=self.family).full


def heading(metric: Metric) -> str:
    arrow = {"higher": " ↑", "lower": " ↓", None: ""}[metric.better]
    unit = f" ({metric.unit})" if metric.unit else ""
    return printable(metric.title + unit + arrow)


def phrase(name: str, value: Any) -> str:
    if isinstance(value, float):
        value = f"{value:.12g}"
    elif name == "outputs" and value:
        value = f"{len(value)}:{hashlib.sha256(str(value).encode()).hexdigest()[:6]}"
    elif isinstance(value, list | tuple):
        value = " ".join(map(str, value)) or None
    elif (name in _DIGESTS or name.endswith("_code")) and isinstance(value, str):
        value = value[:8]
    elif name == "calibration" and value:
        value = value.split(":")[0].split(",")[0]
    return printable(f"{SYMBOLS.get(name, name)}={'none' if value is None else value}")


def model_name(result: Result) -> str:
    """Without the folder and file of a factory, which mean nothing to a reader."""
    return printable(PurePath(str(result.model["name"])).name.rpartition(":")[2])


def rank(result: Result) -> tuple[int, str]:
    """Our methods in their usual order, then the user's own."""
    ours = result.method in METHODS and not result.method_digest
    return list(METHODS).index(result.method) if ours else len(METHODS), result.method


def kind_of(row: Row) -> Label:
    """What rows share that differ only in LA or in options. Other parts bring options and calibration of their own."""
    result = row.first
    method = result.method if result.method_digest else METHODS.get(result.method, result.method)
    return Label(printable(method), row.parts._replace(la=False))


def label_rows(groups: list[list[Row]], ignored: str | None = None) -> dict[Row, Label]:
    """Each row names what varies among its method's rows in any one group, unless it has the default there."""
    conditions: list[str] = []
    varied: dict[Label, list[str]] = defaultdict(list)
    for rows in groups:
        conditions += [name for name in differing(row.variant for row in rows) if name in CONDITIONS]
        for peers in grouped(rows, kind_of):
            varied[kind_of(peers[0])] += differing(row.given for row in peers)
    untuned = {(kind_of(row), row.parts) for row in flatten(groups) if not row.selection}

    def label(row: Row, also: list[str]) -> Label:
        kind = kind_of(row)
        names = [name for name in varied[kind] if name in {*row.chosen, "file", "calibration"} & set(row.given)]
        names += [name for name in conditions if row.variant[name] not in (None, USUAL.get(name))] + also
        if row.variant["sampled"]:
            names.append("sampled")
        details = [phrase(name, row.variant.get(name)) for name in unique(names) if name != ignored]
        if row.tuning and (row.tuning != "tuned" or (kind, row.parts) in untuned):
            details.append(row.tuning)
        if row.never_adjusts:
            details.append(NEVER_BEGAN)
        return Label(kind.method, row.parts, ", ".join(details), row.trains)

    labels = {row: label(row, []) for row in flatten(groups)}
    for rows in groups:
        for alike in grouped(rows, lambda row: labels[row].full):
            # Other code may have other defaults, and is then the shorter way to tell them apart.
            by_code = len({row.variant["code"] for row in alike}) == len(alike) > 1
            rest = ["code"] if by_code else differing(_filled([row.variant for row in alike]))
            labels.update({row: label(row, rest) for row in alike})
    return labels


def titles(settings: list[tuple[Facts, Result]]) -> list[str]:
    """The headline of each setting and, where several share one, what differs among them."""
    headlines = [_headline(*pair) for pair in settings]
    facts = _filled([without(setting, "model") | setting["model"] for setting, _ in settings])
    # These mostly repeat what the domains that were run say, so they are the last resort.
    return _told_apart(_told_apart(headlines, [without(each, "built_domains", "source") for each in facts]), facts)


def _told_apart(names: list[str], facts: list[Facts]) -> list[str]:
    longer = []
    for name, own in zip(names, facts, strict=True):
        varied = differing(theirs for other, theirs in zip(names, facts, strict=True) if other == name)
        longer.append(", ".join([name, *(phrase(fact, own[fact]) for fact in varied if own.get(fact))]))
    return longer


def _filled(many: list[Facts]) -> list[Facts]:
    """With None for a name that only others have, as a setting at its default may be absent."""
    blank = dict.fromkeys(name for facts in many for name in facts)
    return [blank | facts for facts in many]


def _headline(setting: Facts, result: Result) -> str:
    settings = result.benchmark.settings
    dataset = printable(settings.definition.title or settings.definition.name)
    if settings.chosen_scenario.is_recorded:
        return ", ".join([dataset, settings.scenario, model_name(result)])
    words = [
        dataset,
        settings.base,
        f"severity {settings.severity}" if settings.corrupted else "",
        f"CIR {setting['cir']:g}" if setting.get("cir") else "",
        f"{len(settings.classes)} chosen classes" if settings.classes else "",
        settings.class_set or ("related classes" if settings.related else ""),
        settings.scenario if settings.scenario != "paper" else "",
        settings.order,
        f"{100 * settings.unknown_share:g}% unknown" if settings.unknown_share else "",
        "" if settings.chosen_protocol.holds_out else settings.chosen_protocol.title,
        model_name(result),
    ]
    return ", ".join(filter(None, words))
