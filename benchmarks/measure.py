"""Running a contender in a process of its own, so that it inherits no cache and its memory can be told apart."""

import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import suppress
from typing import Any

import psutil


def isolated(work: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    """What `work` returns, and the peak memory in GB of its process and that one's children."""
    peak = 0
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        process = psutil.Process(pool.submit(_pid).result())
        future = pool.submit(_alone, work, *arguments)
        while not wait([future], timeout=0.2).done:
            with suppress(psutil.NoSuchProcess):
                # Proportional, so that pages shared with forked workers count once.
                peak = max(peak, sum(p.memory_full_info().pss for p in [process, *process.children(recursive=True)]))
        return future.result(), peak / 1e9


def seconds(work: Callable[..., Any], *arguments: Any, **options: Any) -> float:
    start = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - start


def row(*cells: object) -> None:
    print("|", " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)


def heading(*names: str) -> None:
    print()
    row(*names)
    row(*["---"] * len(names))


def _pid() -> int:
    return psutil.Process().pid


def _alone(work: Callable[..., Any], *arguments: Any) -> Any:
    multiprocessing.set_start_method(None, force=True)  # the platform's own again, as in a user's script
    try:
        return work(*arguments)
    finally:
        for child in psutil.Process().children():  # idle pool workers would keep this process from ending
            if "resource_tracker" not in " ".join(child.cmdline()):
                child.kill()
