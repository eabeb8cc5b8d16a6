"""Which code decided a run: a user's files, with all that they import from beside them, and our revisions."""

import ast
import hashlib
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import streams

_PACKAGE = Path(__file__).resolve().parent
_LIBRARIES = [_PACKAGE, Path(streams.__file__).resolve().parent, Path(sysconfig.get_path("stdlib")).resolve()]


def digest_of(texts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(sorted(hashlib.sha256(text).digest() for text in texts))).hexdigest()


def file_of(thing: object) -> Path | None:
    """That of a module, or of the module that defines a class or function."""
    module = thing if hasattr(thing, "__file__") else sys.modules.get(getattr(thing, "__module__", ""))
    file = getattr(module, "__file__", None)
    return Path(file).resolve() if file and file.endswith(".py") and Path(file).is_file() else None


def is_local(file: Path) -> bool:
    installed = {"site-packages", "dist-packages"} & set(file.parts)
    return not installed and not any(file.is_relative_to(folder) for folder in _LIBRARIES)


def with_imports(files: Iterable[Path], package: str = "") -> set[Path]:
    """The files, and the local ones that they import, at any depth. Those of `package` count even if installed."""
    found, waiting = set(), list(files)
    while waiting:
        if (file := waiting.pop()) not in found:
            found.add(file)
            waiting += [path for top, path in _imports(file) if is_local(path) or top in (package, ".")]
    return found


def code_of(method: Any, digests: Mapping[type, str | None]) -> tuple[str, dict[str, str]]:
    """The revisions of a started method with its own parts, and for each added part its digest or its revisions."""
    assembly = method.assembly
    own = [part for part in assembly.parts.values() if part not in assembly.added]
    core = _revisions([method, *own])
    added = {
        name: ".".join(filter(None, [digests.get(type(part)), *_revisions([part])[1:]]))
        for name, part in assembly.parts.items()
        if part in assembly.added
    }
    return ".".join(core), {name: code for name, code in added.items() if code}


def _revisions(pieces: Iterable[object]) -> list[str]:
    """Those that their classes and bases declare. The first is the core's."""
    classes = dict.fromkeys(base for piece in pieces for base in reversed(type(piece).__mro__))
    return [str(vars(each)["revision"]) for each in classes if "revision" in vars(each)]


def _imports(file: Path) -> Iterator[tuple[str, Path]]:
    """Each file that an import statement may reach, even one in a function, with its top package or "."."""
    for node in _import_statements(file.read_bytes()):
        level, stem = getattr(node, "level", 0), getattr(node, "module", None)
        for alias in node.names:
            parts = [*(stem.split(".") if stem else []), *alias.name.split(".")]
            for count in range(1, len(parts) + 1):
                roots = [file.parents[min(level, len(file.parents)) - 1]] if level else list(map(Path, sys.path))
                loaded = None if level else sys.modules.get(".".join(parts[:count]))
                if path := file_of(loaded) if loaded else _find(roots, parts[:count]):
                    yield "." if level else parts[0], path


@lru_cache(maxsize=256)
def _import_statements(code: bytes) -> list[ast.Import | ast.ImportFrom]:
    try:
        return [node for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Import | ast.ImportFrom)]
    except (SyntaxError, ValueError):  # then it was never imported
        return []


def _find(roots: list[Path], parts: list[str]) -> Path | None:
    paths = (
        root.joinpath(*parts[:-1], name) for root in roots for name in (f"{parts[-1]}/__init__.py", f"{parts[-1]}.py")
    )
    return next((path.resolve() for path in paths if path.is_file()), None)
