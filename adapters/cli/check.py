"""`adapters check`."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from adapters.cli.arguments import RUNNING, Assignments, require, values
from adapters.errors import AdaptersError
from adapters.results.spec import RunSpec

commands = Typer()


@commands.command()
def check(
    method: Annotated[str, Argument(help="file.py:Class, file.py:function or a method's name.")],
    model: Annotated[str | None, Option(help="[default: a small CNN with random weights]")] = None,
    weights: Annotated[Path | None, Option(help="For --model.")] = None,
    parts: Annotated[list[str] | None, Option("--with", help=RunSpec.model_fields["parts"].description)] = None,
    size: Annotated[int, Option(min=8, max=1024, help="The side of the made-up images.")] = 32,
    assignments: Assignments = None,
) -> None:
    """Run the tests that every built-in method passes: resetting, resuming, predicting, odd batches and --la."""
    require(*RUNNING)
    from adapters.guard.checks import Trial, run_checks, small_model
    from adapters.methods import find_method
    from adapters.models import load_model

    factory = partial(load_model, model, weights) if model else small_model
    failed = 0
    for title, verdict, reason in run_checks(
        Trial(find_method(method)[0], {"parts": parts or (), **values(assignments)}, factory, size)
    ):
        print(f"{verdict:<8}{title}{f': {reason}.' if reason else ''}")
        failed += verdict == "FAILED"
    if failed:
        raise AdaptersError(f"{method} failed {failed} check(s).")
