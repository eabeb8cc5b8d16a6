import os
import threading

import pytest
from huggingface_hub import constants

from streams import publish
from tests.samples import small_benchmark
from tests.streams.hub.stand_in import TOKEN, Hub


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    """Points this process and its children at a stand-in Hub and an empty cache, for one test only."""
    server, home = Hub(), tmp_path / "hf"
    for name in [name for name in os.environ if name.upper().startswith(("HF_", "HUGGING")) or "PROXY" in name.upper()]:
        monkeypatch.delenv(name)
    switches = ["HF_HUB_DISABLE_XET", "HF_HUB_DISABLE_TELEMETRY"]
    environment = {"HF_ENDPOINT": server.url, "HF_HOME": home, "HF_TOKEN": TOKEN, "HF_UPDATE_DOWNLOAD_COUNTS": 0}
    for name, value in (environment | dict.fromkeys(switches, 1)).items():
        monkeypatch.setenv(name, str(value))
    already_read = dict.fromkeys(switches, True) | {
        "ENDPOINT": server.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HOME": str(home),
        "HF_HUB_CACHE": str(home / "hub"),
        "HF_TOKEN_PATH": str(home / "token"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": False,
    }
    for name, value in already_read.items():
        monkeypatch.setattr(constants, name, value)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture(scope="session")
def local(tmp_path_factory):
    return small_benchmark(tmp_path_factory.mktemp("local"))


@pytest.fixture(scope="session")
def other(tmp_path_factory):
    """Another benchmark, with one of the same domains."""
    return small_benchmark(tmp_path_factory.mktemp("other"), domains=["contrast"], seed=1, layout="compact")


@pytest.fixture
def repo(hub, local):
    """lab/bench, with `local` published in it."""
    publish(local, "lab/bench")
    hub.requests.clear()
    return hub.repos["lab/bench"]
