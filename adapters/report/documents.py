"""report.md, report.html, report.tex and a .tex for each table. Each escapes every value that its template prints."""

import hashlib
import re
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import replace
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from adapters.report.figures import Figure
from adapters.report.layout import Section, Table, file_name
from adapters.results.metrics import Metric

COLUMN_CHARACTERS = 76  # what a paper's column holds in small type
PAGE_LINES = 56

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
    },
    "html": {"autoescape": True},
}


def render(sections: list[Section], figures: list[Figure], metrics: Sequence[Metric]) -> dict[str, bytes]:
    used = {"report"}
    sections = [
        section._replace(tables=[_named(table, section, used) for table in section.tables]) for section in sections
    ]
    script = files("adapters.report").joinpath("templates/tables.js").read_text(encoding="utf-8")
    digest = b64encode(hashlib.sha256(script.encode()).digest()).decode()  # the page may run this script alone
    values = {"sections": sections, "figures": figures, "metrics": metrics, "script": script, "script_digest": digest}
    environments = {kind: _environment(escaping) for kind, escaping in _ESCAPING.items()}
    texts = {
        f"report.{kind}": each.get_template(f"report.{kind}.jinja").render(values)
        for kind, each in environments.items()
    }
    alone = environments["tex"].get_template("table.tex.jinja")
    texts |= {
        f"{table.name}.tex": alone.render(section=each, table=table)
        for each in sections
        for table in each.tables
        if table.lines
    }
    pictures = {f"{each.name}.{kind}": getattr(each, kind) for each in figures for kind in ("pdf", "png")}
    return {name: text.encode() for name, text in texts.items()} | pictures


def _named(table: Table, section: Section, used: set[str]) -> Table:
    words = table.name if table.name == section.title.lower() else f"{table.name} {section.title}"
    return replace(table, name=file_name(words, used))


def _environment(escaping: dict[str, Any]) -> Environment:
    environment = Environment(
        loader=PackageLoader("adapters.report"),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
        **escaping,
    )
    environment.filters["base64"] = lambda content: b64encode(content).decode()
    environment.filters["pages"] = _pages
    environment.tests["wide"] = _is_wide
    return environment


def _pages(lines: list[Any]) -> list[list[Any]]:
    """A float cannot break across pages, so a long table becomes several of equal length."""
    size = -(-len(lines) // -(-len(lines) // PAGE_LINES))
    return [lines[start : start + size] for start in range(0, len(lines), size)]


def _is_wide(table: Table) -> bool:
    columns = zip(table.header, *table.lines, strict=True)
    return sum(max(len(str(cell)) for cell in column) + 1 for column in columns) > COLUMN_CHARACTERS
