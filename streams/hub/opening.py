"""From a location to a benchmark. The Hub's client is imported only for an address on the Hub."""

from __future__ import annotations

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from streams.errors import StreamsError, require
from streams.store.benchmark import Benchmark
from streams.store.manifest import MANIFEST, UNFINISHED


def load(
    location: str | PathLike[str], *, revision: str | None = None, domains: Sequence[str] | None = None
) -> Benchmark:
    """Open the benchmark at `location`, which is a folder or `hf://datasets/user/repo`.

    On the Hub, `revision` names a branch, tag or commit, and files download when they are first used. `domains` limits
    the benchmark to those that it names.
    """
    if str(location).startswith("hf://"):
        return require("streams.hub.remote", "build").RemoteBenchmark(str(location), revision, domains)
    if revision:
        raise StreamsError(f"A revision is for hf:// locations, and {location} is a local path.")
    path = Path(location).expanduser()
    if path.name == MANIFEST:
        path = path.parent
    if (path / MANIFEST).is_file():
        return Benchmark(path, domains)
    if (path / UNFINISHED).exists():
        raise StreamsError(f"{path} is unfinished. Run the command that began it again.")
    raise StreamsError(f"{path} is not a benchmark: it has no {MANIFEST}. Make one with `streams build`.")
