from collections import OrderedDict

import pytest

import adapters
import streams
from adapters.cli import app
from adapters.runs import machine
from adapters.runs.speed import decoded, owner
from adapters.studies import sweep
from adapters.studies.workers import run_job
from tests.adapters.tiny import MODEL
from tests.samples import small_benchmark


@pytest.fixture(scope="session")
def benchmark(tmp_path_factory):
    return small_benchmark(tmp_path_factory.mktemp("benchmark"))


@pytest.fixture
def program():
    """Not `main`, which would take the process for its own."""
    return lambda: streams.run_command(app)


@pytest.fixture
def in_process(monkeypatch):
    """Sweeps start no workers."""
    monkeypatch.setattr(sweep, "run_locally", lambda jobs, site: (run_job(job, site) for job in jobs))


@pytest.fixture
def as_a_worker(monkeypatch):
    """Runs take the process for their own, though its allocator is spared."""
    monkeypatch.setattr(owner, "_is_ours", True)
    monkeypatch.setattr(decoded, "_pools", OrderedDict())
    monkeypatch.setattr(machine, "keep_freed_memory", lambda keep=True: None)


@pytest.fixture
def run(benchmark, tmp_path):
    """`adapters.run` with the tiny model, each call into a new folder unless `out` names one."""
    outs = (tmp_path / f"run{number}" for number in range(1000))

    def run(on=benchmark, **settings):
        usual = {"model": MODEL, "method": "tent", "batch_size": 16, "eval_points": 4, "device": "cpu"}
        usual |= {"warmup": 0} if settings.get("la") else {}  # the stream is shorter than the default
        return adapters.run(on.path, **usual | {"out": next(outs)} | settings)

    return run


@pytest.fixture
def steps_taken(monkeypatch):
    """A list that grows with each step. A run that began afresh gives the same numbers, and only this tells."""
    taken, step = [], adapters.Session.__call__
    monkeypatch.setattr(adapters.Session, "__call__", lambda *arguments: taken.append(1) or step(*arguments))
    return taken
