import json
import pickle

import pytest
from huggingface_hub import constants

import streams
from streams import StreamsError, publish, pull, rebuild
from tests.samples import hashes, small_benchmark, write_npz
from tests.streams.hub.stand_in import DROP, TOKEN

LOCATION = "hf://datasets/lab/bench"
SHARD = "contrast/stream-000000.tar"


def downloads(hub):
    return {request.split("/", 6)[6] for request in hub.seen("GET .*/resolve/")}


def contents(samples):
    return [(image.tobytes(), label) for image, label in samples]


def flipped(data):
    return data[:600] + bytes([data[600] ^ 1]) + data[601:]


def test_load_fetches_only_what_is_used(hub, repo, local):
    remote = streams.load(LOCATION)
    assert (remote.fingerprint, downloads(hub)) == (local.fingerprint, {"manifest.json"})
    assert contents(remote.stream("contrast")) == contents(local.stream("contrast"))
    assert downloads(hub) == {"manifest.json", "contrast/images.parquet", "contrast/order.parquet", SHARD}


def test_a_loaded_benchmark_stays_on_its_commit_even_when_pickled(repo, local, other):
    repo.tags["v1"] = repo.head
    pickled = pickle.dumps(streams.load(LOCATION))
    publish(other, "lab/bench", overwrite=True)
    assert TOKEN.encode() not in pickled
    assert contents(pickle.loads(pickled).holdout("contrast")) == contents(local.holdout("contrast"))
    assert streams.load(LOCATION).fingerprint == other.fingerprint
    assert streams.load(f"{LOCATION}@v1").fingerprint == local.fingerprint
    assert streams.load(LOCATION, revision=repo.tags["v1"]).fingerprint == local.fingerprint


@pytest.mark.parametrize("path", [SHARD, "contrast/images.parquet", "manifest.json"])
def test_a_bad_cached_file_is_fetched_again(repo, local, path):
    remote = streams.load(LOCATION)
    remote.stream("contrast")
    (remote.path / path).write_bytes(bytes(len(repo.files[path])))
    assert contents(streams.load(LOCATION).stream("contrast")) == contents(local.stream("contrast"))


def test_what_is_cached_loads_offline(hub, repo, local, monkeypatch):
    streams.load(LOCATION).stream("contrast")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    remote = streams.load(LOCATION)
    assert contents(remote.stream("contrast")) == contents(local.stream("contrast"))
    with pytest.raises(StreamsError, match="HF_HUB_OFFLINE"):
        remote.stream("gaussian_noise")


def test_wrong_bytes_on_the_hub_are_refused(repo, tmp_path):
    repo.commit(repo.files | {SHARD: flipped(repo.files[SHARD])})
    with pytest.raises(StreamsError, match=f"{SHARD} in lab/bench is not the file"):
        streams.load(LOCATION).stream("contrast")
    with pytest.raises(StreamsError, match=f"{SHARD} in lab/bench is not the file"):
        pull("lab/bench", tmp_path / "out")
    assert [path.name for path in (tmp_path / "out").iterdir()] == [".unfinished"]


