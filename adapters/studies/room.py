"""How many workers a CPU has room for. Each on a core of its own does more than one that has all the cores."""

import math
import sys
from pathlib import Path
from typing import NamedTuple

import psutil

RUNS_EACH = 4  # with fewer for each worker, cores would stand idle for much of the sweep while the longest run ends
LEAST_BYTES = 3 * 10**9  # what PyTorch and a small network reserve

# Where each version of Linux's control groups is mounted, and its files for the limit and the use.
_CGROUPS = {
    "": ("sys/fs/cgroup", "memory.max", "memory.current"),
    "memory": ("sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes"),
}


class Room(NamedTuple):
    workers: int
    bytes_each: int


def room_for(runs: int, cores: int, most: int) -> Room | None:
    """Together they get half of the memory that is free. None if one worker should have the machine."""
    if sys.platform != "linux":  # no other system holds a process to its share
        return None
    spare = free_memory() // 2
    most = max(1, min(most, runs // RUNS_EACH, spare // LEAST_BYTES))
    workers = cores // math.ceil(cores / most)  # with the same number of cores each
    return Room(workers, spare // workers) if workers > 1 else None


def hold_to(size: int) -> None:
    """An allocation that would take this process past so many bytes now fails."""
    process = psutil.Process()
    memory = process.memory_info()
    size += max(0, memory.data - memory.rss)  # the limit counts what imports have reserved for every core, and not used
    soft, hard = process.rlimit(psutil.RLIMIT_DATA)
    process.rlimit(psutil.RLIMIT_DATA, (size if soft == psutil.RLIM_INFINITY else min(size, soft), hard))


def free_memory(root: Path = Path("/")) -> int:
    """psutil knows nothing of the limit of a container or a Slurm job."""
    amounts, listing = [psutil.virtual_memory().available], root / "proc/self/cgroup"
    for line in listing.read_text(encoding="utf-8").splitlines() if listing.exists() else []:
        _, controller, name = line.split(":", 2)
        if controller in _CGROUPS:
            mount, *files = _CGROUPS[controller]
            for group in (own := Path(name.lstrip("/")), *own.parents):
                limit, used = (root / mount / group / file for file in files)
                if limit.exists() and (text := limit.read_text(encoding="utf-8").strip()).isdecimal():
                    amounts.append(int(text) - int(used.read_text(encoding="utf-8")))
    return min(amounts)
