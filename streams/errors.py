"""The error that a user can cause and mend, and what to say when an extra is missing."""

import difflib
import importlib
import importlib.metadata
import os
import shlex
import sys
from collections.abc import Iterable
from types import ModuleType

from pydantic import ValidationError

PROJECT = "tta-streams"


class StreamsError(Exception):
    """This is raised for a fault in the user's input, files or environment. It names the cause and the remedy."""

    @classmethod
    def unknown(cls, kind: str, name: str, known: Iterable[str]) -> "StreamsError":
        """Return the error for a `name` of some `kind` that is not among the `known`, with the closest as a hint."""
        known = list(known)
        if close := difflib.get_close_matches(name, known, n=1):
            return cls(f"Unknown {kind} {name!r}. Did you mean {close[0]!r}?")
        return cls(f"Unknown {kind} {name!r}. Choose from: {some(known, 24)}.")

    @classmethod
    def invalid(cls, what: str, error: ValidationError, keys: Iterable[str] = ()) -> "StreamsError":
        """Return pydantic's first complaint about `what` in one line. A misspelt field gets a hint from `keys`."""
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


def printable(text: str) -> str:
    """A manifest may be a stranger's, and its text must not steer the terminal."""
    return "".join(character if character.isprintable() else "?" for character in text)


def install_hint(extra: str) -> str:
    """Return a sentence that tells the user how to install the named `extra` of tta-streams into this Python."""
    if sys.version_info < (3, 11):
        return f'Use Python 3.11 or newer, with tta-streams installed as "tta-streams[{extra}]"'
    installed = any(importlib.metadata.distributions(name=PROJECT))
    return f'Run: {shlex.quote(sys.executable)} -m pip install "{PROJECT if installed else "."}[{extra}]"'


def require(module: str, extra: str) -> ModuleType:
    """Import what needs an extra, or say how to get it. Only reading works before Python 3.11."""
    if sys.version_info < (3, 11):
        raise StreamsError(f"This Python can only read benchmarks. {install_hint(extra)}")
    if module in sys.modules:
        return importlib.import_module(module)  # which waits if another thread is still importing it
    before = set(os.environ)
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise StreamsError(f"{error.name} is not installed. {install_hint(extra)}") from error
    except ImportError as error:
        raise StreamsError(f"Cannot import {error.name or module} ({error}). {install_hint(extra)}") from error
    finally:  # joblib, for one, sets a variable as it loads, which the caller's own child processes would inherit
        for name in set(os.environ) - before:
            del os.environ[name]
