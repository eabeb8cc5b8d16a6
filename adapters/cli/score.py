"""`adapters score`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

import streams
from adapters.cli.arguments import FLAG_NAMES, RUNNING, Assignments, Jobs, Overwrite, Share, require, values
from adapters.cli.sweep import conclude
from adapters.errors import AdaptersError
from adapters.results.result import RESULT
from adapters.results.spec import Role, RunSpec

commands = Typer()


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
