"""`adapters run`."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field
from typer import Argument, Option, Typer

import streams
from adapters.cli.arguments import FLAG_NAMES, RUNNING, Assignments, Overwrite, require, values
from adapters.results.result import RESULT
from adapters.results.spec import RunSpec

commands = Typer()


class _Shorthands(BaseModel):
    """The commonest of what --set reaches. Their checks and defaults are with the method, which needs torch."""

    lr: float | None = Field(None, description="The learning rate. The default is the published one.")
    optimizer: str | None = Field(None, description="sgd or adam. The default is the published one.")
    tau: float | None = Field(None, description="With --la, the adjustment's strength.")
    alpha: float | None = Field(None, description="With --la, the weight of the old prior.")
    warmup: int | None = Field(None, description="With --la, the steps before the adjustment begins.")
    prior: str | None = Field(None, description="With --la: prediction, softmax or oracle.")
    pan: bool = Field(False, description="Train on prior-adjusted statistics.")


@commands.command()
@streams.with_flags(RunSpec, skip=["options", "trajectory"], names=FLAG_NAMES)
@streams.with_flags(_Shorthands)
def run(
    benchmark: Annotated[str, Argument(help=RunSpec.model_fields["benchmark"].description)],
    *,
    assignments: Assignments = None,
    out: Annotated[Path, Option(help="The folder for result.json.")],
    overwrite: Overwrite = False,
    **given: Any,
) -> None:
    """Run one method on a benchmark. A killed run goes on from its last evaluation point."""
    require(*RUNNING)
    from adapters.runs.runner import execute

    spec = RunSpec.parse(benchmark=benchmark, options=values(assignments), **given)
    result, reused = execute(spec, out, overwrite)
    print(result.table())
    if spec.clean_images and not result.source_images:
        print(f"Note: {result.method} takes no source images, so --clean-images was not read.")
    print(f"{out / RESULT} already held this run." if reused else f"Wrote {out / RESULT}.")
