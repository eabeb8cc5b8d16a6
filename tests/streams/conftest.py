import sys
import time
from subprocess import CompletedProcess

import pytest

from streams.cli import main


@pytest.fixture
def naps(monkeypatch):
    """The waits between attempts, recorded and skipped."""
    taken, sleep = [], time.sleep
    monkeypatch.setattr(time, "sleep", lambda seconds: taken.append(seconds) if seconds >= 1 else sleep(seconds))
    return taken


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs `streams` in this process, which saves a second of imports each time."""

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["streams", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return CompletedProcess(arguments, ended.value.code, *capsys.readouterr())

    return run
