"""ImageNet-C and clean ImageNet, in each form."""

import gzip
import io
import random
import shutil
import tarfile

import numpy as np
import pytest
from PIL import Image

import streams
from streams import StreamsError
from tests.samples import hashes, picture, save

# wnid: its rank among all 1,000, and its number in the development kit
WNIDS = {"n01440764": (0, 449), "n01751748": (65, 490), "n09193705": (970, 361), "n15075141": (999, 889)}
FILES = {f"ILSVRC2012_val_{number + 1:08d}": list(WNIDS)[number % 4] for number in range(20)}


def write_tree(folder, shade=0, size=(224, 224)):
    for number, (name, wnid) in enumerate(FILES.items()):
        save(folder / wnid / f"{name}.JPEG", picture(number + shade, 0, size), format="JPEG")
    return folder


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    root = tmp_path_factory.mktemp("released") / "ImageNet-C"
    for shade, block in enumerate(["fog/3", "fog/5", "snow/5"]):
        write_tree(root / block, shade)
    return root


@pytest.fixture
def build(tmp_path):
    outs = (tmp_path / f"out{number}" for number in range(99))
    return lambda source, **options: streams.build(
        "imagenet_c", next(outs), source=source, **{"cir": 1, "domains": ["fog"]} | options
    )


def archive_of(root, path):
    """Gzipped whatever the name says, as the released ones seem to be, and in no particular order."""
    files = sorted(root.rglob("*.JPEG"))
    with tarfile.open(path, "w:gz") as archive:
        for file in random.Random(0).sample(files, len(files)):
            archive.add(file, f"./{file.relative_to(root)}")
    return path


def test_released_bytes_pass_through_with_full_space_labels(released, build):
    benchmark = build(released, severity=3)
    holdout = benchmark.holdout("fog")
    assert benchmark.visible_classes == [0, 65, 970, 999]
    assert (benchmark.manifest.origin, len(benchmark.classes)) == ("released", 1000)
    assert "20 images in 4 classes" in benchmark.manifest.nonstandard[0]
    for index, source_id in enumerate(holdout.source_ids):
        assert holdout.labels[index] == WNIDS[FILES[source_id]][0]
        assert holdout.encoded(index) == (released / "fog/3" / FILES[source_id] / f"{source_id}.JPEG").read_bytes()


def test_every_level_of_the_tree_and_the_archive_give_the_same_bytes(released, build, tmp_path, data_directory):
    (tmp_path / "downloads").mkdir()
    archive = archive_of(released, tmp_path / "downloads" / "weather.tar")
    shutil.copytree(released, data_directory / "imagenet_c")
    expected = hashes(build(released).path)
    for source in (released.parent, released / "fog", released / "fog" / "5", archive, archive.parent, None):
        assert hashes(build(source).path) == expected
    assert hashes(build(released / "fog", domains=None).path) == expected
    assert build(archive, domains=None).domains == ["snow", "fog"]


def test_clean_forms_share_the_released_fingerprint(released, build, tmp_path):
    import datasets

    tree, flat = write_tree(tmp_path / "imagenet" / "val", size=(60, 80)), tmp_path / "flat"
    flat.mkdir()
    for file in tree.glob("*/*"):
        shutil.copy(file, flat)
    lists = {
        "val.txt": [f"{name}.JPEG {WNIDS[wnid][0]}" for name, wnid in FILES.items()],
        "LOC_val_solution.csv": [
            "ImageId,PredictionString",
            *(f"{n},{w} 1 2 3 4 {w} 5 6 7 8 " for n, w in FILES.items()),
        ],
        "synset_labels.txt": FILES.values(),
        "ILSVRC2012_validation_ground_truth.txt": [str(WNIDS[wnid][1]) for wnid in FILES.values()],
    }
    images = [{"bytes": (flat / f"{n}.JPEG").read_bytes(), "path": f"{n}_{w}.JPEG"} for n, w in FILES.items()]
    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=list(WNIDS)[::-1]))
    table = datasets.Dataset.from_dict({"image": images, "label": list(FILES.values())}, features)
    table.to_parquet(tmp_path / "validation-00000.parquet")

    first = build(tree)
    assert (first.fingerprint, first.manifest.origin) == (build(released).fingerprint, "corrupted")
    assert (
        hashes(build(tree.parent).path)
        == hashes(build(tmp_path / "validation-00000.parquet").path)
        == hashes(first.path)
    )
    for name, lines in lists.items():
        (tmp_path / name).write_text("\n".join(lines))
        assert hashes(build(flat, labels=tmp_path / name).path) == hashes(first.path), name
    assert hashes(build(flat).path) == hashes(first.path)  # the label file beside the folder is found


