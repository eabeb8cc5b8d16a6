"""CPU kernels of our own, for the operations in which PyTorch's are far from what the processor can do."""

import math
import sys
from contextlib import AbstractContextManager
from typing import Any

import torch

# Below these, the 10 ms that it takes to look at each operation of a step outweigh the gain.
FEWEST_IMAGES = 8
FEWEST_VALUES = 24 * 3 * 32 * 32  # for each thread


def are_available(device: torch.device) -> bool:
    """They are shaped for these registers, and run on OpenMP's threads as PyTorch has them on Linux."""
    has_registers = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return device.type == "cpu" and has_registers and sys.platform == "linux" and torch.backends.openmp.is_available()


def pay_for(shape: tuple[int, ...]) -> bool:
    return shape[0] >= FEWEST_IMAGES and math.prod(shape) >= FEWEST_VALUES * torch.get_num_threads()


def in_use(usual: int) -> AbstractContextManager[Any]:
    """A block for a pass, where most batches have `usual` images."""
    from adapters.core.speed.kernels.dispatch import Kernels  # Numba takes half a second and 90 MB

    return Kernels(usual)
