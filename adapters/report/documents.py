"""report.md, report.tex and report.html. Each escapes every value that its template prints."""

import re
from base64 import b64encode
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from adapters.report.figures import Figure
from adapters.report.tables import Section

_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # after a line's end these would be its arguments
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "`": r"\textasciigrave{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "–": "--"}
    | {"τ": r"$\tau$", "α": r"$\alpha$", "±": r"$\pm$", "×": r"$\times$", "−": "$-$"}
    | {"†": r"$^\dagger$", "‡": r"$^\ddagger$", "↑": r"$\uparrow$", "↓": r"$\downarrow$"}
)
_MARKDOWN = re.compile(r"[\\`*\[\]<>|#&~$]|(?<![^\W_])_|_(?![^\W_])")  # an underscore within a word is only that

_ESCAPING: dict[str, dict[str, Any]] = {
    "report.md": {"finalize": lambda value: _MARKDOWN.sub(r"\\\g<0>", str(value))},
    "report.tex": {
        "finalize": lambda value: str(value).translate(_LATEX),
        "variable_start_string": "<<",
        "variable_end_string": ">>",
        "comment_start_string": "<#",
    },
    "report.html": {"autoescape": True},
}


def render(sections: list[Section], figures: list[Figure]) -> dict[str, bytes]:
    documents = {}
    for name, escaping in _ESCAPING.items():
        environment = Environment(
            loader=PackageLoader("adapters.report"),
            undefined=StrictUndefined,
            trim_blocks=True,
            keep_trailing_newline=True,
            **escaping,
        )
        environment.filters["base64"] = lambda content: b64encode(content).decode()
        documents[name] = environment.get_template(f"{name}.jinja").render(sections=sections, figures=figures).encode()
    return documents
