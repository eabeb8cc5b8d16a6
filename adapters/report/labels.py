"""Names for rows and settings: short, yet never the same for two things that differ."""

from pathlib import PurePath
from typing import Any, NamedTuple

from adapters.report.facts import CONDITIONS, Facts, differing, without
from adapters.report.rows import Row
from adapters.runs.result import Result
from adapters.runs.spec import RunSpec

METHODS = {
    name.lower(): name
    for name in (
        "source",
        "norm",
        "LAME",
        "TENT",
        "ETA",
        "EATA",
        "SAR",
        "DeYO",
        "CoTTA",
        "RDumb",
        "ROID",
        "RoTTA",
        "steady",
    )
}
SYMBOLS = {"tau": "τ", "alpha": "α", "cir": "CIR"}
USUAL = {name: RunSpec.model_fields[name].default for name in ("precision", "eval_points", "holdout_stats")}

_DATASETS = {
    "imagenet_c": "ImageNet-C",
    "cifar100_c": "CIFAR-100-C",
    "cifar10_c": "CIFAR-10-C",
    "domainnet126": "DomainNet-126",
}
_DIGESTS = ("file", "content", "digest")


class Label(NamedTuple):
    method: str
    la: bool
    detail: str  # what sets this variant apart from the others

    def __str__(self) -> str:
        return self.method + " + LA" * self.la + (f" ({self.detail})" if self.detail else "")


def printable(text: str) -> str:
    """A line break or an escape character would be markup in one format or another."""
    return "".join(character if character.isprintable() else " " for character in text)


def phrase(name: str, value: Any) -> str:
    if isinstance(value, float):
        value = f"{value:.12g}"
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


def label_rows(rows: list[Row], ignored: str | None = None) -> dict[Row, Label]:
    """Each row names what varies among its peers, unless it has the default there."""
    conditions = [name for name in differing(row.variant for row in rows) if name in CONDITIONS]
    labels = {}
    for row in rows:
        peers = (peer.variant for peer in rows if method_name(peer.first) == method_name(row.first))
        own = [name for name in differing(peers) if name in {*row.chosen, "file", "calibration"} & set(row.variant)]
        shown = own + [name for name in conditions if row.variant[name] != USUAL.get(name)]
        detail = ", ".join(phrase(name, row.variant[name]) for name in shown if name != ignored)
        labels[row] = Label(method_name(row.first), row.first.la, detail)
    return labels


def titles(settings: list[tuple[Facts, Result]]) -> list[str]:
    """The headline of each setting and, where several share one, what differs among them."""
    headlines = [_headline(*pair) for pair in settings]
    facts = [_flat(setting) for setting, _ in settings]
    # The domains that were built mostly repeat those that were run, so they are the last resort.
    return _told_apart(_told_apart(headlines, [without(each, "built_domains") for each in facts]), facts)


def _told_apart(names: list[str], facts: list[Facts]) -> list[str]:
    longer = []
    for name, own in zip(names, facts, strict=True):
        varied = differing(theirs for other, theirs in zip(names, facts, strict=True) if other == name)
        longer.append(", ".join([name, *(phrase(fact, own[fact]) for fact in varied if own.get(fact))]))
    return longer


def _flat(setting: Facts) -> Facts:
    return without(setting, "model") | setting["model"]


def _headline(setting: Facts, result: Result) -> str:
    parts: list[str] = [_DATASETS.get(setting["dataset"]) or setting["dataset"]]
    parts += [f"severity {setting['severity']}"] * (setting["dataset"] != "domainnet126")
    parts += [f"CIR {setting['cir']:g}"] if setting.get("cir") else []
    parts += [f"{len(setting['classes'])} chosen classes"] * bool(setting["classes"])
    parts += [setting["scenario"]] * (setting["scenario"] != "paper")
    return ", ".join([*parts, model_name(result)])
