"""Faults in code that is not ours."""

from collections.abc import Iterator
from contextlib import contextmanager

from adapters.errors import AdaptersError, first_line


@contextmanager
def reported_as(problem: str, remedy: str = "") -> Iterator[None]:
    """A library or a user's factory may raise anything, and what it says is quoted after `problem`."""
    try:
        yield
    except Exception as error:
        raise AdaptersError(f"{problem} {first_line(error)}\n{remedy}".rstrip()) from error
