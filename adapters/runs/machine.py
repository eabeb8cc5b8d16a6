"""The device a run uses, and getting the most from it."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from importlib.metadata import version
from typing import Any

import psutil
import torch

from adapters.core import process
from adapters.errors import AdaptersError, first_line
from adapters.runs.speed.owner import process_is_ours

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _STOCK_MMAP_MAX = -1, -4, 65536


def choose_device(name: str) -> torch.device:
    """A card has its number, and has been seen to work."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cpu":
        return torch.device(name)
    number = card_number(name)
    try:
        device = torch.device("cuda", torch.cuda.current_device() if number is None else number)
        with torch.cuda.device(device):
            torch.ones(1, device=device).add(1).item()  # PyTorch counts cards that it has no kernels or driver for
    except RuntimeError as error:
        raise AdaptersError(
            f"PyTorch cannot use {name}. {first_line(error)}\n"
            "Use --device cpu, or install a PyTorch that suits this card and its driver."
        ) from None
    return device


def card_number(name: str) -> int | None:
    """The N of cuda:N, or None for any card. It does not start CUDA."""
    kind, _, index = name.partition(":")
    if kind != "cuda" or not (index or "0").isdecimal():
        raise AdaptersError(f"Unknown device {name!r}. Choose auto, cpu, cuda or cuda:N.")
    if int(index or 0) >= torch.cuda.device_count():
        raise AdaptersError(f"There is no {name}: PyTorch sees {torch.cuda.device_count()} GPU(s). Use --device cpu.")
    return int(index) if index else None


def image_budget(device: torch.device) -> int:
    """Bytes for decoded images, leaving most of the memory to the model."""
    total = torch.cuda.mem_get_info(device)[1] if device.type == "cuda" else psutil.virtual_memory().total
    return total // 4


def keep_freed_memory(keep: bool = True) -> None:
    """glibc returns each large tensor to the kernel, and faulting it back in takes up to half of a CPU step."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL("libc.so.6")
        libc.mallopt(_M_MMAP_MAX, 0 if keep else _STOCK_MMAP_MAX)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)


@contextmanager
def first_step(device: torch.device) -> Iterator[None]:
    """The kernels that it sets up stay for good. Among its tensors in the heap, they would keep those from merging."""
    with ExitStack() as after:
        if device.type == "cpu" and process_is_ours():
            keep_freed_memory(False)
            after.callback(keep_freed_memory)
        yield


@contextmanager
def tuned(device: torch.device) -> Iterator[None]:
    """Set the device up for a long run, turn running out of memory into advice, and free what the run has dropped.

    Only in a process of our own does anything outlast the block.
    """
    if device.type == "cpu" and process_is_ours():
        keep_freed_memory()
    on_cpu = nullcontext() if torch.empty(0).is_cpu else torch.device("cpu")  # it slows every call a little
    try:
        with process.plain_modes(device), on_cpu:
            if device.type == "cuda":  # a wish for determinism stands
                cudnn = torch.backends.cudnn
                cudnn.benchmark = not (cudnn.deterministic or torch.are_deterministic_algorithms_enabled())
            yield
    except (RuntimeError, MemoryError) as error:
        if not isinstance(error, torch.OutOfMemoryError | MemoryError) and "can't allocate memory" not in str(error):
            raise
        raise AdaptersError(
            f"Out of memory on {device}. Try --precision bf16, a smaller --memory, or fewer --jobs in a sweep.\n"
            "A smaller --batch-size helps too, but changes the result."
        ) from None
    finally:
        free_memory(device)


def free_memory(device: torch.device) -> None:
    """An adapter and its parts refer to each other, and the collector never comes because a card is full."""
    gc.collect()
    if device.type == "cuda":
        torch.cuda.empty_cache()


def environment(device: torch.device) -> dict[str, Any]:
    return {
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else f"cpu ({platform.machine()})",
        "threads": torch.get_num_threads(),
        "python": platform.python_version(),
        **{package: version(package) for package in ("tta-streams", "torch", "torchvision", "timm", "pillow")},
    }
