"""The `adapters` command, a file for each subcommand. torch is imported only once one needs it."""

import typer

import streams
from adapters.cli import check, compare, demo, listing, report, run, score, sweep
from adapters.runs.speed.owner import claim_process

app = typer.Typer(
    help="Run test-time adaptation methods on `streams` benchmarks.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in (run, score, sweep, report, compare, check, listing, demo):
    app.add_typer(module.commands)


def main() -> None:
    claim_process()
    streams.run_command(app)