@pytest.mark.parametrize("size", [(301, 450), (500, 333), (100, 100)])
def test_clean_photos_get_the_generators_preprocessing_and_jpeg_save(build, tmp_path, size):
    from torchvision import transforms

    holdout = build(write_tree(tmp_path / "val", size=size), domains=["contrast"]).holdout("contrast")
    photo = Image.open(next((tmp_path / "val").glob(f"*/{holdout.source_ids[0]}.JPEG")))
    cropped, expected = transforms.CenterCrop(224)(transforms.Resize(256)(photo)), io.BytesIO()
    Image.fromarray(streams.corrupt(np.asarray(cropped), "contrast", 5)).save(
        expected, "JPEG", quality=85, optimize=True
    )
    assert np.array_equal(holdout[0][0], Image.open(expected))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda file: file.unlink(), "ILSVRC2012_val_00000001 is in only one of"),
        (lambda file: file.write_bytes(file.read_bytes()[:2000]), "ILSVRC2012_val_00000001.JPEG.*truncated"),
        (lambda file: file.write_text("<html>"), "ILSVRC2012_val_00000001.JPEG: not an image"),
        (lambda file: save(file, picture(0, 0), format="JPEG"), "00000001.JPEG is 16×16"),
        (lambda file: shutil.copy(file, file.parents[1] / "n01751748"), "the same ImageNet image"),
        (lambda file: file.parent.rename(file.parent.with_name("n99999999")), "'n99999999'.*not one of ImageNet's"),
    ],
)
def test_a_spoilt_tree_is_named_and_leaves_nothing(released, build, tmp_path, spoil, message):
    root = shutil.copytree(released, tmp_path / "copy")
    spoil(root / "fog/5/n01440764/ILSVRC2012_val_00000001.JPEG")
    with pytest.raises(StreamsError, match=message):
        build(root, domains=["fog", "snow"])
    assert not (tmp_path / "out0").exists()


def test_what_the_source_lacks_is_named(released, build):
    with pytest.raises(StreamsError, match="no fog at severity 4; it has it at severity 3, 5"):
        build(released, severity=4)
    with pytest.raises(StreamsError, match="no fog at severity 5; it has it at severity 3"):
        build(released / "fog" / "3")
    with pytest.raises(StreamsError, match="no contrast at severity 5; it has snow, fog"):
        build(released, domains=["contrast"])


def test_a_cut_archive_is_an_error_not_a_smaller_dataset(released, build, tmp_path):
    path = archive_of(released / "fog" / "..", tmp_path / "weather.tar")
    packed = path.read_bytes()
    with tarfile.open(path) as archive:
        boundary = archive.getmembers()[50].offset
    for content in (packed[: len(packed) // 2], gzip.decompress(packed)[:boundary]):
        path.write_bytes(content)
        with pytest.raises(StreamsError, match="not a whole tar archive"):
            build(path)


def test_ambiguous_numbers_are_refused(build, tmp_path):
    tree = write_tree(tmp_path / "val", size=(32, 32))
    (tree / "list.txt").write_text("\n".join(f"{w}/{n}.JPEG {list(WNIDS).index(w)}" for n, w in FILES.items()))
    with pytest.raises(StreamsError, match="n01751748 is ImageNet's class 65"):
        build(tree / "list.txt")
    (tmp_path / "labels.txt").write_text("\n".join(str(WNIDS[wnid][1]) for wnid in FILES.values()))
    with pytest.raises(StreamsError, match="could be sorted-wnid ranks or"):
        build(tree, labels=tmp_path / "labels.txt")
    for number, wnid in enumerate(WNIDS):
        (tree / wnid).rename(tree / str(number))
    with pytest.raises(StreamsError, match="renumbered subset"):
        build(tree)


def test_clean_images_for_calibration_leave_out_the_holdout(released, build):
    benchmark = build(released)
    held = {image.tobytes() for image, _ in benchmark.holdout("fog")}
    clean = streams.clean_images(benchmark, released / "fog" / "5", 2000)
    assert clean.shape == (16, 224, 224, 3)
    assert not held & {image.tobytes() for image in clean}
    assert {image.tobytes() for image in clean} == {image.tobytes() for image, _ in benchmark.stream("fog")}
