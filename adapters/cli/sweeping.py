"""`adapters sweep` and `reproduce`, which do many runs."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from boltons.iterutils import unique
from pydantic import BaseModel, Field
from typer import Argument, Option, Typer

import streams
from adapters.cli.arguments import REPORTING, RUNNING, Assignments, paths, require, values
from adapters.errors import AdaptersError, validated
from adapters.results.spec import RunSpec

if TYPE_CHECKING:
    from adapters.studies.plan import Task
    from adapters.studies.workers import Outcome

commands = Typer()

Sources = Annotated[list[str] | None, Option("--source", metavar="DATASET=PATH", help="Where a dataset is.")]
Weights = Annotated[list[str] | None, Option("--weights", metavar="MODEL=FILE", help="A model's weights.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Download missing datasets.")]


class Sweeping(BaseModel):
    """Where and how far the runs are done. None of it changes a number by more than rounding."""

    benchmarks: Path | None = Field(None, description="Where to keep benchmarks. [default: OUT/benchmarks]")
    jobs: int | None = Field(
        None,
        ge=1,
        le=256,
        description="Runs at once on each GPU [default: 1], or on the CPU [default: what fits].",
    )
    workers: int | None = Field(None, ge=1, le=256, description="Processes that build benchmarks. [default: all cores]")
    ray: str | None = Field(None, description="Run on the Ray cluster at this address.")
    cache: Path | None = Field(None, description="Where to keep decoded images meanwhile. [default: OUT]")
    cache_size: float = Field(50, ge=0, le=1e6, description="Their limit for each benchmark, in GB.")
    part: str = Field("1/1", description="Take only part I/N of the runs, counting from 1.")
    dry_run: bool = Field(False, description="Time a few steps, print the hours, memory and disk, and stop.")
    build_only: bool = Field(False, description="Build the benchmarks, and stop.")
    smoke: bool = Field(False, description="Try the grid on a few digits, in seconds.")

    def carry_out(self, tasks: "Sequence[Task]", out: Path, download: bool) -> "list[Outcome] | None":
        """How each run ended, unless none was to be done."""
        from adapters.studies import sweep as sweeps
        from adapters.studies.workers import Site

        chosen = sweeps.part_of(tasks, self.part)
        cache, cache_bytes = self.cache and self.cache.resolve(), round(self.cache_size * 1e9)
        is_alone = len(chosen) == len(tasks) and not self.ray  # other parts may be starting on this machine
        site = Site(out.resolve(), self.jobs or 1, cache, cache_bytes, fills_cpu=is_alone and not self.jobs)
        if self.dry_run:
            from adapters.studies.forecast import forecast

            forecast(sweeps.expected_jobs(chosen), site, self.workers)
        elif self.build_only:
            faults = sweeps.build_benchmarks(chosen, download, self.workers)
            if reasons := unique(filter(None, faults.values())):
                raise AdaptersError("\n".join(reasons))
            print(f"{len(faults)} benchmark(s) are built.")
        else:
            return sweeps.sweep(chosen, site, self.ray, download, self.workers)
        return None


@commands.command()
@streams.with_flags(Sweeping)
def sweep(
    recipe: Annotated[Path, Argument(help="A TOML file; see recipes/.")],
    out: Annotated[Path, Option(help="The folder for benchmarks and runs.")],
    sources: Sources = None,
    weights: Weights = None,
    assignments: Assignments = None,
    *,
    yes: Yes = False,
    **given: Any,
) -> None:
    """Run a recipe. The same command finishes a sweep that was killed."""
    require(*RUNNING)
    from adapters.studies.jobs import Overrides
    from adapters.studies.plan import expand

    how = validated(Sweeping, given, "option")
    overrides = Overrides(paths(sources), paths(weights), values(assignments), how.smoke)
    outcomes = how.carry_out(expand(recipe, how.benchmarks or out / "benchmarks", overrides), out, yes)
    if outcomes is not None:
        conclude(outcomes, out)


@commands.command()
@streams.with_flags(Sweeping)
def reproduce(
    name: Annotated[str, Argument(help="A name from `adapters list settings`, or a TOML file of your own.")],
    out: Annotated[Path | None, Option(help="The folder for benchmarks, runs and tables. [default: NAME]")] = None,
    sources: Sources = None,
    weights: Weights = None,
    clean_images: Annotated[Path | None, Option(help=RunSpec.model_fields["clean_images"].description)] = None,
    method: Annotated[
        list[str] | None, Option(help="Add this method, such as file.py:Class or tent+la. May be repeated.")
    ] = None,
    only: Annotated[list[str] | None, Option(metavar="ROW", help="Run only this row. May be repeated.")] = None,
    model: Annotated[str | None, Option(help="Run only this one of the setting's models, or your own.")] = None,
    seed: Annotated[list[int] | None, Option(help="Run only this seed. May be repeated.")] = None,
    assignments: Assignments = None,
    *,
    yes: Yes = False,
    **given: Any,
) -> None:
    """Run a published setting, and print our figures beside the published ones. The same command resumes it.

    With one dataset or one model, --source and --weights may be a path alone. A method's options in --set go to the
    methods that you add, and a run's, such as device, go to all.
    """
    require(*RUNNING, *REPORTING)
    from adapters.report.reproduced import report_reproduction
    from adapters.studies.jobs import Maker, Overrides
    from adapters.studies.reproduction import Reproduction, Request
    from adapters.studies.setting import Setting, find_setting

    how, file = validated(Sweeping, given, "option"), find_setting(name)
    setting, out = Setting.read(file), out or Path(file.stem)
    typed = Maker(Path.cwd(), out, Overrides())  # paths on the command line are not relative to the setting
    request = Request(
        added=[typed.plugin(each) for each in method or ()],
        only=only or (),
        model=model if model in (None, *setting.models) else typed.plugin(model),
        seeds=seed or (),
        clean_images=clean_images and clean_images.expanduser().absolute(),
        options=typed.absolute(values(assignments)),
    )
    models = [request.model] if request.model else setting.models
    overrides = Overrides(_named(sources, setting.datasets), _named(weights, models), request.for_every_run, how.smoke)
    plan = Reproduction(setting, Maker(file.resolve().parent, how.benchmarks or out / "benchmarks", overrides), request)
    if not (how.dry_run or how.build_only):
        plan.fetch_models()
    outcomes = how.carry_out(list(plan.jobs.values()), out, yes)
    if outcomes is None:
        return
    if len(outcomes) < len(plan.jobs):
        print("When every part is done, repeat the command without --part to get the tables.")
    elif not how.smoke:
        finished = {outcome.name for outcome in outcomes if outcome.status in ("done", "skipped")}
        report_reproduction(setting, plan.sheets, out, finished, request.for_every_run)
    conclude(outcomes, out)


def conclude(outcomes: "list[Outcome]", out: Path) -> None:
    counts = Counter(outcome.status for outcome in outcomes)
    diverged = f" {counts['diverged']} trial(s) diverged." if counts["diverged"] else ""
    print(
        f"{counts['done']} done, {counts['skipped']} skipped, {counts['failed']} failed.{diverged} "
        f"Next: adapters report {out}"
    )
    if failures := Counter(outcome.message for outcome in outcomes if outcome.status == "failed"):
        raise AdaptersError("\n".join(f"{count} run(s) failed: {message}" for message, count in failures.items()))


def _named(assignments: list[str] | None, names: list[str]) -> dict[str, str]:
    """A path alone is that of the only name."""
    if len(names) == 1:
        assignments = [f"{names[0]}={text.removeprefix(f'{names[0]}=')}" for text in assignments or ()]
    found = paths(assignments)
    for name in found:
        if name not in names:
            raise AdaptersError(f"The setting does not use {name}. It uses {', '.join(names)}.")
    return found
