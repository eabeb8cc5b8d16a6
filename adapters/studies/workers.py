"""Running a sweep's jobs in processes of this machine."""

import multiprocessing
import os
import threading
import traceback
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import torch

import streams
from adapters.errors import first_line
from adapters.runs import machine
from adapters.runs.decoded import DiskCache, cached_in
from adapters.runs.runner import execute
from adapters.runs.unfinished import ERROR_FILE
from adapters.studies.jobs import Job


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

    @property
    def decoded(self) -> Path:
        return (self.cache or self.out) / ".decoded"

    def cache_of(self, job: Job) -> DiskCache:
        """A folder for each benchmark, so that it can go after that benchmark's last run."""
        return DiskCache(self.decoded / job.stage.name, self.cache_bytes)


def run_job(job: Job, site: Site) -> Outcome:
    out, spec = site.out / job.name, job.spec
    try:
        if spec.memory is None:
            budget = machine.image_budget(machine.choose_device(spec.device)) / site.per_device
            spec = spec.model_copy(update={"memory": round(budget / 1e9, 1)})
        with cached_in(site.cache_of(job)):
            result, skipped = execute(spec, out, overwrite=True, quiet=True)
    except Exception as error:  # whatever went wrong, the other runs go on
        out.mkdir(parents=True, exist_ok=True)
        (out / ERROR_FILE).write_text(traceback.format_exc(), encoding="utf-8")
        if isinstance(error, streams.StreamsError):
            return Outcome(job.name, "diverged" if "not finite" in str(error) else "failed", str(error))
        return Outcome(job.name, "failed", first_line(error))
    (out / ERROR_FILE).unlink(missing_ok=True)
    return Outcome(job.name, "skipped" if skipped else "done", f"AllAcc {result.all_acc:.2f}, PeAR {result.pear:.2f}")


def run_locally(jobs: Sequence[Job], site: Site) -> Iterator[Outcome]:
    """Each worker is a pool of its own, as a pool fails all its jobs when one of its processes dies."""
    slots = slots_for(jobs, site.per_device)
    threads = max(1, torch.get_num_threads() // len(slots))
    waiting = deque(jobs)
    running: dict[Future[Outcome], tuple[Job, str | None, ProcessPoolExecutor]] = {}

    def start_next(gpu: str | None, worker: ProcessPoolExecutor | None = None) -> None:
        if waiting:
            worker = worker or ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _set_up, (gpu, threads))
            job = waiting.popleft()
            running[worker.submit(run_job, job, site)] = job, gpu, worker

    try:
        for gpu in slots:
            start_next(gpu)
        while running:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                job, gpu, worker = running.pop(future)
                outcome = _outcome(job, future)
                # After some errors, such as CUDA's, nothing in that process works again.
                if retired := outcome.status == "failed" or not waiting:
                    worker.shutdown()
                start_next(gpu, None if retired else worker)
                yield outcome
    except BaseException:  # interrupted: the checkpoints hold what was done
        for child in multiprocessing.active_children():
            child.terminate()
        raise


def slots_for(jobs: Sequence[Job], per_device: int) -> list[str | None]:
    """Each worker's GPU, or None for the CPU."""
    count = 0 if all(job.spec.device == "cpu" for job in jobs) else torch.cuda.device_count()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = (visible.split(",") if visible else list(map(str, range(count))))[:count]
    return [*gpus] * per_device or [None] * per_device


def _outcome(job: Job, future: Future[Outcome]) -> Outcome:
    if isinstance(error := future.exception(), BrokenProcessPool):
        return Outcome(job.name, "failed", "Its process died, perhaps out of memory.")
    return Outcome(job.name, "failed", first_line(error)) if error else future.result()


def _set_up(gpu: str | None, threads: int) -> None:
    if gpu is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpu
    torch.set_num_threads(threads)

    def exit_with_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
