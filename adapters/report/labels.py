"""Names for rows and settings: short, yet never the same for two things that differ."""

import hashlib
from collections import defaultdict
from pathlib import PurePath
from typing import Any, NamedTuple

from adapters.report.facts import CONDITIONS, EVAL_POINTS, Facts, differing, grouped, without
from adapters.report.rows import Row
from adapters.results.metrics import Metric
from adapters.results.result import Result

# How methods' papers write their names, in the order of a table. Any other follows, under its own name.
_ORDER = (
    "source norm norm_alpha norm_ema UnMix LAME T3A NEO TENT ETA EATA SAR DeYO RPL COME ZeroSiam DELTA NOTE MEMO "
    "RDumb ROID CMF ASR ASR_ETA CoTTA RoTTA TRIBE PeTTA AdaContrast SANTA RMT steady pan"
)
METHODS = {name.lower(): name for name in _ORDER.split()}
SYMBOLS = {"tau": "τ", "alpha": "α", "cir": "CIR"}
USUAL = {"precision": "fp32", "eval_points": EVAL_POINTS, "holdout_stats": "holdout"}
NEVER_BEGAN = "never began"

_DIGESTS = ("file", "content", "digest", "source", "code")


class Label(NamedTuple):
    method: str
    la: bool
    detail: str  # what sets this variant apart from the others
    trains: bool = True
    pan: bool = False  # whether prior-adjusted normalisation is added to it
    shown: str = ""  # the user's name for it
    method_shown: str = ""  # and for its method

    @property
    def full(self) -> str:
        return self.method + " + LA" * self.la + " + pan" * self.pan + (f" ({self.detail})" if self.detail else "")

    @property
    def family(self) -> str:
        return self.method_shown or self.method

    def __str__(self) -> str:
        return self.shown or self._replace(method=self.family).full


def heading(metric: Metric) -> str:
    arrow = {"higher": " ↑", "lower": " ↓", None: ""}[metric.better]
    return printable(metric.title + f" ({metric.unit})" * bool(metric.unit) + arrow)


def printable(text: str) -> str:
    """A line break or an escape character would be markup in one format or another."""
    return "".join(character if character.isprintable() else " " for character in text)


def phrase(name: str, value: Any) -> str:
    if isinstance(value, float):
        value = f"{value:.12g}"
    elif name == "outputs" and value:
        value = f"{len(value)}:{hashlib.sha256(str(value).encode()).hexdigest()[:6]}"
    elif isinstance(value, list | tuple):
        value = " ".join(map(str, value)) or None
    elif name in _DIGESTS and isinstance(value, str):
        value = value[:8]
    elif name == "calibration" and value:
        value = value.split(":")[0].split(",")[0]
    return printable(f"{SYMBOLS.get(name, name)}={'none' if value is None else value}")


def method_name(result: Result) -> str:
    return printable(result.method if result.method_digest else METHODS.get(result.method, result.method))


def model_name(result: Result) -> str:
    """Without the folder and file of a factory, which mean nothing to a reader."""
    return printable(PurePath(str(result.model["name"])).name.rpartition(":")[2])


def rank(result: Result) -> tuple[int, str]:
    """Our methods in their usual order, then the user's own."""
    ours = result.method in METHODS and not result.method_digest
    return list(METHODS).index(result.method) if ours else len(METHODS), result.method


def kind_of(row: Row) -> Label:
    """What rows share that differ only in LA or in options. pan brings its own calibration, so it is a kind apart."""
    return Label(method_name(row.first), la=False, detail="", pan=row.given.get("pan") is True)


def label_rows(groups: list[list[Row]], ignored: str | None = None) -> dict[Row, Label]:
    """Each row names what varies among its method's rows in any one group, unless it has the default there."""
    conditions = dict.fromkeys(n for rows in groups for n in differing(row.variant for row in rows) if n in CONDITIONS)
    varied: dict[Label, dict[str, None]] = defaultdict(dict)
    for peers in (peers for rows in groups for peers in grouped(rows, kind_of)):
        varied[kind_of(peers[0])] |= dict.fromkeys(differing(row.given for row in peers))
    untuned = {(kind_of(row), row.first.la) for rows in groups for row in rows if not row.selection}

    def label(row: Row, also: list[str]) -> Label:
        kind, role = kind_of(row), row.variant["tuning"]
        own = [name for name in varied[kind] if name in {*row.chosen, "file", "calibration"} & set(row.given)]
        shown = own + [name for name in conditions if row.variant[name] not in (None, USUAL.get(name))] + also
        shown += ["sampled"] if row.variant["sampled"] else []
        parts = [phrase(name, row.variant.get(name)) for name in dict.fromkeys(shown) if name != ignored]
        parts += [role] * bool(role and (role != "tuned" or (kind, row.first.la) in untuned))
        parts += [NEVER_BEGAN] if row.never_adjusts else []
        return kind._replace(la=row.first.la, detail=", ".join(parts), trains=row.trains)

    labels: dict[Row, Label] = {}
    for alike in (alike for rows in groups for alike in grouped(rows, lambda row: label(row, []).full)):
        names = dict.fromkeys(name for row in alike for name in row.variant)
        rest = differing(names | row.variant for row in alike)
        # Other code may have other defaults, and is then the shorter way to tell them apart.
        codes = len({row.variant["code"] for row in alike}) == len(alike) > 1
        labels |= {row: label(row, ["code"] if codes else rest) for row in alike}
    return {row: labels[row] for rows in groups for row in rows}


def titles(settings: list[tuple[Facts, Result]]) -> list[str]:
    """The headline of each setting and, where several share one, what differs among them."""
    headlines = [_headline(*pair) for pair in settings]
    facts = [_flat(setting) for setting, _ in settings]
    names = dict.fromkeys(name for each in facts for name in each)  # a setting at its default may be absent
    facts = [names | each for each in facts]
    # These mostly repeat what the domains that were run say, so they are the last resort.
    return _told_apart(_told_apart(headlines, [without(each, "built_domains", "source") for each in facts]), facts)


def _told_apart(names: list[str], facts: list[Facts]) -> list[str]:
    longer = []
    for name, own in zip(names, facts, strict=True):
        varied = differing(theirs for other, theirs in zip(names, facts, strict=True) if other == name)
        longer.append(", ".join([name, *(phrase(fact, own[fact]) for fact in varied if own.get(fact))]))
    return longer


def _flat(setting: Facts) -> Facts:
    return without(setting, "model") | setting["model"]


def _headline(setting: Facts, result: Result) -> str:
    settings = result.benchmark.settings
    parts = [printable(settings.record.title or settings.record.name), *filter(None, [settings.base])]
    parts += [f"severity {settings.severity}"] * settings.corrupted
    parts += [f"CIR {setting['cir']:g}"] if setting.get("cir") else []
    parts += [f"{len(settings.classes)} chosen classes"] * bool(settings.classes)
    parts += [settings.class_set] if settings.class_set else ["related classes"] * settings.related
    parts += [settings.scenario] * (settings.scenario != "paper")
    parts += ["authors' protocol"] * (settings.protocol == "authors")
    return ", ".join([*parts, model_name(result)])
