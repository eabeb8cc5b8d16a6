"""Decoded images that outlive a run: on the device while they fit, and on disk for all of a sweep's workers."""

import hashlib
import shutil
from collections import OrderedDict
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

import numpy as np
import PIL
import torch
from torch import Tensor

import streams
from adapters.runs.speed.owner import process_is_ours


class DiskCache(NamedTuple):
    """It holds at most `limit` bytes, and leaves at least as much of the disk free."""

    folder: Path
    limit: int

    def has_room(self, size: int) -> bool:
        used = sum(path.stat().st_size for path in self.folder.iterdir())
        return used + size <= min(self.limit, shutil.disk_usage(self.folder).free - size)


_pools: OrderedDict[Hashable, Tensor] = OrderedDict()
_disk: ContextVar[DiskCache | None] = ContextVar("disk cache", default=None)


@contextmanager
def cached_in(cache: DiskCache | None) -> Iterator[None]:
    token = _disk.set(cache)
    try:
        yield
    finally:
        _disk.reset(token)


def decoded_bytes(samples: streams.Samples) -> int:
    return samples.distinct * 3 * samples.image_size[0] * samples.image_size[1]


def decoded(samples: streams.Samples, key: Hashable, device: torch.device, budget: int) -> Tensor:
    """The distinct images, as uint8 N×H×W×3. `key` names their content, and `budget` bounds what stays on devices."""
    if not process_is_ours():  # nothing is kept in a caller's
        return torch.from_numpy(_pixels(samples, key)).to(device)
    pool = _pools.pop((key, device), None)
    keep_within(budget - decoded_bytes(samples))
    _pools[key, device] = torch.from_numpy(_pixels(samples, key)).to(device) if pool is None else pool
    return _pools[key, device]


def keep_within(budget: int) -> None:
    """Drop the images that have waited longest."""
    while _pools and sum(pool.nbytes for pool in _pools.values()) > budget:
        _pools.popitem(last=False)


def _pixels(samples: streams.Samples, key: Hashable) -> np.ndarray:
    """The disk may be full, or another part of the sweep may clear it. Then they are decoded as if it were absent."""
    if not (cache := _disk.get()) or decoded_bytes(samples) > cache.limit:
        return samples.decode()
    path, pixels = cache.folder / f"{hashlib.sha256(repr((key, PIL.__version__)).encode()).hexdigest()}.rgb", None
    with suppress(OSError):
        cache.folder.mkdir(parents=True, exist_ok=True)
        with streams.locked(path.with_suffix(".lock")):  # workers that start together want the same images
            if not path.exists():
                pixels = samples.decode()
                if cache.has_room(pixels.nbytes):
                    streams.write_atomically(path, pixels.data)
        if pixels is None and len(stored := np.fromfile(path, np.uint8)) == decoded_bytes(samples):
            pixels = stored.reshape(-1, *samples.image_size, 3)
    return samples.decode() if pixels is None else pixels
