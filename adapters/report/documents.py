"""report.md, report.html, report.tex and a .tex for each table. Each escapes every value that its template prints."""

import hashlib
import os
import re
from base64 import b64encode
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from adapters.errors import AdaptersError
from adapters.report.figures import Figure
from adapters.report.layout import Section, file_name
from adapters.results.metrics import Metric

LEDGER = ".report-files"  # the names that the last report wrote, which are all that the next may remove

_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # after a line's end these would be its arguments
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "`": r"\textasciigrave{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "–": "--"}
    | {"τ": r"$\tau$", "α": r"$\alpha$", "β": r"$\beta$", "±": r"$\pm$", "×": r"$\times$", "−": "$-$"}
    | {"†": r"$^\dagger$", "‡": r"$^\ddagger$", "§": r"$^\mathsection$", "¶": r"$^\mathparagraph$"}
    | {"↑": r"$\uparrow$", "↓": r"$\downarrow$"}
)
_MARKDOWN = re.compile(r"[\\`*\[\]<>|#&~$]|(?<![^\W_])_|_(?![^\W_])")  # an underscore within a word is only that

_ESCAPING: dict[str, dict[str, Any]] = {
    "md": {"finalize": lambda value: _MARKDOWN.sub(r"\\\g<0>", str(value))},
    "tex": {
        "finalize": lambda value: str(value).translate(_LATEX),
        "variable_start_string": "<<",
        "variable_end_string": ">>",
        "comment_start_string": "<#",
        "comment_end_string": "#>",
    },
    "html": {"autoescape": True},
}


def render(sections: list[Section], figures: list[Figure], metrics: Sequence[Metric]) -> dict[str, bytes]:
    """The files by name. Each table's name becomes that of its own file."""
    used = {"report"}
    tables = [(section, table) for section in sections for table in section.tables]
    for section, table in tables:
        words = table.name if table.name == section.title.lower() else f"{table.name} {section.title}"
        table.name = file_name(words, used)
    script = files("adapters.report").joinpath("templates/tables.js").read_text(encoding="utf-8")
    digest = b64encode(hashlib.sha256(script.encode()).digest()).decode()  # the page may run this script alone
    values = {"sections": sections, "figures": figures, "metrics": metrics, "script": script, "script_digest": digest}
    texts = {f"report.{kind}": _template("report", kind).render(values) for kind in _ESCAPING}
    alone = _template("table", "tex")
    texts |= {f"{table.name}.tex": alone.render(section=each, table=table) for each, table in tables if table.lines}
    pictures = {f"{each.name}.{kind}": getattr(each, kind) for each in figures for kind in ("pdf", "png")}
    return {name: text.encode() for name, text in texts.items()} | pictures


def replace_report(out: Path, contents: dict[str, bytes]) -> None:
    if out.exists() and not out.is_dir():
        raise AdaptersError(f"{out} is a file. Choose a folder as --out.")
    out.mkdir(parents=True, exist_ok=True)
    ledger = out / LEDGER
    earlier = set(ledger.read_text(errors="replace").splitlines()) if ledger.exists() else set()
    present = set(os.listdir(out))
    if foreign := sorted((present - earlier) & set(contents)):
        raise AdaptersError(f"{out / foreign[0]} was not written by a report. Move it away, or choose another --out.")
    for name in present & earlier:
        (out / name).unlink()
    ledger.write_text("".join(f"{name}\n" for name in contents))  # first, so that an interrupted report can be replaced
    for name, content in contents.items():
        (out / name).write_bytes(content)


def _template(name: str, kind: str) -> Template:
    options: dict[str, Any] = {"undefined": StrictUndefined, "trim_blocks": True, "keep_trailing_newline": True}
    environment = Environment(loader=PackageLoader("adapters.report"), **options, **_ESCAPING[kind])
    environment.filters["base64"] = lambda content: b64encode(content).decode()
    return environment.get_template(f"{name}.{kind}.jinja")
