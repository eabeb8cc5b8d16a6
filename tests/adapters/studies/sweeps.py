"""Planning a sweep, and watching one."""

import time

from adapters.results.result import Result
from adapters.studies.jobs import Overrides
from adapters.studies.plan import expand


def jobs_of(path, **overrides):
    return expand(path, path.parent / "benchmarks", Overrides(**overrides))


def result_of(out, method):
    (path,) = out.glob(f"runs/*/{method}-*/result.json")
    return Result.read(path)


def wait_until_gone(path, process):
    deadline = time.monotonic() + 300
    while path.exists():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.05)
