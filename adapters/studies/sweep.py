"""A sweep from start to end: build what is missing, run what is unfinished, and say what failed."""

import shutil
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from rich.filesize import decimal

import streams
from adapters.errors import AdaptersError
from adapters.runs.folder import set_aside
from adapters.runs.result import RESULT, Result
from adapters.studies.cluster import run_on_ray
from adapters.studies.jobs import SMOKE_IMAGES, Job, Stage
from adapters.studies.plan import Task
from adapters.studies.selection import VALIDATION_MARK
from adapters.studies.tuning import VALIDATION, Search
from adapters.studies.workers import Outcome, Site, run_locally

RESULT_BYTES = 4_000_000  # per domain, with a record at ImageNet's scale


def part_of(tasks: Sequence[Task], part: str) -> Sequence[Task]:
    """Part I of N, counting from 1. Tasks are dealt in turn, so slow methods are spread out. A search stays whole."""
    index, _, count = part.partition("/")
    if not (index.isdecimal() and count.isdecimal() and 1 <= int(index) <= int(count)):
        raise AdaptersError(f"--part is I/N with I from 1 to N, such as 1/8, not {part!r}.")
    return tasks[int(index) - 1 :: int(count)]


def describe(tasks: Sequence[Task], out: Path) -> None:
    defaults = _default_tests(tasks)
    jobs = [*_first_jobs(tasks), *defaults]
    for job in jobs:
        options = "".join(f" {name}={value}" for name, value in job.spec.options.items())
        has_result = " (has a result)" * (out / job.name / RESULT).exists()
        print(f"{job.name}  {Path(job.spec.model).name} seed={job.spec.seed}{options}{has_result}")
    sizes = {name: _size(stage) for name, stage in {job.stage.name: job.stage for job in jobs}.items()}
    for name, (_, note) in sizes.items():
        print(f"{name}: {note}")
    needed = sum(size for size, _ in sizes.values()) + sum(_result_bytes(job) for job in jobs + defaults)
    winners = f", and up to {len(defaults)} more for the winners," * bool(defaults)
    print(f"{len(jobs)} runs on {len(sizes)} benchmark(s){winners} need about {decimal(needed)} of disk.")


def build_benchmarks(tasks: Sequence[Task], download: bool, workers: int | None) -> dict[str, str | None]:
    """For each, why it could not be built. Test benchmarks too, so that a missing source shows before any tuning."""
    jobs = [*_first_jobs(tasks), *_default_tests(tasks)]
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
    for stage in {job.stage.name: job.stage for job in [*_first_jobs(tasks), *_default_tests(tasks)]}.values():
        _set_aside_outdated(stage, out)

    def run(jobs: list[Job]) -> Iterator[Outcome]:
        unbuilt = [Outcome(job.name, "failed", fault) for job in jobs if (fault := faults[job.stage.name])]
        yield from unbuilt
        if not (ready := [job for job in jobs if not faults[job.stage.name]]):
            return
        ended = run_on_ray(ready, site, ray) if ray else run_locally(ready, site)
        for count, outcome in enumerate(_clearing_cache(ended, ready, site), len(unbuilt) + 1):
            if outcome.status == "diverged" and outcome.name not in trials:
                outcome = outcome._replace(status="failed")
            print(f"[{count}/{len(jobs)}] {outcome.status} {outcome.name}: {outcome.message}", file=sys.stderr)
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


def _default_tests(tasks: Sequence[Task]) -> list[Job]:
    return [job for task in tasks if isinstance(task, Search) for job in task.candidates[0].test]


def _first_jobs(tasks: Sequence[Task]) -> list[Job]:
    """Those that wait for no selection."""
    return _distinct(job for task in tasks for job in (task.trials if isinstance(task, Search) else [task]))


def _distinct(jobs: Iterable[Job]) -> list[Job]:
    """Those of one benchmark together, so that few are decoded at a time."""
    by_stage: dict[str, dict[str, Job]] = {}
    for job in jobs:
        by_stage.setdefault(job.stage.name, {})[job.name] = job
    return [job for group in by_stage.values() for job in group.values()]


def _write_digits(path: Path) -> None:
    images, labels = streams.training_digits()
    path.parent.mkdir(parents=True, exist_ok=True)
    with streams.open_atomically(path) as file:
        np.savez(file, images=images[::10], labels=labels[::10])


def _result_bytes(job: Job) -> int:
    return RESULT_BYTES * len(_settings(job.stage).domain_names) if job.stage.build else 0


def _is_built(stage: Stage) -> bool:
    return stage.build is None or streams.is_current(out=stage.location, **stage.build)


def _build(stage: Stage, download: bool, workers: int | None) -> str | None:
    """Why the benchmark could not be built, if it could not."""
    if stage.build is None:
        return None
    try:
        streams.refresh(out=stage.location, download=download, workers=workers, **stage.build)
    except streams.StreamsError as error:
        return str(error)
    return None


def _set_aside_outdated(stage: Stage, out: Path) -> None:
    """Results on a benchmark that has since been replaced, even of runs that the recipe no longer lists."""
    if not Path(stage.location, "manifest.json").exists():
        return
    content = streams.load(stage.location).manifest.content
    for path in out.glob(f"*/{stage.name}/*/{RESULT}"):
        with suppress(FileNotFoundError, AdaptersError):  # another part was first; or its run will say what is wrong
            if Result.read(path).benchmark.content != content:
                set_aside(path.parent)


def _settings(stage: Stage) -> streams.Settings:
    return streams.Settings.parse(
        **{k: v for k, v in (stage.build or {}).items() if k in streams.Settings.model_fields}
    )


def _size(stage: Stage) -> tuple[int, str]:
    if stage.build is None or _is_built(stage):
        return 0, "built"
    try:
        size = streams.estimate_size(**stage.build)
    except streams.StreamsError as error:
        if "source" in stage.build or not (size := _settings(stage).typical_bytes or 0):
            return 0, f"cannot be built. {error}"
        return size, f"roughly {decimal(size)} to build, after the download above"
    return size, f"about {decimal(size)} to build"
