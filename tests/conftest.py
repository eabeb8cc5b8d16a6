import gc
import os

import pytest

# Tests run two at a time, and `datasets` would report each load to its makers.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["HF_UPDATE_DOWNLOAD_COUNTS"] = "0"
# No test cuts the power, and waiting for the disk would take a sixth of the suite's time. Commands still do wait.
os.fsync = lambda descriptor: None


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
