import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest

import streams
from streams import StreamsError, rebuild
from streams.store.manifest import FileEntry
from tests.samples import arrays, hashes, save, small_benchmark, write_npz


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    return small_benchmark(tmp_path_factory.mktemp("published"))


@pytest.fixture
def bare(published, tmp_path):
    (tmp_path / "bare").mkdir()
    return shutil.copy(published.path / "manifest.json", tmp_path / "bare")


def class_folders(folder):
    """The published images in another form."""
    for row, (image, label) in enumerate(zip(*arrays(), strict=True)):
        save(folder / str(label) / f"{row}.png", image)
    return folder


def held_out(benchmark):
    """The id and label of a hold-out image, and its file among class folders."""
    holdout = benchmark.holdout("contrast")
    source_id, label = holdout.source_ids[0], int(holdout.labels[0])
    return source_id, label, f"{label}/{int(source_id)}.png"


def rewrite(file, manifest, **changes):
    file.write_text(manifest.model_copy(update=changes).dumps())
    return file


def refusal(manifest, source, tmp_path):
    with pytest.raises(StreamsError, match="does not give benchmark") as caught:
        rebuild(manifest, tmp_path / "out", source=source)
    assert not (tmp_path / "out").exists()
    assert len(str(caught.value).splitlines()) == 2
    return str(caught.value)


def test_another_form_of_the_source_gives_the_same_files(published, bare, tmp_path):
    rebuild(bare, tmp_path / "out", source=class_folders(tmp_path / "mine"))
    assert hashes(tmp_path / "out") == hashes(published.path)


@pytest.mark.parametrize(
    "settings",
    [
        {"scenario": "gradual"},
        {"scenario": "mixed", "layout": "compact"},
        {"cir": None, "classes": ["2", "7"], "size": 8},
    ],
)
def test_settings_carry_over_into_a_clone_without_pixels(settings, tmp_path):
    original = small_benchmark(tmp_path, **settings)
    clone = shutil.copytree(original.path, tmp_path / "clone", ignore=shutil.ignore_patterns("*.tar"))
    rebuild(clone, clone, source=tmp_path / "source.npz")
    assert hashes(clone) == hashes(original.path)


def test_other_parquet_bytes_and_encoder_names_are_no_difference(published, tmp_path):
    copy, index = shutil.copytree(published.path, tmp_path / "copy"), "contrast/images.parquet"
    pq.write_table(pq.read_table(copy / index), copy / index, compression="none")
    files = published.manifest.files | {index: FileEntry.of(copy / index)}
    rewrite(copy / "manifest.json", published.manifest, files=files, encoder="Pillow 1")
    rebuilt = rebuild(copy, tmp_path / "out", source=write_npz(tmp_path / "mine.npz"))
    streams.verify(rebuilt)
    assert rebuilt.manifest.content == published.manifest.content


def test_a_missing_image_is_named(published, bare, tmp_path):
    source, (source_id, _, file) = class_folders(tmp_path / "mine"), held_out(published)
    (source / file).unlink()
    assert f": it lacks {source_id}.\n" in refusal(published.path, source, tmp_path)
    assert "the indexes, which would name the images, are not available" in refusal(bare, source, tmp_path)


def test_a_relabelled_image_is_named(published, tmp_path):
    source, (source_id, label, file) = class_folders(tmp_path / "mine"), held_out(published)
    shutil.move(source / file, source / str(wrong := (label + 1) % 10))
    assert f": it has other labels for {source_id} ({wrong}, not {label}).\n" in refusal(
        published.path, source, tmp_path
    )


def test_an_extra_image_is_named(published, bare, tmp_path):
    source = class_folders(tmp_path / "mine")
    save(source / str(published.visible_classes[0]) / "stray.png", arrays()[0][0])
    assert "extra images, as its plan also takes stray.\n" in refusal(published.path, source, tmp_path)
    assert "gets 25 distinct stream images, not 24" in refusal(bare, source, tmp_path)


def test_a_class_that_lost_unlisted_images_is_named(published, tmp_path):
    source, hidden = class_folders(tmp_path / "mine"), min(set(range(10)) - set(published.visible_classes))
    listed = {int(source_id) for source_id in published.holdout("contrast").source_ids}
    for file in (source / str(hidden)).iterdir():
        if int(file.stem) not in listed:
            file.unlink()
    assert f"fewer images of class {hidden}.\n" in refusal(published.path, source, tmp_path)


def test_renamed_files_and_another_class_count_are_named(published, tmp_path):
    source = class_folders(tmp_path / "mine")
    for file in list(source.glob("*/*")):
        file.rename(file.with_name(f"photo{file.name}"))
    shutil.rmtree(source / "9")
    message = refusal(published.path, source, tmp_path)
    assert "it has 9 classes, not 10" in message
    assert "its own ids look like photo" in message


def test_altered_pixels_and_another_encoder_are_named(published, tmp_path):
    source, (source_id, _, file) = class_folders(tmp_path / "mine"), held_out(published)
    save(source / file, np.zeros((16, 16, 3), np.uint8))
    expected = f"2 of 88 images differ, from {source_id} under contrast, gaussian_noise.\n"
    assert expected in refusal(published.path, source, tmp_path)
    message = refusal(rewrite(tmp_path / "theirs.json", published.manifest, encoder="Old\n\x1b"), source, tmp_path)
    assert "ids, labels and order match" in message
    assert f"encoded with Old??, and here with {published.manifest.encoder}" in message


def test_another_origin_or_size_is_named(published, tmp_path):
    released = rewrite(tmp_path / "released.json", published.manifest, origin="released")
    message = refusal(released, write_npz(tmp_path / "mine.npz"), tmp_path)
    assert "built from released corrupted data (16×16 png), and this source gives clean images" in message
    assert "(24×24 png)" in refusal(published.path, write_npz(tmp_path / "big.npz", size=(24, 24)), tmp_path)


def test_released_data_is_found_in_the_data_directory(tmp_path, monkeypatch):
    images, labels = arrays(size=(32, 32))
    monkeypatch.setenv("STREAMS_DATA", str(tmp_path / "data"))
    (data := tmp_path / "data/CIFAR-10-C").mkdir(parents=True)
    np.save(data / "fog.npy", np.concatenate([images] * 5))
    np.save(data / "labels.npy", np.tile(labels, 5))
    original = streams.build("cifar10_c", tmp_path / "original", source=data, cir=0.3)
    rebuild(original.path, tmp_path / "out")
    assert hashes(tmp_path / "out") == hashes(original.path)


def test_a_different_benchmark_is_replaced_only_when_asked(published, tmp_path):
    out = small_benchmark(tmp_path, seed=1).path
    with pytest.raises(StreamsError, match="--overwrite"):
        rebuild(published.path, out, source=tmp_path / "source.npz")
    rebuild(published.path, out, source=tmp_path / "source.npz", overwrite=True)
    assert hashes(out) == hashes(published.path)


def test_a_missing_manifest_is_named(tmp_path):
    with pytest.raises(StreamsError, match=r"manifest\.json does not exist"):
        rebuild(tmp_path, tmp_path / "out")
