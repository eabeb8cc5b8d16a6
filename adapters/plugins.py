"""Users' own models and methods, named as `file.py:name` or `module:name`."""

import hashlib
import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from adapters.errors import AdaptersError, reported_as
from adapters.provenance import digest_of, file_of, is_local, with_imports
from adapters.reads import digest_with_reads, forget, has_changed, listen, scripts_read, watching

_folders: list[str] = []  # what has been added to sys.path
_seen: dict[Path, bytes] = {}  # all files that users' code may import, even later from within a function
_imported: dict[str, tuple[Path, bytes]] = {}  # users' modules, and their code when they were first seen
_scanned: list[object] = []  # the files and modules that `_imported` was last made from
_files: WeakKeyDictionary[ModuleType, Path] = WeakKeyDictionary()


def load_plugin(reference: str) -> tuple[Any, str]:
    """The object, and a digest of its name and the files behind it, so that editing any outdates old results."""
    where, _, name = reference.rpartition(":")
    is_file = where.endswith(".py")
    if is_file and not Path(where).is_file():
        raise AdaptersError(f"{where} does not exist. Give file.py:name or module:name.")
    _enter(Path(where).resolve().parent if is_file else Path.cwd())
    listen()
    with reported_as(f"Cannot import {where}."), watching():
        module = _run_file(Path(where).resolve()) if is_file else importlib.import_module(where)
    if not hasattr(module, name):
        raise AdaptersError.unknown(f"name in {where}:", name, [n for n in vars(module) if not n.startswith("_")])
    thing = getattr(module, name)
    bases = [file for base in getattr(thing, "__mro__", [thing]) if (file := file_of(base)) and is_local(file)]
    files = with_imports([*filter(None, [file_of(module)]), *bases], "" if is_file else where.partition(".")[0])
    _remember(files)
    if is_file:
        _require_own_neighbours(Path(where).resolve(), files)
    return thing, digest_of([name.encode(), digest_with_reads(files).encode()])


def _require_own_neighbours(plugin: Path, files: set[Path]) -> None:
    """The caller's import path comes first, and may hold another project's module of the same name."""
    for root in {Path(entry).resolve() for entry in sys.path} - {plugin.parent}:
        for file in files:
            top = file.parent.parent if file.name == "__init__.py" else file.parent
            if top == root and (neighbour := plugin.parent / file.relative_to(root)).is_file():
                raise AdaptersError(
                    f"{plugin} would import {file}, which is on Python's path, in place of {neighbour}. "
                    "Rename one of them."
                )


def _enter(folder: Path) -> None:
    """Let a file import its neighbours, as `python file.py` would, and never an outdated module or another's."""
    if str(folder) in _folders or str(folder) not in sys.path:
        _folders[:] = [str(folder), *(other for other in _folders if other != str(folder))]
        sys.path[:] = [*(entry for entry in sys.path if entry not in _folders), *_folders]

    def is_outdated(name: str, file: Path, code: bytes) -> bool:
        neighbour = folder.joinpath(*name.split("."))
        shadowed = any(
            path.is_file() and path != file for path in (neighbour.with_suffix(".py"), neighbour / "__init__.py")
        )
        is_ours = any(map(file.is_relative_to, _folders))  # the caller may be using any other
        return (shadowed and is_ours) or not file.is_file() or file.read_bytes() != code

    _remember(scripts_read())
    if has_changed() or any(is_outdated(name, *seen) for name, seen in _imported.items()):
        for name, (file, _) in _imported.items():  # all of them, as one may hold another's objects
            sys.modules.pop(name, None)
            Path(importlib.util.cache_from_source(str(file))).unlink(missing_ok=True)  # it misses edits within a second
        forget(file for file, _ in _imported.values())
        _imported.clear()
        _seen.clear()
        _scanned.clear()
    importlib.invalidate_caches()


def _remember(files: set[Path]) -> None:
    _seen.update({file: file.read_bytes() for file in files - _seen.keys() if is_local(file)})
    if (now := [set(_seen), sys.modules.copy()]) == _scanned:  # going through PyTorch's modules would slow each run
        return
    _scanned[:] = now
    own = tuple({file.name for file in _seen})  # as text, since a Path for each of thousands of modules is slow
    for name, module in list(sys.modules.items()):
        location = vars(module).get("__file__") if isinstance(module, ModuleType) else None
        if isinstance(location, str) and name != "__main__" and location.endswith(own):
            if module not in _files:  # resolving every package's __init__.py anew would slow each run
                _files[module] = Path(location).resolve()
            if (file := _files[module]) in _seen:
                _imported.setdefault(name, (file, _seen[file]))


def _run_file(path: Path) -> Any:
    code = path.read_bytes()
    name = f"plugin_{hashlib.sha256(bytes(path) + code).hexdigest()[:16]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        try:
            exec(compile(code, path, "exec"), vars(module))  # the very bytes digested, never a stale .pyc
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
