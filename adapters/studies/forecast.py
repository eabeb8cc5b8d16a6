"""`adapters sweep --dry-run`: the time, memory and disk that a sweep will take here, before anything is built."""

import io
import math
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from contextlib import redirect_stderr
from dataclasses import dataclass
from pathlib import Path

import psutil
import torch
from rich.filesize import decimal

import streams
from adapters.results.result import RESULT
from adapters.runs.domain import RECENT_IMAGES
from adapters.runs.questioning import GLANCE
from adapters.runs.scoring.sampling import count_parts
from adapters.runs.scoring.schedule import kept_steps, scored_steps
from adapters.runs.speed.twin import can_be_copy
from adapters.studies.jobs import Job, Stage, with_twins
from adapters.studies.pace import Pace, measure
from adapters.studies.remaining import duration, kind_of
from adapters.studies.workers import Site, slots_for

ROW_BYTES = 12  # of one prediction in a record
USUAL_BATCH = 64  # for counting the rows of a run that could not be timed


@dataclass(frozen=True)
class Need:
    """What one run will take. Without a `pace` only its record is known."""

    job: Job
    outline: streams.Outline
    pace: Pace | None

    @property
    def is_copy(self) -> bool:
        return bool(self.job.twin and self.pace and self.pace.ignores_seed and can_be_copy(self.job.spec))

    @property
    def seconds(self) -> float:
        if not (pace := self.pace) or self.is_copy:
            return 0
        total = pace.start
        for domain in self._domains:
            points, scored = self._scoring(domain.length, domain.holdout)
            total += pace.score * (domain.holdout if pace.scores_once else scored)
            total += pace.score * min(GLANCE, domain.distinct) if domain.reset and not domain.holdout else 0
            total += pace.score * RECENT_IMAGES * points if self.job.spec.holdout_stats == "stream" else 0
            total += pace.calibrate * min(pace.calibration_images, domain.length) if domain.reset else 0
            repeats = domain.length - domain.distinct if pace.recalls and 2 * domain.distinct <= domain.length else 0
            total += pace.step * domain.length - min(pace.step, pace.score) * repeats
        return total

    @property
    def images(self) -> int:
        return sum(domain.distinct + domain.holdout for domain in self._domains)

    @property
    def decoded_bytes(self) -> int:
        return self.images * 3 * math.prod(self.outline.sample.manifest.image_size)

    @property
    def stored_bytes(self) -> int:
        spec, pace, total = self.job.spec, self.pace, 0
        for domain in self._domains:
            total += pace.model_bytes if pace and spec.save_model else 0
            if spec.record:
                total += ROW_BYTES * (domain.length + self._scoring(domain.length, domain.holdout)[1])
                total += (
                    pace.kept_bytes * len(kept_steps(*self._schedule(domain.length))) if pace and domain.holdout else 0
                )
        return total

    @property
    def _domains(self) -> list:
        return [domain for domain in self.outline.domains if domain.name in (self.job.spec.domains or [domain.name])]

    def _schedule(self, length: int) -> tuple[int, int, int | None, int | None]:
        size = self.pace.batch_size if self.pace else self.job.spec.batch_size or USUAL_BATCH
        return math.ceil(length / size), size, self.job.spec.eval_points, self.outline.sample.scored_every

    def _scoring(self, length: int, holdout: int) -> tuple[int, int]:
        """How many points there are, and how many predictions they make together."""
        schedule = self._schedule(length)
        points = len(scored_steps(*schedule))
        parts = count_parts(self.job.spec.holdout_share, points, math.ceil(holdout / schedule[1]))
        return points, round(holdout * (2 + (points - 2) / parts))


def forecast(jobs: Sequence[Job], site: Site, workers: int | None = None) -> None:
    """Print what each benchmark and run will take, and then all together. A job may be listed twice."""
    idle = psutil.Process().memory_info().rss
    waiting = [job for job in with_twins(jobs) if not (site.out / job.name / RESULT).exists()]
    with tempfile.TemporaryDirectory() as scratch:
        stages = {job.stage.name: job.stage for job in waiting}
        outlines = {name: found for name, stage in stages.items() if (found := _outline(stage, scratch, workers))}
        site, needs = _settled(site, [job for job in waiting if job.stage.name in outlines], outlines)
    slots = slots_for(jobs, site.per_device)
    by_name = {need.job.name: need for need in needs}
    for job in {job.name: job for job in jobs}.values():
        options = "".join(f" {name}={value}" for name, value in job.spec.options.items())
        remark = "has a result" if (site.out / job.name / RESULT).exists() else _remark(by_name.get(job.name))
        print(f"{job.name}  {Path(job.spec.model).name} seed={job.spec.seed}{options} ({remark})")
    print(f"\n{len(waiting)} run(s) to do on {len(stages)} benchmark(s), {len(slots)} at a time.")
    if untimed := len(waiting) - sum(bool(need.pace) for need in needs):
        print(f"{untimed} could not be timed, so the figures lack their time, memory and trajectories.")
    if any(outline.made_up for outline in outlines.values()):
        print("Where the data is not here, the sizes are those of the standard set, and stand-in images were timed.")
    if timed := [need for need in needs if need.pace]:
        print(f"Time: {_time(timed, outlines, site, slots)}")
        print(f"Memory: {_memory(timed, site, slots, idle)}")
    print(f"Disk: {_disk(needs, list(outlines.values()), site, len(slots))}")


