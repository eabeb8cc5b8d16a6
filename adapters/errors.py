"""The error that a user can cause and mend, and the caution that a number may not mean what it seems to."""

import importlib
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from streams import StreamsError, install_hint

M = TypeVar("M", bound=BaseModel)
_gathered: ContextVar[list[str] | None] = ContextVar("cautions", default=None)


class AdaptersError(StreamsError):
    """An unsuitable model, option or result. The message names the cause and the remedy."""


class AdaptersWarning(UserWarning):
    """The work goes on, but its numbers need a second look."""


def caution(message: str) -> None:
    """A warning in the user's own loop, and a note in the result of a run."""
    if (notes := _gathered.get()) is None:
        warnings.warn(message, AdaptersWarning, stacklevel=2)
    elif message not in notes:
        notes.append(message)


@contextmanager
def gather_cautions(notes: list[str]) -> Iterator[None]:
    token = _gathered.set(notes)
    try:
        yield
    finally:
        _gathered.reset(token)


def require(module: str, extra: str) -> Any:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise AdaptersError(f"{error.name} is not installed. {install_hint(extra)}") from None


def first_line(error: BaseException) -> str:
    """What another library's error says, short enough to quote."""
    return f"{type(error).__name__}: {(str(error).strip().splitlines() or [''])[0][:200]}"


@contextmanager
def reported_as(problem: str, remedy: str = "") -> Iterator[None]:
    """A library or a user's factory may raise anything, and what it says is quoted after `problem`."""
    try:
        yield
    except Exception as error:
        raise AdaptersError(f"{problem} {first_line(error)}\n{remedy}".rstrip()) from error


def validated(kind: type[M], values: Mapping[str, Any], what: str, keys: Iterable[str] = ()) -> M:
    """The values as a `kind`, or else pydantic's first complaint. A misspelt name gets a hint from `keys`."""
    try:
        return kind(**values)
    except ValidationError as error:
        raise AdaptersError.invalid(what, error, keys) from None
