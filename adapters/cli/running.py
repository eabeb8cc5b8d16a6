"""`adapters run` and `score`, which write results."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field
from typer import Argument, Option, Typer

import streams
from adapters.cli.arguments import RUNNING, Assignments, require, values
from adapters.cli.sweeping import Sweeping, conclude
from adapters.errors import AdaptersError
from adapters.results.result import RESULT
from adapters.results.spec import Role, RunSpec

commands = Typer()

FLAG_NAMES = {"domains": "--domain", "parts": "--with"}
Overwrite = Annotated[bool, Option("--overwrite", help="Set aside a different result in --out.")]
Share = Annotated[str, Option("--part", metavar="I/N", help=Sweeping.model_fields["part"].description)]
Jobs = Annotated[int, Option(min=1, max=256, help="Runs at once on each GPU, or on the CPU.")]


class _Shorthands(BaseModel):
    """The commonest of what --set reaches. Their checks and defaults are with the method, which needs torch."""

    lr: float | None = Field(None, description="The learning rate. The default is the published one.")
    optimizer: str | None = Field(None, description="sgd or adam. The default is the published one.")
    tau: float | None = Field(None, description="With --la, the adjustment's strength.")
    alpha: float | None = Field(None, description="With --la, the weight of the old prior.")
    warmup: int | None = Field(None, description="With --la, the steps before the adjustment begins.")
    prior: str | None = Field(None, description="With --la: prediction, softmax or oracle.")
    pan: bool = Field(False, description="Train on prior-adjusted statistics.")
    em: bool = Field(False, description="Correct the stream's predictions for label shift, by online EM.")
    monitor: bool = Field(False, description="Estimate without labels whether the method beats the unadapted model.")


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


@commands.command()
@streams.with_flags(RunSpec, only=[*sorted(RunSpec.names(Role.SCORING)), "device"], names=FLAG_NAMES)
def score(
    folder: Annotated[Path, Argument(help="The --out of a finished run, or a folder of them such as a sweep's.")],
    out: Annotated[Path, Option(help="Another folder, for the new results.")],
    eval_points: Annotated[
        str | None, Option(metavar="N|protocol", help="A number that divides 100, or the protocol's points.")
    ] = None,
    *,
    assignments: Assignments = None,
    jobs: Jobs = 1,
    part: Share = "1/1",
    ray: Annotated[str | None, Option(metavar="ADDRESS", help="Score on this Ray cluster.")] = None,
    overwrite: Overwrite = False,
    **given: Any,
) -> None:
    """Score finished runs again from their trajectories, without adapting. What you leave out stays as it was."""
    require(*RUNNING)
    from adapters.runs.runner import execute
    from adapters.studies import sweep as sweeps
    from adapters.studies.rescoring import scoring_jobs
    from adapters.studies.workers import Site

    if folder.resolve().is_relative_to(out.resolve()):
        raise AdaptersError(f"The runs to score are in {out}. Choose another --out.")
    found = scoring_jobs(folder, out, {"eval_points": eval_points, **given, **values(assignments)})
    if [job.name for job in found] == ["."] and not ray:
        print(execute(found[0].spec, out, overwrite)[0].table())
        print(f"The result is {out / RESULT}.")
    else:
        conclude(sweeps.sweep(sweeps.part_of(found, part), Site(out.resolve(), jobs), ray), out)
