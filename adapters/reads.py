"""The files that a user's model or method reads, since a result is out of date once one of them changes."""

import ast
import hashlib
import linecache
import os
import re
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path
from types import FrameType
from typing import Any

from adapters.provenance import digest_of, is_local

LARGE = 2**20  # bytes. A larger file is hashed again only if its size or times have changed

_OF_THE_MACHINE = ("/proc", "/sys", "/etc", "/usr/share", os.path.expanduser("~/.cache"))
_NOT_INPUTS = (".py", "result.json", "predictions.parquet")  # a script may go on to read its own results
_SIMPLE = (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Expr, ast.Return, ast.withitem, ast.arguments)
_WRITES = re.compile(r"open\(.*'[wax][bt+]*'|\b(write|save|dump|to_csv|touch|unlink|FileHandler)\w*\(")


@dataclass
class _Watch:
    outside: set[FrameType]  # the frames that were running when it began, which may be the user's too
    read: set[Path] = field(default_factory=set)
    written: set[Path] = field(default_factory=set)


_watch: ContextVar[_Watch | None] = ContextVar("watch", default=None)
# A module is imported once, and may cache what it reads, so reads are remembered: by its file, or by the task.
_remembered: dict[Path | str, set[Path]] = defaultdict(set)
_as_read: dict[Path, str] = {}


@contextmanager
def watching(task: str = "") -> Iterator[set[Path]]:
    """Once the block ends, the set holds the files that users' code has read in it."""
    watch = _Watch(set(_stack(sys._getframe())))
    token = _watch.set(watch)
    try:
        yield watch.read
    finally:
        _watch.reset(token)
    watch.read -= watch.written
    for files in _remembered.values():
        files -= watch.written
    if task:
        watch.read |= set() if watch.read else _remembered[task]
        _remembered[task] = set(watch.read)


@cache
def listen() -> None:
    """Python cannot remove an audit hook, so it waits for the first user's file, and is idle outside `watching`."""
    sys.addaudithook(_on_event)


def digest_with_reads(scripts: Collection[Path], read: Iterable[Path] = ()) -> str:
    """Of the scripts, the files that they name or read when imported, and `read`. Where they lie is no part of it."""
    data = {*read, *(file for script in scripts for file in (*_remembered[script], *_named_in(script)))}
    digests = {file: _digest(file) for file in data - set(scripts)}
    for file, digest in digests.items():
        _as_read.setdefault(file, digest)
    named = (f"{file.name} {digest}".encode() for file, digest in digests.items())
    return digest_of([*(script.read_bytes() for script in scripts), *named])


def scripts_read() -> set[Path]:
    """Modules that were imported by a computed name."""
    return {file for file in _as_read if file.suffix == ".py" and file.is_file()}


def has_changed() -> bool:
    """Whether a file is not as it was read, so that the modules that read it must be imported again."""
    return any(_digest(file) != digest for file, digest in _as_read.items())


def forget(scripts: Iterable[Path]) -> None:
    """These modules are about to be imported again."""
    _as_read.clear()
    gone = set(scripts)
    for reader in [reader for reader in _remembered if isinstance(reader, str) or reader in gone]:
        del _remembered[reader]


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or (watch := _watch.get()) is None or isinstance(arguments[0], int):
        return
    users = []
    for frame in _stack(sys._getframe(1)):
        if frame in watch.outside:
            break
        if _is_users(frame.f_code.co_filename):
            users.append(frame)
        elif not users and (frame.f_code.co_name == "<module>" or frame.f_code.co_filename == linecache.__file__):
            return  # read once in a process: by a library as it is imported, or for a traceback
    if not users or not (file := _data_file(os.fsdecode(arguments[0]))):
        return
    if arguments[2] & (os.O_WRONLY | os.O_RDWR):
        watch.written.add(file)
    elif os.path.isfile(file):
        importing = [Path(frame.f_code.co_filename).resolve() for frame in users if frame.f_code.co_name == "<module>"]
        for script in importing:
            _remembered[script].add(file)
        if not importing:
            watch.read.add(file)


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


@cache
def _is_users(script: str) -> bool:
    return os.path.isfile(script) and is_local(Path(script).resolve())


def _data_file(path: str) -> Path | None:
    file = Path(os.path.realpath(path))
    if file.parent.name == "__pycache__":
        file = file.parent.with_name(f"{file.name.partition('.')[0]}.py")
    return file if is_local(file) and not any(map(file.is_relative_to, _OF_THE_MACHINE)) else None


def _named_in(script: Path) -> Iterator[Path]:
    """For what is read only once the run is under way, or by compiled code. A file that it writes is its output."""
    for text in _quoted(script.read_bytes()):
        for path in {script.parent / text, Path(os.path.expanduser(text))}:
            if os.path.isfile(path) and (file := _data_file(str(path))) and not file.name.endswith(_NOT_INPUTS):
                yield file


@lru_cache(maxsize=256)
def _quoted(script: bytes) -> set[str]:
    try:
        tree = ast.parse(script)
    except (SyntaxError, ValueError):  # then it was never imported
        return set()
    tree.body = [node for node in tree.body if not ast.unparse(node).startswith("if __name__")]
    statements = {node: ast.unparse(node) for node in ast.walk(tree) if isinstance(node, _SIMPLE)}
    writing = " ".join(filter(_WRITES.search, statements.values()))
    found = set()
    for statement in statements:
        if not any(re.search(rf"\b{re.escape(ast.unparse(t))}\b", writing) for t in getattr(statement, "targets", [])):
            nodes = [n for n in ast.walk(statement) if isinstance(n, ast.Constant) and isinstance(n.value, str)]
            texts = [str(n.value) for n in sorted(nodes, key=lambda n: (n.lineno, n.col_offset))]
            if not any(repr(text) in writing for text in texts if "." in text):
                found |= {*texts, "/".join(texts)}  # a path may be joined from its parts
    return {text for text in found if "." in text}


def _digest(file: Path) -> str:
    if not file.is_file():
        return ""
    facts = file.stat()
    hashed = _hash if facts.st_size > LARGE else _hash.__wrapped__
    return hashed(file, (facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns))


@cache
def _hash(file: Path, _version: tuple[int, ...]) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
