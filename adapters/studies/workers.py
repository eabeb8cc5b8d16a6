"""Running a sweep's jobs in processes of this machine."""

import gc
import multiprocessing
import os
import sys
import traceback
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple

import torch

import streams
from adapters.errors import AdaptersError, first_line
from adapters.results.result import RESULT
from adapters.results.unfinished import ERROR_FILE
from adapters.runs import machine
from adapters.runs.runner import execute
from adapters.runs.speed.decoded import DiskCache, cached_in, keep_within
from adapters.studies.jobs import Job
from adapters.studies.room import room_for
from adapters.studies.starting import set_up


class Outcome(NamedTuple):
    name: str
    status: Literal["done", "skipped", "diverged", "failed"]
    message: str


@dataclass(frozen=True)
class Site:
    """What a sweep's runs share."""

    out: Path
    per_device: int = 1  # runs at once
    cache: Path | None = None  # where decoded images wait, if not in `out`
    cache_bytes: int = 50 * 10**9  # for each benchmark
    fills_cpu: bool = False  # whether a CPU may take more than `per_device`, if it has room
    worker_bytes: int | None = None  # the share of its memory that each is then held to

    def filled(self, jobs: Sequence[Job], most: int | None = None) -> "Site":
        """With as many workers as the CPU has room for, up to `most`, if it is to be filled with these jobs."""
        if not self.fills_cpu or (_gpus() and any(job.spec.device != "cpu" for job in jobs)):
            return self
        runs = sum(not (job.twin or (self.out / job.name / RESULT).exists()) for job in jobs)
        cores = torch.get_num_threads()
        room = room_for(runs, cores, most or cores)
        return replace(self, per_device=room.workers, worker_bytes=room.bytes_each) if room else self

    @property
    def decoded(self) -> Path:
        return (self.cache or self.out) / ".decoded"

    def image_budget(self, device: str) -> float:
        """Bytes for one worker's decoded images."""
        if self.worker_bytes:
            return self.worker_bytes / 4
        return machine.image_budget(machine.choose_device(device)) / self.per_device

    def cache_of(self, job: Job) -> DiskCache:
        """A folder for each benchmark, so that it can go after that benchmark's last run."""
        return DiskCache(self.decoded / job.stage.name, self.cache_bytes)


def run_job(job: Job, site: Site) -> Outcome:
    out, spec, twin = site.out / job.name, job.spec, site.out / job.twin if job.twin else None
    try:
        if spec.memory is None:
            spec = spec.model_copy(update={"memory": round(site.image_budget(spec.device) / 1e9, 1)})
        gc.collect()  # a run that ended in an error was held by its traceback until now
        keep_within(round((spec.memory or 0) * 1e9))  # an earlier run may have had more room
        with cached_in(site.cache_of(job)):
            result, skipped = execute(spec, out, overwrite=True, quiet=True, twin=twin)
    except Exception as error:  # whatever went wrong, the other runs go on
        out.mkdir(parents=True, exist_ok=True)
        (out / ERROR_FILE).write_text(traceback.format_exc(), encoding="utf-8")
        if isinstance(error, streams.StreamsError):
            return Outcome(job.name, "diverged" if "not finite" in str(error) else "failed", str(error))
        return Outcome(job.name, "failed", first_line(error))
    (out / ERROR_FILE).unlink(missing_ok=True)
    return Outcome(job.name, "skipped" if skipped else "done", result.headline)


def run_locally(jobs: Sequence[Job], site: Site) -> Iterator[Outcome]:
    """A failure within a share of the memory may be for want of more, so half as many workers take over."""
    left, filled = {job.name: job for job in jobs}, site.filled(jobs)
    while filled.worker_bytes:
        print(f"{filled.per_device} runs at once, in up to {filled.worker_bytes / 1e9:.1f} GB each.", file=sys.stderr)
        for outcome in _in_workers(list(left.values()), filled):
            if outcome.status == "failed":
                print(f"{outcome.name} failed, and will be tried again with fewer runs at once.", file=sys.stderr)
            else:
                del left[outcome.name]
                yield outcome
        filled = site.filled(list(left.values()), filled.per_device // 2)
    yield from _in_workers(list(left.values()), site)


def _in_workers(jobs: Sequence[Job], site: Site) -> Iterator[Outcome]:
    """Each worker is a pool of its own, as a pool fails all its jobs when one of its processes dies.

    Workers that are held to a share of the memory begin no job after a failure.
    """
    waiting: list[tuple[Job, str | None]] = []  # each with the GPU that it names
    for job in jobs:
        try:
            waiting.append((job, _named_gpu(job)))
        except AdaptersError:  # it ends at once, and says why. A worker would count its own GPU alone
            yield run_job(job, site)
    slots = slots_for([job for job, _ in waiting], site.per_device)
    threads = max(1, torch.get_num_threads() // len(slots))
    running: dict[Future[Outcome], tuple[Job, str | None, ProcessPoolExecutor]] = {}
    spawn = multiprocessing.get_context("spawn")
    lifeline, our_end = spawn.Pipe(duplex=False)

    def start_next(gpu: str | None, worker: ProcessPoolExecutor | None = None) -> None:
        if entry := next((entry for entry in waiting if entry[1] in (None, gpu)), None):
            waiting.remove(entry)
            worker = worker or ProcessPoolExecutor(1, spawn, set_up, (gpu, threads, site.worker_bytes, lifeline))
            job = entry[0] if entry[1] is None else entry[0].on("cuda")  # a worker sees no GPU but its own
            running[worker.submit(run_job, job, site)] = job, gpu, worker
        elif worker:
            worker.shutdown()

    with lifeline, our_end:  # if the sweep is interrupted, the checkpoints hold what was done
        for gpu in slots:
            start_next(gpu)
        while running:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                job, gpu, worker = running.pop(future)
                outcome = _outcome(job, future)
                # After some errors, such as CUDA's, nothing in that process works again.
                if retired := outcome.status == "failed":
                    worker.shutdown()
                    if site.worker_bytes:
                        waiting.clear()
                start_next(gpu, None if retired else worker)
                yield outcome


def slots_for(jobs: Sequence[Job], per_device: int) -> list[str | None]:
    """Each worker's GPU, or None for the CPU. A GPU that no job can use has no worker."""
    named = {_named_gpu(job) for job in jobs if job.spec.device != "cpu"}
    gpus: list[str | None] = [gpu for gpu in _gpus() if named & {gpu, None}] if named else []
    return (gpus or [None]) * per_device


def _gpus() -> list[str]:
    """By the names that CUDA_VISIBLE_DEVICES takes."""
    visible, count = os.environ.get("CUDA_VISIBLE_DEVICES"), torch.cuda.device_count()
    return visible.split(",")[:count] if visible else list(map(str, range(count)))


def _named_gpu(job: Job) -> str | None:
    number = machine.card_number(job.spec.device) if ":" in job.spec.device else None
    return None if number is None else _gpus()[number]


def _outcome(job: Job, future: Future[Outcome]) -> Outcome:
    if isinstance(error := future.exception(), BrokenProcessPool):
        return Outcome(job.name, "failed", "Its process died, perhaps out of memory.")
    return Outcome(job.name, "failed", first_line(error)) if error else future.result()
