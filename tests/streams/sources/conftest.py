import pytest


@pytest.fixture(autouse=True)
def data_directory(tmp_path, monkeypatch):
    """No test may see the user's data, or download from anywhere but loopback."""
    monkeypatch.setenv("STREAMS_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("STREAMS_MIRROR", (tmp_path / "no-mirror").as_uri())
    return tmp_path / "data"
