"""Users' own models and methods, named as `file.py:name` or `module:name`."""

import hashlib
import importlib
import importlib.util
import sys
from pathlib import Path
from typing import Any

from adapters.errors import AdaptersError, first_line


def load_plugin(reference: str) -> tuple[Any, str]:
    """The object, and a digest of the file that defines it, so that editing the file outdates old results."""
    where, _, name = reference.rpartition(":")
    is_file = where.endswith(".py")
    if is_file and not Path(where).is_file():
        raise AdaptersError(f"{where} does not exist. Give file.py:name or module:name.")
    # As `python file.py` and `python -m module` would, so that the file can import its neighbours.
    if (folder := str(Path(where).resolve().parent if is_file else Path.cwd())) not in sys.path:
        sys.path.append(folder)
    try:
        module = _run_file(Path(where)) if is_file else importlib.import_module(where)
    except Exception as error:
        raise AdaptersError(f"Cannot import {where}. {first_line(error)}") from error
    if not hasattr(module, name):
        raise AdaptersError.unknown(f"name in {where}:", name, [n for n in vars(module) if not n.startswith("_")])
    source = Path(file).read_bytes() if (file := getattr(module, "__file__", None)) else b""
    return getattr(module, name), hashlib.sha256(source).hexdigest()


def _run_file(path: Path) -> Any:
    source = path.read_bytes()
    name = f"plugin_{hashlib.sha256(bytes(path.resolve()) + source).hexdigest()[:16]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        try:
            exec(compile(source, path, "exec"), vars(module))  # the very bytes digested, never a stale .pyc
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
