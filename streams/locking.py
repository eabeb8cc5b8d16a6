"""One writer at a time, on the file systems that can promise it, and a warning on those that cannot."""

import errno
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from streams.console import say
from streams.errors import StreamsError

# With these, NFS and Lustre grant a lock without asking the server, so every machine gets it at once.
_LOCAL_OPTIONS = {"nolock", "local_lock=all", "local_lock=flock", "localflock"}
_UNSUPPORTED = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)


@contextmanager
def locked(path: Path, timeout: float = -1, busy: StreamsError | None = None) -> Iterator[None]:
    """Hold the lock file `path` within the block. A killed process lets go of it.

    If another process still holds it after `timeout` seconds, the error `busy` is raised. By default it waits for ever.
    """
    folder = path.parent.resolve()
    mount, options = _mount_of(folder)
    if not _can_lock(folder):
        _warn(f"The file system at {mount} has no locks. Let only one process write each benchmark or run there.")
        yield
        return
    if local := options & _LOCAL_OPTIONS:
        _warn(
            f"{mount} is mounted with {min(local)}, so its locks do not reach other machines. "
            "Let only one machine write each benchmark or run there."
        )
    try:
        held = FileLock(path).acquire(timeout=timeout)
    except Timeout:
        raise busy or StreamsError(f"Another process holds {path}. Wait for it to end.") from None
    with held:
        yield


def _can_lock(folder: Path) -> bool:
    """Asked first, since filelock would fall back on a marker file, which outlives a killed job."""
    if sys.platform == "win32":
        return True
    import fcntl

    with tempfile.TemporaryFile(prefix=".", dir=folder) as probe:
        try:
            fcntl.flock(probe, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno not in _UNSUPPORTED:
                raise
            return False
    return True


def _mount_of(folder: Path) -> tuple[Path, set[str]]:
    """Its mount point and options. A later mount hides an earlier one."""
    mounts = {Path(disk.mountpoint): set(disk.opts.split(",")) for disk in psutil.disk_partitions(all=True)}
    return next(((above, mounts[above]) for above in (folder, *folder.parents) if above in mounts), (folder, set()))


@cache  # once is enough
def _warn(message: str) -> None:
    say(f"Warning: {message}")
