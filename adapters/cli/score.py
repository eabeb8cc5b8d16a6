"""`adapters score`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from adapters.cli.arguments import RUNNING, Assignments, HoldoutShare, Jobs, Part, require, values
from adapters.cli.sweep import conclude
from adapters.errors import AdaptersError

commands = Typer()


@commands.command()
def score(
    folder: Annotated[Path, Argument(help="The --out of a finished run, or a folder of them such as a sweep's.")],
    out: Annotated[Path, Option(help="Another folder, for the new results.")],
    eval_points: Annotated[
        str | None, Option(metavar="N|protocol", help="A number that divides 100, or the protocol's points.")
    ] = None,
    holdout_stats: Annotated[str | None, Option(help="Score with statistics of the holdout or stream.")] = None,
    holdout_share: HoldoutShare = None,
    domain: Annotated[list[str] | None, Option(help="Only this domain. May be repeated.")] = None,
    device: Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
    assignments: Assignments = None,
    jobs: Jobs = 1,
    part: Part = "1/1",
    ray: Annotated[str | None, Option(metavar="ADDRESS", help="Score on this Ray cluster.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Set aside a different result in --out.")] = False,
) -> None:
    """Score finished runs again from their trajectories, without adapting. What you leave out stays as it was."""
    require(*RUNNING, "pandas")
    from adapters.results.result import RESULT
    from adapters.runs.runner import execute
    from adapters.studies import sweep as sweeps
    from adapters.studies.rescoring import scoring_jobs
    from adapters.studies.workers import Site

    if folder.resolve().is_relative_to(out.resolve()):
        raise AdaptersError(f"The runs to score are in {out}. Choose another --out.")
    scoring = {"eval_points": eval_points, "holdout_stats": holdout_stats, "holdout_share": holdout_share}
    found = scoring_jobs(folder, out, {**scoring, "domains": domain, "device": device, **values(assignments)})
    if [job.name for job in found] == ["."] and not ray:
        print(execute(found[0].spec, out, overwrite)[0].table())
        print(f"The result is {out / RESULT}.")
    else:
        conclude(sweeps.sweep(sweeps.part_of(found, part), Site(out.resolve(), jobs), ray), out)
