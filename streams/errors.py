"""The error that a user can cause and mend, and what to say when an extra is missing."""

import difflib
import importlib
import importlib.metadata
import os
import shlex
import sys
from collections.abc import Callable, Iterable, Mapping
from types import ModuleType
from typing import Any

from pydantic import ValidationError

PROJECT = "tta-streams"


class StreamsError(Exception):
    """A fault in the user's input, files or environment. The message names the cause and the remedy."""

    @classmethod
    def unknown(cls, kind: str, name: str, known: Iterable[str]) -> "StreamsError":
        known = list(known)
        if close := difflib.get_close_matches(name, known, n=1):
            return cls(f"Unknown {kind} {name!r}. Did you mean {close[0]!r}?")
        return cls(f"Unknown {kind} {name!r}. Choose from: {some(known, 24)}.")

    @classmethod
    def invalid(cls, what: str, error: ValidationError, keys: Iterable[str] = ()) -> "StreamsError":
        """The first complaint of a pydantic model, in one line."""
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"]))
        if first["type"] == "extra_forbidden" and keys:
            return cls.unknown(what, field, keys)
        reason = first["msg"].removeprefix("Value error, ")
        if not field:
            return cls(f"Invalid {what}: {reason}.")
        given = "" if first["type"] == "missing" else f" = {str(first['input'])[:60]}"
        return cls(f"Invalid {what} {field}{given}: {reason}.")


def some(names: Iterable[object], limit: int = 3) -> str:
    """The first few names, and how many more there are."""
    names = list(names)
    shown = ", ".join(map(str, names[:limit]))
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit:,} more"


def install_hint(extra: str) -> str:
    """How to add an extra. The command names this Python, where pip finds the project itself already installed."""
    if sys.version_info < (3, 11):
        return f'Use Python 3.11 or newer, with tta-streams installed as "tta-streams[{extra}]"'
    installed = any(importlib.metadata.distributions(name=PROJECT))
    return f'Run: {shlex.quote(sys.executable)} -m pip install "{PROJECT if installed else "."}[{extra}]"'


def require(module: str, extra: str) -> ModuleType:
    """Import what needs an extra, or say how to get it. Only reading works before Python 3.11."""
    if sys.version_info < (3, 11):
        raise StreamsError(f"This Python can only read benchmarks. {install_hint(extra)}")
    try:
        return importlib.import_module(module) if module in sys.modules else _import_quietly(module)
    except ImportError as error:
        lacking = (
            f"{error.name} is not installed"
            if isinstance(error, ModuleNotFoundError)
            else f"Cannot import {error.name or module} ({error})"
        )
        raise StreamsError(f"{lacking}. {install_hint(extra)}") from error


def _import_quietly(module: str) -> ModuleType:
    """joblib, for one, sets a variable as it loads, which the caller's own child processes would inherit."""
    before = set(os.environ)
    try:
        return importlib.import_module(module)
    finally:
        for name in set(os.environ) - before:
            del os.environ[name]


def on_demand(package: str, homes: Mapping[str, str]) -> Callable[[str], Any]:
    """A package's `__getattr__`, for the names that need more than reading does."""

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(require(homes[name], "build"), name)

    return find