@pytest.mark.parametrize(
    ("location", "options", "message"),
    [
        ("hf://datasets/lab/absent", {}, "does not exist, or is private"),
        (f"{LOCATION}@v9", {}, "no such revision"),
        (f"{LOCATION}@v1", {"revision": "v2"}, "Two revisions"),
        ("hf://models/lab/bench", {}, "does not name a dataset"),
        (LOCATION, {"domains": ["contrst"]}, "Did you mean 'contrast'"),
    ],
)
def test_mistakes_are_named(repo, tmp_path, location, options, message):
    with pytest.raises(StreamsError, match=message):
        streams.load(location, **options)
    with pytest.raises(StreamsError, match=message):
        pull(location, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_a_stranger_is_told_of_the_gate(repo, monkeypatch):
    repo.private, repo.gated = False, "manual"
    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(StreamsError, match="is gated"):
        streams.load(LOCATION)


def test_a_hub_out_of_reach_is_named(hub, naps):
    hub.fail("", *[DROP] * 20)
    with pytest.raises(StreamsError, match="Cannot reach the Hub"):
        streams.load(LOCATION)


def test_pull_survives_a_bad_network(hub, repo, local, tmp_path, naps):
    hub.fail("/tree/", 429, DROP)
    hub.fail(f"HEAD .*{SHARD}", 429, DROP)
    hub.fail(f"GET .*{SHARD}", DROP, 503, 429)
    pull("lab/bench", tmp_path / "out")
    assert hashes(tmp_path / "out") == hashes(local.path)
    assert not any(left for _, left in hub.faults)


def test_pull_adds_domains_and_mends_files(hub, repo, local, tmp_path):
    out = tmp_path / "out"
    assert pull("lab/bench", out, domains=["contrast"]).domains == ["contrast"]
    assert not hub.seen("/gaussian_noise/")
    hub.requests.clear()
    assert pull("lab/bench", out, domains=["gaussian_noise"]).domains == local.domains
    assert hashes(out) == hashes(local.path)
    assert not hub.seen("/contrast/")
    (out / SHARD).write_bytes(flipped(repo.files[SHARD]))
    hub.requests.clear()
    pull("lab/bench", out)
    assert (hashes(out), downloads(hub)) == (hashes(local.path), {SHARD})


def test_pull_keeps_domains_when_only_the_manifest_has_changed(repo, local, tmp_path):
    pull("lab/bench", tmp_path / "out", domains=["contrast"])
    manifest = local.manifest.model_copy(update={"encoder": "another"})
    repo.commit(repo.files | {"manifest.json": manifest.dumps().encode()})
    pull("lab/bench", tmp_path / "out", domains=["gaussian_noise"])
    assert streams.load(tmp_path / "out").manifest == manifest
    streams.verify(streams.load(tmp_path / "out"))


def test_pull_replaces_only_a_benchmark_and_only_when_asked(repo, local, tmp_path):
    out = small_benchmark(tmp_path, domains=["brightness"]).path
    before = hashes(out)
    with pytest.raises(StreamsError, match="different benchmark"):
        pull("lab/bench", out)
    assert hashes(out) == before
    pull("lab/bench", out, overwrite=True)
    assert hashes(out) == hashes(local.path)
    with pytest.raises(StreamsError, match="holds other files"):
        pull("lab/bench", tmp_path, overwrite=True)


@pytest.mark.parametrize("path", ["../stream-000000.tar", "{}/stream-000000.tar", "contrast/../../stream-000000.tar"])
def test_a_manifest_cannot_write_outside_the_folder(hub, repo, tmp_path, path):
    path = path.format(tmp_path)
    manifest = json.loads(repo.files["manifest.json"])
    manifest["files"][path] = manifest["files"][SHARD]
    repo.commit(repo.files | {"manifest.json": json.dumps(manifest).encode(), path: repo.files[SHARD]})
    with pytest.raises(StreamsError, match="Invalid manifest"):
        pull("lab/bench", tmp_path / "out")
    assert [entry.name for entry in tmp_path.iterdir()] == ["hf"]


def test_manifest_only_leads_to_rebuild(hub, local, tmp_path):
    publish(local, "lab/bench", manifest_only=True)
    with pytest.raises(StreamsError, match=f"streams rebuild {LOCATION}@"):
        streams.load(LOCATION).stream("contrast")
    with pytest.raises(StreamsError, match=f"streams rebuild {LOCATION}@"):
        pull("lab/bench", tmp_path / "out")
    with pytest.raises(StreamsError, match="it lacks 0009"):
        rebuild(LOCATION, tmp_path / "out", source=write_npz(tmp_path / "fewer.npz", per_class=9))
    assert not (tmp_path / "out").exists()
