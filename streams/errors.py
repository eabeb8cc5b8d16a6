"""The error that a user can cause and mend."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType

from pydantic import ValidationError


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


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise StreamsError(f'{error.name} is not installed. In the checkout, run: pip install ".[{extra}]"') from error
