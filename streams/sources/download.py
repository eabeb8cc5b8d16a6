"""The data directory, and resumable downloads from the datasets' official homes."""

import hashlib
import http.client
import os
import shutil
import urllib.error
import urllib.request
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import platformdirs
import tenacity
from filelock import FileLock
from rich.filesize import decimal

from streams.console import progress, say
from streams.errors import StreamsError, some
from streams.sources.source import Request


class Remote(NamedTuple):
    url: str
    size: int
    md5: str

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


def data_directory() -> Path:
    return Path(os.environ.get("STREAMS_DATA") or platformdirs.user_cache_dir("tta-streams")).expanduser()


def download(remotes: Sequence[Remote], folder: Path, request: Request) -> None:
    """Fetch those of the files that `folder` lacks, once the user agrees."""
    if not (missing := [remote for remote in remotes if not (folder / remote.name).exists()]):
        return
    total = sum(remote.size for remote in missing)
    listed = "\n".join(f"  {_address(remote)} ({decimal(remote.size)})" for remote in missing)
    say(f"{request.settings.dataset} needs {decimal(total)} that is not in {folder}:\n{listed}")
    if not (request.confirm and request.confirm("Download it?")):
        raise StreamsError("Nothing was downloaded. Pass --yes to download, or --source PATH for your own copy.")
    folder.mkdir(parents=True, exist_ok=True)
    begun = sum(_partial(remote, folder).stat().st_size for remote in missing if _partial(remote, folder).exists())
    if total - begun > (free := shutil.disk_usage(folder).free):
        raise StreamsError(f"{folder} has only {decimal(free)} free. Set STREAMS_DATA to a folder on a larger disk.")
    for remote in missing:
        try:
            with FileLock(folder / f".{remote.name}.lock"):
                if not (folder / remote.name).exists():
                    _fetch(remote, folder)
        except (urllib.error.URLError, http.client.HTTPException, ConnectionError, TimeoutError) as error:
            raise StreamsError(
                f"Cannot download {_address(remote)}: {getattr(error, 'reason', error)}.\nRun this again to resume; "
                f"or put {some(remote.name for remote in missing)} in {folder} yourself, or give --source PATH."
            ) from None


def _address(remote: Remote) -> str:
    mirror = os.environ.get("STREAMS_MIRROR")
    return f"{mirror.rstrip('/')}/{remote.name}" if mirror else remote.url


def _partial(remote: Remote, folder: Path) -> Path:
    return folder / f".{remote.name}.part"


def _fetch(remote: Remote, folder: Path) -> None:
    partial = _partial(remote, folder)
    partial.touch()
    while partial.stat().st_size < remote.size:
        _extend(partial, remote)
    with partial.open("rb") as file:
        md5 = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
    if md5 != remote.md5:
        partial.unlink()
        raise StreamsError(f"{_address(remote)} has MD5 checksum {md5}, not {remote.md5}. It was discarded; try again.")
    partial.replace(folder / remote.name)


def _transient(error: BaseException) -> bool:
    if isinstance(error, urllib.error.HTTPError):
        return error.code == 429 or error.code >= 500
    return isinstance(error, http.client.HTTPException | ConnectionError | TimeoutError)


@tenacity.retry(
    retry=tenacity.retry_if_exception(_transient),
    stop=tenacity.stop_after_attempt(6),
    wait=tenacity.wait_exponential(0.25),
    reraise=True,
)
def _extend(partial: Path, remote: Remote) -> None:
    """One request. A dropped connection that brought new bytes is no failure: the caller asks for the rest."""
    start = partial.stat().st_size
    request = urllib.request.Request(_address(remote), headers={"Range": f"bytes={start}-"})
    with (
        urllib.request.urlopen(request, timeout=60) as response,
        partial.open("ab" if response.status == 206 else "wb") as file,
        progress(f"Downloading {remote.name}", remote.size) as advance,
    ):
        advance(file.tell())
        while file.tell() <= remote.size and (piece := response.read(2**20)):
            advance(file.write(piece))
        if file.tell() <= start:
            raise ConnectionError(f"the server stops at {file.tell():,} of {remote.size:,} bytes")
