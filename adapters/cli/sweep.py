"""`adapters sweep`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from adapters.cli.arguments import RUNNING, Assignments, Jobs, Share, paths, require, values
from adapters.errors import AdaptersError

if TYPE_CHECKING:
    from adapters.studies.workers import Outcome

commands = Typer()


@commands.command()
def sweep(
    recipe: Annotated[Path, Argument(help="A TOML file; see recipes/.")],
    out: Annotated[Path, Option(help="The folder for benchmarks and runs.")],
    source: Annotated[list[str] | None, Option(metavar="DATASET=PATH", help="Where a dataset is.")] = None,
    weights: Annotated[list[str] | None, Option(metavar="MODEL=FILE", help="A model's weights.")] = None,
    assignments: Assignments = None,
    benchmarks: Annotated[Path | None, Option(help="Where to keep benchmarks. [default: OUT/benchmarks]")] = None,
    jobs: Jobs = 1,
    workers: Annotated[
        int | None, Option(min=1, max=256, help="Processes that build benchmarks. [default: all cores]")
    ] = None,
    ray: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Ray cluster.")] = None,
    cache: Annotated[Path | None, Option(help="Where to keep decoded images meanwhile. [default: OUT]")] = None,
    cache_size: Annotated[float, Option(min=0, max=1e6, metavar="GB", help="Their limit for each benchmark.")] = 50,
    part: Share = "1/1",
    dry_run: Annotated[
        bool, Option("--dry-run", help="Time a few steps, print the hours, memory and disk, and stop.")
    ] = False,
    build_only: Annotated[bool, Option("--build-only", help="Build the benchmarks, and stop.")] = False,
    smoke: Annotated[bool, Option("--smoke", help="Try the grid on a few digits, in seconds.")] = False,
    yes: Annotated[bool, Option("--yes", "-y", help="Download missing datasets.")] = False,
) -> None:
    """Run a recipe. The same command finishes a sweep that was killed."""
    require(*RUNNING)
    from adapters.studies import sweep as sweeps
    from adapters.studies.forecast import forecast
    from adapters.studies.jobs import Overrides
    from adapters.studies.plan import expand
    from adapters.studies.workers import Site

    overrides = Overrides(paths(source), paths(weights), values(assignments), smoke)
    chosen = sweeps.part_of(expand(recipe, benchmarks or out / "benchmarks", overrides), part)
    site = Site(out.resolve(), jobs, cache and cache.resolve(), round(cache_size * 1e9))
    if dry_run:
        forecast(sweeps.expected_jobs(chosen), site, workers)
        return
    if build_only:
        faults = sweeps.build_benchmarks(chosen, download=yes, workers=workers)
        if reasons := dict.fromkeys(filter(None, faults.values())):
            raise AdaptersError("\n".join(reasons))
        print(f"{len(faults)} benchmark(s) are built.")
        return
    conclude(sweeps.sweep(chosen, site, ray, download=yes, workers=workers), out)


def conclude(outcomes: "list[Outcome]", out: Path) -> None:
    counts = Counter(outcome.status for outcome in outcomes)
    diverged = f" {counts['diverged']} trial(s) diverged." if counts["diverged"] else ""
    print(
        f"{counts['done']} done, {counts['skipped']} skipped, {counts['failed']} failed.{diverged} "
        f"Next: adapters report {out}"
    )
    if failures := Counter(outcome.message for outcome in outcomes if outcome.status == "failed"):
        raise AdaptersError("\n".join(f"{count} run(s) failed: {message}" for message, count in failures.items()))
