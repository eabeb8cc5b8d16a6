"""The `streams` command."""

import typer

from streams.cli import build, examine, export, share
from streams.console import run_command

app = typer.Typer(
    help="Build, check and share benchmarks for test-time adaptation.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in (build, examine, share, export):
    app.add_typer(module.commands)


def main() -> None:
    run_command(app)
