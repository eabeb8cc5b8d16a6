"""Writing that survives a power cut."""

import os
import secrets
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from boltons.fileutils import atomic_save


@contextmanager
def open_atomically(path: Path) -> Iterator[BinaryIO]:
    """Open `path` for writing. Whatever happens, it ends up with its old bytes or with all the new ones."""
    # A random name, as processes on two machines may have one number.
    with atomic_save(str(path), part_file=f".{path.name}.{secrets.token_hex(4)}") as file:
        yield file
    _flush(path.parent)


def write_atomically(path: Path, data: bytes | memoryview) -> None:
    """Write `data` to `path` as `open_atomically` does."""
    with open_atomically(path) as file:
        file.write(data)


def flush(paths: Iterable[Path]) -> None:
    """Wait until these files, and these folders' lists of names, are on the disk."""
    with ThreadPoolExecutor() as threads:
        list(threads.map(_flush, paths))


def _flush(path: Path) -> None:
    if os.name == "nt" and path.is_dir():  # Windows cannot open a folder
        return
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
