"""A run's folder. It may hold the user's own files too, so a file is the run's only if it says which run wrote it."""

import hashlib
import shutil
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import safetensors

import streams
from adapters.errors import AdaptersError
from adapters.results.record import SCHEMAS
from adapters.results.result import RESULT, Result
from adapters.results.unfinished import UNFINISHED

MODEL_FILE = "model-{}.safetensors"  # one for each domain
CLASS_STATISTICS_FILE = "class-statistics.safetensors"


def make_room(out: Path, key: str, writes: Iterable[str], reads: Iterable[Path]) -> None:
    """Set aside what other runs wrote. `writes` are the names that this run needs, and `reads` its input files."""
    owners, needed = _owners(out), {out / name for name in writes}
    if foreign := sorted(path for path in needed if path.exists() and not owners.get(path)):
        raise AdaptersError(f"{foreign[0]} was not written by a run, and would be lost. Choose another --out.")
    others = {path: owner for path, owner in owners.items() if owner and owner != key}
    if used := sorted({path.resolve() for path in others} & {path.expanduser().resolve() for path in reads}):
        raise AdaptersError(f"This run reads {used[0]}, which it would have to set aside. Choose another --out.")
    _move(others)


def set_aside(out: Path) -> str:
    """Do so to a finished run, and return the prefix that its files now have."""
    owners = {path: owner for path, owner in _owners(out).items() if owner}
    _move(owners)
    return _prefix(owners[out / RESULT])


def finish(out: Path, result: Result) -> None:
    """The result marks the run as done, so all its other files must be there already."""
    streams.write_atomically(out / RESULT, result.model_dump_json(indent=1).encode())
    clear_unfinished(out)


def clear_unfinished(out: Path) -> None:
    shutil.rmtree(out / UNFINISHED, ignore_errors=True)


def _owners(out: Path) -> dict[Path, str | None]:
    """The key that each file states. The result comes last, so that it outlasts an interrupted move."""
    patterns = [*SCHEMAS, MODEL_FILE.format("*"), CLASS_STATISTICS_FILE]
    owners = {path: _stated_key(path) for pattern in patterns for path in out.glob(pattern)}
    if (out / RESULT).exists():
        result = Result.read(out / RESULT)
        if result.format_version < 3 and result.run.save_model:  # its models do not state their run
            names = [*map(MODEL_FILE.format, result.domains), CLASS_STATISTICS_FILE]
            owners |= {path: owner or result.key for path, owner in owners.items() if path.name in names}
        owners[out / RESULT] = result.key
    return owners


def _stated_key(path: Path) -> str | None:
    try:
        if path.suffix == ".parquet":
            return (pq.read_schema(path).metadata or {}).get(b"key", b"").decode() or None
        with safetensors.safe_open(path, "numpy") as file:
            return (file.metadata() or {}).get("run")
    except (pa.ArrowException, safetensors.SafetensorError, OSError, UnicodeDecodeError):
        return None


def _move(owners: dict[Path, str]) -> None:
    for path, owner in owners.items():
        path.replace(path.with_name(_prefix(owner) + (".json" if path.name == RESULT else f"-{path.name}")))


def _prefix(key: str) -> str:
    return f"superseded-{hashlib.sha256(key.encode()).hexdigest()[:12]}"