def _outline(stage: Stage, scratch: str, workers: int | None) -> streams.Outline | None:
    try:
        if stage.build is None or stage.is_built:
            return streams.Outline.of(streams.load(stage.location))
        with redirect_stderr(io.StringIO()):  # the build itself will say all that
            found = streams.outline(scratch=Path(scratch, stage.name), workers=workers, **stage.build)
    except streams.StreamsError as error:
        print(f"{stage.name} cannot be built. {error}")
        return None
    print(f"{stage.name}: {decimal(found.bytes)} to build")
    return found


def _remark(need: Need | None) -> str:
    if not (need and need.pace):
        return "not timed"
    return "a copy" if need.is_copy else duration(need.seconds)


def _settled(site: Site, jobs: list[Job], outlines: dict[str, streams.Outline]) -> tuple[Site, list[Need]]:
    """The site as it will be once each worker's share of the memory holds the largest run."""
    first = filled = site.filled(jobs)
    needs = _needs(jobs, outlines, first)
    largest = max((need.pace.host_bytes for need in needs if need.pace), default=0)
    while filled.worker_bytes and filled.worker_bytes < largest:
        filled = site.filled(jobs, filled.per_device // 2)
    return filled, needs if filled is first else _needs(jobs, outlines, filled)


def _needs(jobs: list[Job], outlines: dict[str, streams.Outline], site: Site) -> list[Need]:
    """Each kind of run is timed once, with the threads that a worker will have."""
    kinds = [kind_of(job.spec, outlines[job.stage.name].sample) for job in jobs]
    examples, threads = dict(zip(kinds, jobs, strict=True)), torch.get_num_threads()
    paces: dict[str, Pace] = {}
    faults: dict[tuple[str, Path | None], str] = {}
    torch.set_num_threads(max(1, threads // len(slots_for(jobs, site.per_device))))
    try:
        with streams.progress("Timing", len(examples)) as advance:
            for kind, job in examples.items():
                try:
                    paces[kind] = measure(job.spec, outlines[job.stage.name].sample)
                except streams.StreamsError as error:
                    faults.setdefault((job.spec.model, job.spec.weights), f"{Path(job.name).name} cannot run. {error}")
                advance(1)
    finally:
        torch.set_num_threads(threads)
    for fault in faults.values():
        print(fault)
    return [Need(job, outlines[job.stage.name], paces.get(kind)) for job, kind in zip(jobs, kinds, strict=True)]


def _time(needs: list[Need], outlines: dict[str, streams.Outline], site: Site, slots: list[str | None]) -> str:
    """Workers on one GPU are taken to gain nothing. Each takes the next run as it comes free."""
    clocks, decoded = [0.0] * (len(slots) if None in slots else len(set(slots))), set()
    for need in needs:
        is_cached = need.job.stage.name in decoded and need.decoded_bytes <= site.cache_bytes
        decoding = need.images * need.pace.decode if need.pace and not is_cached else 0
        clocks[clocks.index(min(clocks))] += need.seconds + decoding
        decoded.add(need.job.stage.name)
    building = sum(outline.seconds for outline in outlines.values())
    download = ", and the download" if any(outline.downloads for outline in outlines.values()) else ""
    total = max(clocks) + building
    return f"about {total / 3600:.2g} hours ({duration(max(clocks))} to run, {duration(building)} to build){download}."


def _memory(needs: list[Need], site: Site, slots: list[str | None], idle: int) -> str:
    """A worker keeps decoded images from run to run, up to its budget."""
    spec, paces = needs[0].job.spec, [need.pace for need in needs if need.pace]
    budget = site.image_budget(spec.device)
    images = sum({need.job.stage.name: need.decoded_bytes for need in needs}.values())
    images = round(min(images, budget if spec.memory is None else spec.memory * 1e9))
    host, device = max(pace.host_bytes for pace in paces), max(pace.device_bytes for pace in paces)
    each = host if device else host + images
    gpu = f", and {decimal(site.per_device * (device + images))} on each GPU" if device else ""
    return f"about {decimal(idle + len(slots) * each)} ({decimal(each)} for each worker){gpu}."


def _disk(needs: list[Need], outlines: list[streams.Outline], site: Site, workers: int) -> str:
    """All is built before anything runs, and a benchmark's decoded images go with its last run."""
    decoded: dict[str, int] = defaultdict(int)
    for need in needs:
        decoded[need.job.stage.name] = max(decoded[need.job.stage.name], min(need.decoded_bytes, site.cache_bytes))
    lasting = {
        "downloads": sum(dict(pair for outline in outlines for pair in outline.downloads).values()),
        "benchmarks": sum(outline.bytes for outline in outlines),
    }
    running = {
        "results": sum(need.stored_bytes for need in needs),
        "checkpoints": 2 * workers * max((need.pace.state_bytes for need in needs if need.pace), default=0),
        "decoded images": sum(sorted(decoded.values())[-min(workers, 2) :]),
    }
    building = {"staged images": max((outline.scratch_bytes for outline in outlines), default=0)}
    parts = lasting | max(running, building, key=lambda sizes: sum(sizes.values()))
    listed = "".join(f"{name} {decimal(size)}, " for name, size in parts.items() if size)
    return f"{listed}and so at the peak about {decimal(sum(parts.values()))}."
