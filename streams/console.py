"""Messages and progress bars, all on standard error."""

import io
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from typing import Any

from streams.errors import StreamsError

Advance = Callable[[float], None]
LOG_SECONDS = 10


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@cache
def _console() -> Any:
    """rich's console, unless this is the install that only reads."""
    if not find_spec("rich"):
        return None
    from rich.console import Console

    return Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


@contextmanager
def progress(label: str, total: float) -> Iterator[Advance]:
    """Show progress under `label`, as a bar on a terminal and as an occasional line in a log.

    The block receives a function, which it calls with each part of the `total` that it has done.
    """
    if _console() and _console().is_terminal:
        from rich.progress import Progress

        with Progress(console=_console(), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(label, total=total)
            yield lambda amount: bar.advance(task, amount)
        return
    done, logged = 0.0, time.monotonic()

    def advance(amount: float) -> None:
        nonlocal done, logged
        done += amount
        if total and time.monotonic() - logged > LOG_SECONDS:
            logged = time.monotonic()
            say(f"{label}: {min(1, done / total):.0%}")

    yield advance


def run_command(app: Callable[[], object]) -> None:
    """Call the command line `app`. An error that the user can mend ends it with a message and no traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # an ASCII terminal cannot show every class name
    try:
        app()
    except StreamsError as error:
        say(f"Error: {error}")
        raise SystemExit(1) from None
    except OSError as error:
        say(f"Error: {error.filename}: {error.strerror}." if error.filename else f"Error: {error.strerror or error}.")
        raise SystemExit(1) from None
