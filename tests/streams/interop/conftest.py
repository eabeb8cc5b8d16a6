import pytest

from streams.store import shards
from tests.samples import small_benchmark


@pytest.fixture(scope="package", autouse=True)
def several_shards():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shards, "SHARD_SAMPLES", 70)
        yield


@pytest.fixture(scope="package")
def built(several_shards, tmp_path_factory):
    return small_benchmark(tmp_path_factory.mktemp("interop"), workers=1)


@pytest.fixture(scope="package")
def compact(built):
    return small_benchmark(built.path.parent, "compact", layout="compact", workers=1)
