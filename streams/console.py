"""Messages and progress bars, all on standard error."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress

from streams.errors import StreamsError

Advance = Callable[[float], None]
LOG_SECONDS = 10

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(message: str) -> None:
    console.print(message)


@contextmanager
def progress(label: str, total: float) -> Iterator[Advance]:
    """A bar on a terminal; in a log file, a line now and then."""
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(label, total=total)
        logged = time.monotonic()

        def advance(amount: float) -> None:
            nonlocal logged
            bar.advance(task, amount)
            if not console.is_terminal and time.monotonic() - logged > LOG_SECONDS:
                logged = time.monotonic()
                say(f"{label}: {bar.tasks[0].percentage:.0f}%")

        yield advance


def run_command(app: Callable[[], object]) -> None:
    """Run a command line. An error that the user can mend ends it with a short message and no traceback."""
    try:
        app()
    except StreamsError as error:
        say(f"Error: {error}")
        raise SystemExit(1) from None
    except OSError as error:
        say(f"Error: {error.filename}: {error.strerror}." if error.filename else f"Error: {error.strerror or error}.")
        raise SystemExit(1) from None
