"""Seconds, memory and passes for each step, measured without waiting for a GPU."""

import ctypes
import platform
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psutil
import torch

from adapters.guard.subject import Subject
from adapters.runs.speed.owner import process_is_ours


class Meter:
    """Measures the steps between two evaluation points. Memory counts from what was held at `count_memory`.

    Measuring memory takes changes to the allocator, so it is left out in a caller's process.
    """

    def __init__(self, subject: Subject) -> None:
        self._passes = subject.passes
        self._device = _Gpu(subject.device) if subject.device.type == "cuda" else _Cpu()
        self._may_count = process_is_ours() and not subject.method.options.cuda_graph  # a replay allocates nothing
        self._counts_memory = False
        self._times: list[tuple[Any, Any] | None] = []
        self._counts: list[dict[str, int | None]] = []

    def count_memory(self) -> None:
        if self._may_count and not self._counts_memory:
            self._device.start_counting()
            self._counts_memory = True

    @contextmanager
    def step(self, is_typical: bool = True) -> Iterator[None]:
        """A step that is spared the model's pass would make its method look cheap, so it has no time or memory."""
        before, start = dict(self._passes), self._device.now()
        yield
        self._times.append((start, self._device.now()) if is_typical else None)
        passes = {kind: count - before[kind] for kind, count in self._passes.items()}
        is_counted = is_typical and self._counts_memory
        self._counts.append({"peak_bytes": self._device.peak() if is_counted else None, **passes})

    def read(self) -> list[dict[str, Any]]:
        """A row for each step. This waits for the device."""
        seconds = [self._device.between(*times) if times else None for times in self._times]
        return [{"seconds": spent, **counts} for spent, counts in zip(seconds, self._counts, strict=True)]


class _Cpu:
    """A run keeps the memory it frees (see `machine`), so the resident size is the peak since the last trim."""

    def __init__(self) -> None:
        self._process = psutil.Process()
        self._held: int | None = None

    def start_counting(self) -> None:
        if platform.libc_ver()[0] == "glibc":
            ctypes.CDLL("libc.so.6").malloc_trim(0)
            self._held = self._process.memory_info().rss

    def now(self) -> float:
        return time.perf_counter()

    def between(self, start: float, end: float) -> float:
        return end - start

    def peak(self) -> int | None:
        return None if self._held is None else max(0, self._process.memory_info().rss - self._held)


class _Gpu:
    """Events go into the queue of kernels, and the allocator counts on the host, so neither stalls a step."""

    def __init__(self, device: torch.device) -> None:
        self._device = device

    def start_counting(self) -> None:
        self._held = torch.cuda.memory_allocated(self._device)
        torch.cuda.reset_peak_memory_stats(self._device)

    def now(self) -> torch.cuda.Event:
        return torch.cuda.current_stream(self._device).record_event(torch.cuda.Event(enable_timing=True))

    def between(self, start: torch.cuda.Event, end: torch.cuda.Event) -> float:
        end.synchronize()
        return start.elapsed_time(end) / 1000

    def peak(self) -> int:
        return torch.cuda.max_memory_allocated(self._device) - self._held
