import pytest

from adapters.report import figures


@pytest.fixture
def blank_figures(monkeypatch):
    """For tests of a report's text and files, since drawing takes most of its time."""
    monkeypatch.setattr(figures, "draw", lambda *_: (b"", b""))
