"""How many runs share a CPU when --jobs is left out."""

import sys
from collections import Counter

import numpy as np
import psutil
import pytest
import torch

from adapters.cli.sweeping import Sweeping
from adapters.results.result import RESULT, Result
from adapters.studies import room
from adapters.studies import sweep as sweeps
from adapters.studies.jobs import with_twins
from adapters.studies.workers import Site
from tests.adapters.mortal import METHOD
from tests.adapters.studies.sweeps import jobs_of

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere there is always one worker")

GB = 10**9


@pytest.fixture
def two_cores(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(room, "free_memory", lambda: 12 * GB)


def test_workers_never_have_more_than_the_machine(monkeypatch):
    found = Counter()
    for runs, cores, most, free in (
        np.random.default_rng(0).integers([0, 1, 1, -2], [80, 33, 33, 100], (500, 4)).tolist()
    ):
        monkeypatch.setattr(room, "free_memory", lambda free=free: free * GB)
        if given := room.room_for(runs, cores, most):
            assert 2 <= given.workers <= min(cores, most, runs / room.RUNS_EACH)
            assert room.LEAST_BYTES <= given.bytes_each <= free * GB / 2 / given.workers
        found[given is None] += 1
    assert min(found[True], found[False]) > 50


@pytest.mark.parametrize(
    ("line", "mount", "limit", "used", "unlimited"),
    [
        ("0::/job/step", "", "memory.max", "memory.current", "max"),
        ("4:memory:/job/step", "memory", "memory.limit_in_bytes", "memory.usage_in_bytes", str(2**63 - 4096)),
    ],
)
def test_the_limit_of_a_container_or_job_counts(line, mount, limit, used, unlimited, tmp_path):
    job = tmp_path / "sys/fs/cgroup" / mount / "job"
    files = {job / limit: "5000", job / used: "1000", job / "step" / limit: unlimited, job / "step" / used: "900"}
    for path, text in (files | {tmp_path / "proc/self/cgroup": f"1:cpu:/other\n{line}"}).items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")
    assert room.free_memory(tmp_path) == 4000
    assert 4000 < room.free_memory(job) <= psutil.virtual_memory().total


def test_only_runs_that_take_time_count(recipe, tmp_path, two_cores):
    jobs, site = jobs_of(recipe(f'method = "tent"\nlr = {list(range(8))}')), Site(tmp_path, fills_cpu=True)
    assert (site.filled(jobs).per_device, site.filled(jobs).worker_bytes) == (2, 3 * GB)
    assert site.filled(with_twins(jobs_of(recipe(f'method = "tent"\nseed = {list(range(8))}')))) == site
    (tmp_path / jobs[0].name).mkdir(parents=True)
    (tmp_path / jobs[0].name / RESULT).touch()
    assert site.filled(jobs) == site


@pytest.mark.parametrize(("flags", "workers"), [({}, 2), ({"jobs": 1}, 1), ({"jobs": 3}, 3), ({"part": "1/2"}, 1)])
def test_the_cpu_is_filled_only_by_default(flags, workers, recipe, tmp_path, two_cores, monkeypatch):
    monkeypatch.setattr(sweeps, "sweep", lambda jobs, site, *_: site.filled(jobs).per_device)
    jobs = jobs_of(recipe(f'method = "tent"\nlr = {list(range(16))}'))
    assert Sweeping(**flags).carry_out(jobs, tmp_path, download=False) == workers


def test_a_run_that_outgrows_its_share_is_finished_alone(recipe, run, tmp_path, two_cores, monkeypatch, capsys):
    monkeypatch.setattr(room, "RUNS_EACH", 1)
    (tmp_path / "greedy").write_text(str(4 * GB))
    jobs = jobs_of(recipe(f"method = '{METHOD}'\nfolder = '{tmp_path}'\n[[methods]]\nmethod = 'norm'"))
    outcomes = sweeps.sweep(jobs, Site(out := tmp_path / "out", fills_cpu=True))
    assert [(outcome.name, outcome.status) for outcome in outcomes] == [(job.name, "done") for job in jobs[::-1]]
    assert f"{jobs[0].name} failed, and will be tried again" in capsys.readouterr().err
    greedy, modest = (Result.read(out / job.name / RESULT) for job in jobs)
    assert (greedy.environment["threads"], modest.environment["threads"]) == (2, 1)
    assert greedy.all_acc == pytest.approx(run().all_acc, abs=0.1)
    assert not list(out.rglob("error.txt"))
