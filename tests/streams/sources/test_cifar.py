"""CIFAR-C and clean CIFAR, in each form, and the digits."""

import os
import pickle
import tarfile

import numpy as np
import pytest

import streams
from streams import StreamsError
from streams.datasets import BUILT_IN
from streams.sources.domains.source import departures
from tests.samples import arrays, hashes, save

IMAGES, LABELS = arrays(size=(32, 32))
NAMES = BUILT_IN["cifar10_c"].classes


def write_released(folder):
    folder.mkdir(parents=True)
    np.save(folder / "labels.npy", np.tile(LABELS, 5).astype(np.uint8))
    for shade, name in enumerate(["fog", "snow"]):
        np.save(
            folder / f"{name}.npy", np.concatenate([IMAGES // 2 + 10 * severity + shade for severity in range(1, 6)])
        )
    return folder


def pack(folder, path):
    with tarfile.open(path, "w") as archive:
        archive.add(folder, folder.name)
    return path


@pytest.fixture
def build(tmp_path):
    outs = (tmp_path / f"out{number}" for number in range(99))

    def build(source, dataset="cifar10_c", **options):
        return streams.build(dataset, next(outs), source=source, **{"cir": 0.5, "domains": ["fog"]} | options)

    return build


@pytest.mark.parametrize("severity", [1, 3, 5])
def test_the_right_severity_block_is_read(build, tmp_path, severity):
    stream = build(write_released(tmp_path / "CIFAR-10-C"), severity=severity, domains=["snow"]).stream("snow")
    rows = list(map(int, stream.source_ids))
    assert np.array_equal([np.asarray(image) for image, _ in stream], IMAGES[rows] // 2 + 10 * severity + 1)
    assert np.array_equal(stream.labels, LABELS[rows])


def test_every_form_has_one_fingerprint(build, tmp_path):
    import datasets

    folder = write_released(tmp_path / "released" / "CIFAR-10-C")
    released = build(folder)
    for source in (folder.parent, folder / "fog.npy", pack(folder, tmp_path / "CIFAR-10-C.tar")):
        assert hashes(build(source).path) == hashes(released.path)

    np.savez(tmp_path / "test.npz", images=IMAGES, labels=LABELS)
    np.savez(
        tmp_path / "nchw.npz", images=IMAGES.transpose(0, 3, 1, 2), labels=9.0 - LABELS[:, None], classes=NAMES[::-1]
    )
    batch = tmp_path / "torchvision" / "cifar-10-batches-py" / "test_batch"
    batch.parent.mkdir(parents=True)
    batch.write_bytes(
        pickle.dumps({b"data": IMAGES.transpose(0, 3, 1, 2).reshape(100, -1), b"labels": LABELS.tolist()}, 2)
    )
    for row, (image, label) in enumerate(zip(IMAGES, LABELS, strict=True)):
        save(tmp_path / "png" / NAMES[label].title() / f"{row}.png", image)
    features = datasets.Features(img=datasets.Image(), label=datasets.ClassLabel(names=NAMES))
    for split, order in [("train", slice(None, None, -1)), ("test", slice(None))]:
        table = datasets.Dataset.from_dict({"img": list(IMAGES[order]), "label": LABELS[order]}, features)
        table.to_parquet(tmp_path / "hub" / "data" / f"{split}-00000-of-00001.parquet")
    pack(batch.parent, tmp_path / "cifar-10-python.tar.gz")

    clean = build(tmp_path / "test.npz")
    assert clean.fingerprint == released.fingerprint
    for source in ("nchw.npz", "torchvision", batch, "cifar-10-python.tar.gz", "png", "hub"):
        assert hashes(build(tmp_path / source).path) == hashes(clean.path), source
    assert build(tmp_path / "hub", split="train").fingerprint != clean.fingerprint
    with pytest.raises(StreamsError, match="not cifar100_c"):
        build(tmp_path / "torchvision", "cifar100_c")


def test_a_pickle_cannot_run_code(build, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "test_batch").write_bytes(pickle.dumps({"data": Trap()}))
    np.savez(tmp_path / "objects.npz", images=np.array([Trap()]), labels=[0])
    for source, message in [("test_batch", "would run"), ("objects.npz", "pickled")]:
        with pytest.raises(StreamsError, match=message):
            build(tmp_path / source)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("dataset", "images", "labels", "message"),
    [
        ("cifar10_c", IMAGES / 255, LABELS, "uint8"),
        ("cifar10_c", IMAGES, LABELS[1:], "one label per image"),
        ("cifar10_c", IMAGES, LABELS + 1, "label 10"),
        ("cifar10_c", IMAGES, LABELS + 0.5, "whole numbers"),
        ("cifar10_c", IMAGES[:, :28, :28], LABELS, "is 28×28"),
        ("cifar100_c", np.tile(IMAGES, (11, 1, 1, 1)), np.tile(LABELS, 11), "looks like CIFAR-10"),
    ],
)
def test_arrays_that_are_not_the_named_dataset(build, tmp_path, dataset, images, labels, message):
    np.savez(tmp_path / "test.npz", images=images, labels=labels)
    with pytest.raises(StreamsError, match=message):
        build(tmp_path / "test.npz", dataset)


def test_damaged_released_arrays(build, tmp_path):
    folder = write_released(tmp_path / "CIFAR-10-C")
    np.save(folder / "labels.npy", np.sort(np.tile(LABELS, 5)))
    with pytest.raises(StreamsError, match="five times over"):
        build(folder)
    (folder / "fog.npy").write_bytes((folder / "fog.npy").read_bytes()[:-1])
    with pytest.raises(StreamsError, match=r"fog\.npy is truncated"):
        build(folder)


def test_only_the_whole_set_in_its_own_order_is_standard():
    first = [3, 8, 8, 0, 6, 6, 1, 6, 3, 1]
    labels = first + [label for label in range(10) for _ in range(1000 - first.count(label))]
    assert departures(BUILT_IN["cifar10_c"], {f"{row:05d}": label for row, label in enumerate(labels)}) == []
    assert (
        "order" in departures(BUILT_IN["cifar10_c"], {f"{row:05d}": label for row, label in enumerate(labels[::-1])})[0]
    )
    assert departures(BUILT_IN["imagenet_c"], {f"ILSVRC2012_val_{n + 1:08d}": n % 1000 for n in range(50_000)}) == []
    assert "not named" in departures(BUILT_IN["imagenet_c"], {str(n): n % 1000 for n in range(50_000)})[0]


def test_no_digit_of_a_benchmark_trains_the_source_model(build):
    benchmark = build(None, "digits", cir=1, domains=["clean"], layout="compact")
    used = np.concatenate([benchmark.stream("clean").decode(), benchmark.holdout("clean").decode()])
    training, labels = streams.training_digits()
    assert (len(used), np.bincount(labels).tolist()) == (2500, [250] * 10)
    assert not {image.tobytes() for image in used} & {image.tobytes() for image in training}
