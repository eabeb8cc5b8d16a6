"""`adapters report` and `compare`, which read results."""

import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from adapters.cli.arguments import REPORTING, require
from adapters.errors import AdaptersError

commands = Typer()

Folder = Annotated[Path, Argument(help="Every result.json below it is included.")]
Metrics = Annotated[
    list[str] | None, Option("--metric", help="Such as online_acc, all_error or file.py:function. May be repeated.")
]

_NAMING = re.compile(r"((?:[^=(]|\([^)]*\))+)=(.*)", re.DOTALL)  # a label may have "=" within brackets


@commands.command()
def report(
    folder: Folder,
    out: Annotated[Path | None, Option(help="[default: FOLDER/report]")] = None,
    metrics: Metrics = None,
    row: Annotated[
        list[str] | None, Option(help="Only these, in this order, such as tent+la. May be repeated.")
    ] = None,
    name: Annotated[
        list[str] | None, Option(metavar="ROW=TEXT", help="Rename a method or row. May be repeated.")
    ] = None,
    figure_size: Annotated[str | None, Option(metavar="W[xH]", help="In inches; 3.25 is a paper's column.")] = None,
) -> None:
    """Print the leaderboard and the tables, and write them with the figures as Markdown, LaTeX, CSV and HTML."""
    require(*REPORTING)
    from adapters.report import choices, report

    size = None if figure_size is None else choices.figure_size(figure_size)
    report(folder, out, metrics=metrics or (), rows=row or (), names=dict(map(_naming, name or ())), figure_size=size)


@commands.command()
def compare(
    folder: Folder,
    against: Annotated[str, Option(metavar="METHOD", help="The baseline, such as norm or tent+la.")],
    method: Annotated[list[str] | None, Option(help="Only this method. May be repeated. [default: all]")] = None,
    metrics: Metrics = None,
    out: Annotated[Path | None, Option(help="Also write the tables into this folder.")] = None,
) -> None:
    """Print paired differences from one method, with intervals corrected for their number."""
    require(*REPORTING)
    from adapters.report import compare_with

    compare_with(folder, against, out, methods=method or (), metrics=metrics or ())


def _naming(text: str) -> tuple[str, str]:
    if not (match := _NAMING.fullmatch(text)):
        raise AdaptersError(f"{text!r} is not of the form ROW=TEXT.")
    return match[1], match[2]
