"""Whose process this is. A command or a sweep's worker may change it for good, and a function call may not."""

import gc
import os
import platform
import sys
from importlib import import_module

# glibc reads these only as a process starts. Its caches of small blocks keep freed tensors from merging, which adds a
# third to the heap, and huge pages make a step on a CPU a tenth faster.
TUNED = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0:glibc.malloc.hugetlb=1"}

_is_ours = False


def restart_tuned() -> None:
    """Start this program again with a tuned allocator, unless the user has tuned it. Call it before all else."""
    # Python's own mark ends the restarts where glibc hides the variable, as it does from a program with privileges.
    if platform.libc_ver()[0] == "glibc" and TUNED.keys().isdisjoint(os.environ) and "tuned" not in sys._xoptions:
        os.execve(sys.executable, [sys.executable, "-X", "tuned", *sys.orig_argv[1:]], os.environ | TUNED)


def claim_process() -> None:
    """Runs may now tune the allocator, reset the compiler and keep decoded images for later runs.

    Workers start with their allocator tuned.
    """
    global _is_ours
    _is_ours = True
    for name, value in TUNED.items():
        os.environ.setdefault(name, value)


def import_runner() -> None:
    """Going through what PyTorch imports would cost the collector 1.5 seconds, and half a second more in each run."""
    if _is_ours:
        gc.disable()
        import_module("adapters.runs.runner")
        gc.freeze()
        gc.enable()


def process_is_ours() -> bool:
    return _is_ours
