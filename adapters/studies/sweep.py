"""A sweep from start to end: build what is missing, run what is unfinished, and say what failed."""

import shutil
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

import streams
from adapters.errors import AdaptersError
from adapters.results.result import RESULT, Result
from adapters.results.unfinished import Status
from adapters.runs.folder import clear_unfinished, set_aside
from adapters.studies.cluster import run_on_ray
from adapters.studies.jobs import SMOKE_IMAGES, Job, Stage, with_twins
from adapters.studies.plan import Task
from adapters.studies.remaining import Countdown
from adapters.studies.selection import VALIDATION_MARK
from adapters.studies.tuning import VALIDATION, Search
from adapters.studies.workers import Outcome, Site, run_locally


def part_of(tasks: Sequence[Task], part: str) -> Sequence[Task]:
    """Part I of N, counting from 1. Tasks are dealt in turn, so slow methods are spread out. A search stays whole."""
    index, _, count = part.partition("/")
    if not (index.isdecimal() and count.isdecimal() and 1 <= int(index) <= int(count)):
        raise AdaptersError(f"--part is I/N with I from 1 to N, such as 1/8, not {part!r}.")
    return tasks[int(index) - 1 :: int(count)]


def expected_jobs(tasks: Sequence[Task]) -> list[Job]:
    """The test runs of a search's defaults come twice, to stand for its winner's as well."""
    first = _distinct(job for task in tasks for job in (task.trials if isinstance(task, Search) else [task]))
    default_tests = [job for task in tasks if isinstance(task, Search) for job in task.candidates[0].test]
    return [*first, *default_tests, *default_tests]


def build_benchmarks(tasks: Sequence[Task], download: bool, workers: int | None) -> dict[str, str | None]:
    """For each, why it could not be built. Test benchmarks too, so that a missing source shows before any tuning."""
    jobs = expected_jobs(tasks)
    for path in {job.spec.clean_images for job in jobs}:
        if path and path.name == SMOKE_IMAGES and not path.exists():
            _write_digits(path)
    return {stage.name: _build(stage, download, workers) for stage in {j.stage.name: j.stage for j in jobs}.values()}


def sweep(
    tasks: Sequence[Task], site: Site, ray: str | None = None, download: bool = False, workers: int | None = None
) -> list[Outcome]:
    """A trial that diverges has lost its search. Any other run that does has failed."""
    out, searches = site.out, [task for task in tasks if isinstance(task, Search)]
    out.mkdir(parents=True, exist_ok=True)
    if searches:
        (out / VALIDATION).mkdir(exist_ok=True)
        (out / VALIDATION / VALIDATION_MARK).touch()
    trials = {job.name for search in searches for job in search.trials}
    faults = build_benchmarks(tasks, download, workers)
    _set_aside_outdated(tasks, out)

    def run(jobs: list[Job]) -> Iterator[Outcome]:
        by_name = {job.name: job for job in jobs}
        unbuilt = [Outcome(job.name, "failed", fault) for job in jobs if (fault := faults[job.stage.name])]
        for outcome in unbuilt:
            _mark_failed(by_name[outcome.name], outcome.message, out)
            yield outcome
        if not (ready := [job for job in jobs if not faults[job.stage.name]]):
            return
        ready = with_twins(ready)
        ended = run_on_ray(ready, site, ray) if ray else run_locally(ready, site)
        countdown = Countdown(ready, out)
        with countdown.shown():
            for count, outcome in enumerate(_clearing_cache(ended, ready, site), len(unbuilt) + 1):
                if outcome.status == "diverged" and outcome.name not in trials:
                    outcome = outcome._replace(status="failed")
                if outcome.status == "failed":
                    _mark_failed(by_name[outcome.name], outcome.message, out)
                elif outcome.status == "skipped":
                    clear_unfinished(out / outcome.name)  # an earlier failure is over
                is_done = outcome.status == "done"
                countdown.end(outcome.name, Result.read(out / outcome.name / RESULT).seconds if is_done else None)
                line = f"[{count}/{len(jobs)}] {outcome.status} {outcome.name}: {outcome.message}"
                print("  ".join(filter(None, [line, str(countdown)])), file=sys.stderr)
                yield outcome

    # Other runs wait for the winners', so that those of one benchmark come together.
    outcomes = {outcome.name: outcome for outcome in run(_distinct(j for s in searches for j in s.trials))}
    tests = [task for task in tasks if isinstance(task, Job)]
    for search in searches:
        try:
            tests += search.decide(outcomes, out)
        except AdaptersError as error:
            outcomes[search.name] = Outcome(search.name, "failed", str(error))
    return [*outcomes.values(), *run(_distinct(tests))]


def _mark_failed(job: Job, message: str, out: Path) -> None:
    """For the report. A run that never began, or whose process died, could not say so itself."""
    status = Status.read(out / job.name) or Status(run=job.spec)
    with suppress(streams.StreamsError):
        status.settings = streams.load(job.spec.benchmark).manifest.settings
    status.model_copy(update={"error": message}).write(out / job.name)


def _clearing_cache(outcomes: Iterable[Outcome], jobs: list[Job], site: Site) -> Iterator[Outcome]:
    """A benchmark's decoded images go with its last run."""
    folders = {job.name: site.cache_of(job).folder for job in jobs}
    left = Counter(folders.values())
    for outcome in outcomes:
        left[folder := folders[outcome.name]] -= 1
        if not left[folder]:
            shutil.rmtree(folder, ignore_errors=True)
        yield outcome
    with suppress(OSError):
        site.decoded.rmdir()


def _distinct(jobs: Iterable[Job]) -> list[Job]:
    """Those of one benchmark together, so that few are decoded at a time."""
    by_stage: dict[str, dict[str, Job]] = {}
    for job in jobs:
        by_stage.setdefault(job.stage.name, {})[job.name] = job
    return [job for group in by_stage.values() for job in group.values()]


def _set_aside_outdated(tasks: Sequence[Task], out: Path) -> None:
    """Results on a benchmark that has since been replaced, even of runs that the recipe no longer lists."""
    for stage in {job.stage.name: job.stage for job in expected_jobs(tasks)}.values():
        if not Path(stage.location, "manifest.json").exists():
            continue
        for path in out.glob(f"*/{stage.name}/*/{RESULT}"):
            with suppress(FileNotFoundError, streams.StreamsError):  # another part was first; or its run will say why
                if Result.read(path).benchmark.content != streams.load(stage.location).manifest.content:
                    set_aside(path.parent)


def _write_digits(path: Path) -> None:
    images, labels = streams.training_digits()
    path.parent.mkdir(parents=True, exist_ok=True)
    with streams.open_atomically(path) as file:
        np.savez(file, images=images[::10], labels=labels[::10])


def _build(stage: Stage, download: bool, workers: int | None) -> str | None:
    """Why the benchmark could not be built, if it could not."""
    if stage.build is None:
        return None
    try:
        streams.refresh(out=stage.location, download=download, workers=workers, **stage.build)
    except streams.StreamsError as error:
        return str(error)
    return None
