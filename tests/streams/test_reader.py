"""Reading benchmarks, whole and damaged."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pytest

import streams
from streams import StreamsError
from streams.building import builder
from streams.store.manifest import FORMAT_VERSION, FileEntry
from tests.samples import small_benchmark


@pytest.fixture
def benchmark(tmp_path):
    return small_benchmark(tmp_path)


def edit_manifest(benchmark, edit):
    path = benchmark.path / "manifest.json"
    manifest = json.loads(path.read_text())
    edit(manifest)
    path.write_text(json.dumps(manifest))


@pytest.mark.parametrize("workers", [0, 2])
def test_a_dataloader_keeps_the_order(benchmark, workers):
    from torch.utils.data import DataLoader

    stream = pickle.loads(pickle.dumps(benchmark.stream("contrast", transform=np.array)))
    loaded = DataLoader(stream, batch_size=16, num_workers=workers)
    for (images, labels), (our_images, our_labels) in zip(loaded, stream.batches(16), strict=True):
        assert np.array_equal(images, our_images)
        assert np.array_equal(labels, our_labels)


def test_batches_are_the_same_past_the_memory_budget(benchmark):
    stream = benchmark.stream("gaussian_noise")
    for memory in (0, 2**30):
        images = np.concatenate([images for images, _ in stream.batches(64, memory)])
        assert np.array_equal(images, [np.asarray(image) for image, _ in stream])


def flip(offset):
    return lambda data: data[:offset] + bytes([data[offset] ^ 1]) + data[offset + 1 :]


DAMAGE = {
    "cut at a header": lambda data: data[:3584],
    "emptied": lambda data: b"",
    "extended": lambda data: data + bytes(512),
    "header bit": flip(3),
    "label bit": flip(2048),
    "last repeat": flip(-4000),
    "missing": None,
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", ["stream-000000.tar", "order.parquet"])
def test_damage_is_an_error_that_names_the_file(benchmark, damage, name):
    path = benchmark.path / "contrast" / name
    benchmark.stream("contrast")  # having read it whole must not vouch for it later
    if DAMAGE[damage]:
        path.write_bytes(DAMAGE[damage](path.read_bytes().ljust(5000)))
    else:
        path.unlink()
    for read in (streams.verify, lambda b: b.stream("contrast")):
        with pytest.raises(StreamsError, match=f"contrast/{name}"):
            read(benchmark)
    assert len(benchmark.stream("gaussian_noise")) == 200


def test_an_image_altered_after_opening_is_noticed(benchmark):
    stream, path = benchmark.stream("contrast"), benchmark.path / "contrast" / "stream-000000.tar"
    path.write_bytes(flip(700)(path.read_bytes()))
    with pytest.raises(StreamsError, match=r"stream-000000\.tar is altered"):
        stream[0]


def test_verify_finds_a_wrong_label_even_if_the_manifest_agrees(benchmark):
    path = benchmark.path / "contrast" / "stream-000000.tar"
    path.write_bytes(flip(2048)(path.read_bytes()))
    edit_manifest(benchmark, lambda m: m["files"].update({f"contrast/{path.name}": FileEntry.of(path).model_dump()}))
    with pytest.raises(StreamsError, match="does not hold the samples"):
        streams.verify(streams.load(benchmark.path))


def test_verify_finds_a_stale_shard(benchmark):
    (benchmark.path / "contrast" / "stream-000001.tar").write_bytes(b"")
    with pytest.raises(StreamsError, match=r"stream-000001\.tar is not part"):
        streams.verify(benchmark)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda d: replace(d, holdout=[*d.holdout, d.pool[0]]), "both a stream and a hold-out"),
        (lambda d: replace(d, order=np.append(d.order, [0, 0])), "not balanced"),
        (lambda d: replace(d, phases=(d.phases[0]._replace(visible=d.phases[0].visible[1:]),)), "which is hidden"),
    ],
)
def test_verify_finds_a_plan_that_breaks_the_protocol(tmp_path, monkeypatch, fault, message):
    make_plan = builder.make_plan
    monkeypatch.setattr(builder, "make_plan", lambda *arguments: list(map(fault, make_plan(*arguments))))
    with pytest.raises(StreamsError, match=message):
        streams.verify(small_benchmark(tmp_path))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda m: m.update(format_version=FORMAT_VERSION + 1), "newer"),
        (lambda m: m.update(fingerprint="0" * 16), "fingerprint"),
        (lambda m: m["files"].update({"../x/order.parquet": {"size": 0, "sha256": "0" * 64}}), "Invalid manifest"),
        (lambda m: m["domains"][1].update(name="../contrast"), "Invalid manifest"),
        (lambda m: m["domains"][1].update(reset=False), "index"),
        (lambda m: m.clear(), "not a tta-streams manifest"),
    ],
)
def test_a_changed_manifest_is_refused(benchmark, edit, message):
    edit_manifest(benchmark, edit)
    with pytest.raises(StreamsError, match=message):
        streams.load(benchmark.path).stream("contrast")


def test_a_wrong_domain_or_folder_is_named(benchmark, tmp_path):
    with pytest.raises(StreamsError, match="Did you mean 'contrast'"):
        benchmark.stream("contrst")
    with pytest.raises(StreamsError, match="not a benchmark"):
        streams.load(tmp_path)
