import time

import pytest

from streams.cli import main


@pytest.fixture
def naps(monkeypatch):
    """The waits between attempts, recorded and skipped."""
    taken, sleep = [], time.sleep
    monkeypatch.setattr(time, "sleep", lambda seconds: taken.append(seconds) if seconds >= 1 else sleep(seconds))
    return taken


@pytest.fixture
def program():
    return main
