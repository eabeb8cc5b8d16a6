"""A stored benchmark is reused only while all that decided it is as it was."""

import shutil

import numpy as np
import pytest

import streams
from streams import StreamsError
from streams.building import refreshing
from tests.samples import arrays, hashes, picture, save

DEFINITION = "import streams\nD = streams.Dataset('own', {})"


@pytest.fixture
def options(tmp_path):
    for number in range(6):
        save(tmp_path / "images" / f"{number}.png", picture(number % 2, number))
    (tmp_path / "labels.txt").write_text("".join(f"{number}.png {number % 2}\n" for number in range(6)))
    (tmp_path / "own.py").write_text(DEFINITION.format(""))
    source = {"source": tmp_path / "images", "labels": tmp_path / "labels.txt"}
    return {"dataset": f"{tmp_path}/own.py:D", **source, "cir": 1, "domains": ["clean"]}


CHANGES = {
    "labels": lambda at: (at / "labels.txt").write_text("".join(f"{n}.png {n // 3}\n" for n in range(6))),
    "pixels": lambda at: save(at / "images" / "3.png", picture(1, 99)),
    "size": lambda at: (at / "own.py").write_text(DEFINITION.format("size=8")),
    "family": lambda at: (at / "own.py").write_text(DEFINITION.format("family='cifar'")),
    "counts": lambda at: (at / "own.py").write_text(DEFINITION.format("per_class=9")),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_gives_a_new_benchmark_and_keeps_the_old(tmp_path, options, change):
    old = hashes(streams.refresh(out=tmp_path / "b", **options).path)
    assert streams.is_current(out=tmp_path / "b", **options)
    CHANGES[change](tmp_path)
    assert not streams.is_current(out=tmp_path / "b", **options)
    new = hashes(streams.refresh(out=tmp_path / "b", **options).path)
    assert old != new == hashes(streams.build(out=tmp_path / "fresh", **options).path)
    assert hashes(tmp_path / "b-superseded-1") == old


def test_a_touched_source_is_read_once_more_and_a_gone_one_never(tmp_path, options, monkeypatch):
    old = hashes(streams.refresh(out=tmp_path / "b", **options).path)
    (tmp_path / "labels.txt").touch()
    assert hashes(streams.refresh(out=tmp_path / "b", **options).path) == old
    assert not list(tmp_path.glob("*superseded*"))
    monkeypatch.delattr(refreshing, "prepare")
    shutil.rmtree(tmp_path / "images")
    assert hashes(streams.refresh(out=tmp_path / "b", **options).path) == old


def test_corrected_labels_of_images_that_have_gone_are_an_error(tmp_path, options):
    streams.refresh(out=tmp_path / "b", **options)
    shutil.rmtree(tmp_path / "images")
    CHANGES["labels"](tmp_path)
    with pytest.raises(StreamsError, match="does not exist"):
        streams.refresh(out=tmp_path / "b", **options)


def test_a_benchmark_without_a_receipt_is_checked_if_it_can_be(tmp_path, options):
    old = streams.build(out=tmp_path / "b", **options).identifier
    (tmp_path / "images").rename(tmp_path / "away")
    assert streams.refresh(out=tmp_path / "b", **options).identifier == old
    (tmp_path / "away").rename(tmp_path / "images")
    CHANGES["pixels"](tmp_path)
    assert streams.refresh(out=tmp_path / "b", **options).identifier != old


def test_arrays_that_a_dataset_loads_itself(tmp_path):
    images, labels = arrays(2, 3)
    (tmp_path / "own.py").write_text(
        DEFINITION.format(f"arrays=lambda: tuple(__import__('numpy').load(r'{tmp_path}/a.npz').values())")
    )
    identifiers = []
    for pixels in (images, 255 - images, None):
        (tmp_path / "a.npz").unlink() if pixels is None else np.savez(tmp_path / "a.npz", pixels, labels)
        identifiers.append(streams.refresh(f"{tmp_path}/own.py:D", tmp_path / "b", domains=["clean"]).identifier)
    assert identifiers[0] != identifiers[1] == identifiers[2]
