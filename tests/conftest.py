import gc
import os
import sys
from subprocess import CompletedProcess

import pytest

# Tests run two at a time, and `datasets` would report each load to its makers.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["HF_UPDATE_DOWNLOAD_COUNTS"] = "0"
# No test cuts the power, and waiting for the disk would take a sixth of the suite's time. Commands still do wait.
os.fsync = lambda descriptor: None
# Most of what imports and compilers make stays, so frequent collections find little.
gc.set_threshold(50_000)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("no NVIDIA GPU")


@pytest.fixture(autouse=True)
def short_collections():
    """Each run ends with a collection, which need not go through all that the tests have imported."""
    gc.collect()
    gc.freeze()


@pytest.fixture
def cli(program, monkeypatch, capsys):
    """Runs the folder's `program` in this process, which saves seconds of imports each time."""

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["program", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            program()
        return CompletedProcess(arguments, ended.value.code, *capsys.readouterr())

    return run
