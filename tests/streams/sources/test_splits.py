"""However a source marks its splits, the benchmark is that of its test images alone."""

import io
import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import streams
from streams import StreamsError
from tests.samples import hashes, picture, save

# Only the training split has ants, and their place among the model's outputs must stay.
CLASSES = ["ant", "bus", "train"]
ROWS = [(n, n % 3, "train") for n in range(6)] + [(n, 1 + n % 2, "test") for n in range(6, 10)]
IMAGES = np.stack([picture(label, number) for number, label, _ in ROWS])
LABELS = np.array([label for _, label, _ in ROWS])
IS_TEST = np.array([split == "test" for _, _, split in ROWS])
EXPECTED = {(image.tobytes(), label) for image, label in zip(IMAGES[IS_TEST], LABELS[IS_TEST], strict=True)}


def filled(template):
    return [
        template.format(
            n=n, label=label, name=CLASSES[label], split=split, Split=split.title(), test=int(n > 5), train=n < 6
        )
        for n, label, split in ROWS
    ]


def tree(root, template):
    for name, image in zip(filled(template), IMAGES, strict=True):
        save(root / name, image)
    return root


def write(file, lines):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("\n".join(lines))
    return file


def table(file, rows=slice(None), **columns):
    def cell(image):
        Image.fromarray(image).save(data := io.BytesIO(), "PNG")
        return data.getvalue()

    file.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"image": list(map(cell, IMAGES[rows])), "label": LABELS[rows]} | columns), file)
    return file


def taken(benchmark):
    domain = benchmark.domains[0]
    return {(image.tobytes(), label) for image, label in [*benchmark.stream(domain), *benchmark.holdout(domain)]}


@pytest.fixture
def build(tmp_path):
    outs = (tmp_path / f"out{number}" for number in range(99))
    return lambda source, dataset="folder", **options: streams.build(
        dataset, next(outs), source=source, **{"cir": 1, "domains": ["clean"]} | options
    )


@pytest.mark.parametrize(
    "template",
    [
        "{split}/{name}/{n}.png",
        "dev/seg_{split}/{name}/{n}.png",
        "{name}/{Split}ingSet/{n}.png",
        "{name}/{split}_{n}.png",
        "{name}/{name}_{split}_{n}.png",
    ],
)
def test_folders_and_file_names(build, tmp_path, template):
    benchmark = build(tree(tmp_path / "source", template))
    assert (taken(benchmark), benchmark.classes, benchmark.manifest.nonstandard) == (EXPECTED, CLASSES, ())


@pytest.mark.parametrize(
    ("header", "template"),
    [
        ("path,label,split", "{n}.png,{name},{split}"),
        ("Usage;emotion;label;file", "Public{Split};x;{label};{n}.png"),
        ("path,label,whatever", "{n}.png,{label},{split}ing"),
        ("path,label,is_valid", "{n}.png,{name},{test}"),
        ("path,label,is_training_image,fold", "{n}.png,{label},{train},{n}"),
        ("", "{n}.png,{split},{name}"),
        ("", "{n}.png {label} {split}"),
        ("path,label,domain", "{n}.png,{name},{split}"),
    ],
)
def test_columns(build, tmp_path, header, template):
    file = write(tree(tmp_path / "source", "{n}.png") / "labels.csv", [header, *filled(template)])
    if "domain" not in header:
        (file.parent / "0.png").unlink()  # the training images need not be there
    asked = "val" if "is_valid" in header else "test"
    assert taken(build(file)) == taken(build(file.parent, split=asked)) == EXPECTED


@pytest.mark.parametrize("gap", ["", "NA"])
def test_a_row_whose_flag_is_missing_is_not_taken_for_a_test_image(build, tmp_path, gap):
    lines = ["path,label,is_train", *filled("{n}.png,{label},{train}") * 2]
    lines[1] = f"0.png,0,{gap}"
    assert taken(build(write(tree(tmp_path / "s", "{n}.png") / "a.csv", lines))) == EXPECTED


def test_a_code_is_never_guessed(build, tmp_path):
    file = write(tree(tmp_path / "s", "{n}.png") / "a.csv", ["path,label,split", *filled("{n}.png,{label},{test}")])
    with pytest.raises(StreamsError, match=r"'0', '1', and none is marked.*\n.*--split"):
        build(file)
    assert taken(build(file, split="1")) == EXPECTED


@pytest.mark.parametrize("path", ["{split}/{n}.png", "{n}"])
def test_a_list_of_images_in_split_folders(build, tmp_path, path):
    root = tree(tmp_path / "source", "{split}/{n}.png")
    assert taken(build(write(root / "labels.csv", ["image,label", *filled(path + ",{name}")]))) == EXPECTED


@pytest.mark.parametrize("images", ["{n}.png", "{split}/{n}.png"])
def test_a_list_for_each_split(build, tmp_path, images):
    root, lines = tree(tmp_path / "source", images), filled(images + " {label}")
    write(root / "my_train.txt", lines[:6])
    write(root / "my_test.txt", lines[6:])
    assert taken(build(root)) == EXPECTED


@pytest.mark.parametrize(
    "files",
    [
        {"meta/train.txt": filled("{name}/{n}")[:6], "meta/test.txt": filled("{name}/{n}")[6:]},
        {"trainval.txt": filled("images/{name}/{n}.png {label}")[:6]},
        {"info.csv": ["id,set", *filled("{n},{split}")]},
        {"split.json": [json.dumps({"train": filled("{name}/{n}.png")[:6], "test": filled("{name}/{n}.png")[6:]})]},
        {"metadata.jsonl": filled('{{"file_name": "images/{name}/{n}.png", "split": "{split}"}}')},
    ],
)
def test_lists_beside_class_folders(build, tmp_path, files):
    root = tree(tmp_path / "source", "images/{name}/{n}.png")
    for name, lines in files.items():
        write(root / name, lines)
    assert taken(build(root)) == taken(build(root / "images")) == EXPECTED
    assert len(taken(build(root, split="all"))) == len(ROWS)


@pytest.mark.parametrize("name", ["train_test_split.txt", "train_list.mat"])
@pytest.mark.parametrize("folder", ["", "images"])
def test_a_division_that_cannot_be_followed_is_refused(build, tmp_path, name, folder):
    root = tree(tmp_path / "source", "images/{name}/bird{n}.png")
    write(root / name, filled("{n} {test}"))
    with pytest.raises(StreamsError, match="seems to divide"):
        build(root / folder)


@pytest.mark.parametrize(
    "arrays",
    [
        {"x_train": IMAGES[:6], "y_train": LABELS[:6], "x_test": IMAGES[6:], "y_test": LABELS[6:]},
        {"images": IMAGES[:6], "labels": LABELS[:6], "val_images": IMAGES[6:], "val_labels": LABELS[6:]},
        {"images": IMAGES, "labels": LABELS, "split": filled("{split}")},
        {"images": IMAGES, "labels": LABELS, "train_mask": ~IS_TEST},
        {"images": IMAGES, "labels": LABELS, "test_idx": np.flatnonzero(IS_TEST)},
    ],
)
def test_arrays(build, tmp_path, arrays):
    np.savez(tmp_path / "all.npz", **arrays)
    np.savez(tmp_path / "test.npz", images=IMAGES[6:], labels=LABELS[6:])
    assert hashes(build(tmp_path / "all.npz").path) == hashes(build(tmp_path / "test.npz", split="test").path)


def test_tables(build, tmp_path):
    for at, name in enumerate(["cifar_{}.parquet", "default/{}/0000.parquet", "{}_00.parquet"]):
        table(tmp_path / str(at) / name.format("train"), ~IS_TEST)
        table(tmp_path / str(at) / name.format("test"), IS_TEST)
    table(tmp_path / "3" / "data" / "train-00000-of-00001.parquet", is_train=~IS_TEST)
    for at in range(4):
        assert taken(build(tmp_path / str(at))) == EXPECTED, at
    with pytest.raises(StreamsError, match="'train', and none is marked"):
        build(table(tmp_path / "lone" / "train-00000-of-00001.parquet").parent)


@pytest.mark.parametrize("template", ["{split}/day/{name}/{n}.png", "day/{split}/{name}/{n}.png"])
def test_domains(build, tmp_path, template):
    root = tree(tmp_path / "source", template)
    (tmp_path / "own.py").write_text("import streams\nD = streams.Dataset('own', domains=['day'])")
    assert taken(build(root, own_domains=True, domains=None)) == EXPECTED
    for source in (root, shutil.make_archive(tmp_path / "packed", "zip", root)):
        assert taken(build(source, f"{tmp_path}/own.py:D", domains=None)) == EXPECTED


@pytest.mark.parametrize("template", ["{split}/fog/5/{name}/{n}.png", "fog/5/{split}/{name}/{n}.png"])
def test_corruptions(build, tmp_path, template):
    assert taken(build(tree(tmp_path / "source", template), domains=["fog"])) == EXPECTED


@pytest.mark.parametrize("heading", ["split", "domain"])
def test_training_labels_that_count_from_one_are_shifted_once(build, tmp_path, heading):
    rows = [f"{n}.png,{3 - label},{split}" for n, label, split in ROWS]  # only the training split has label 3
    file = write(tree(tmp_path / "source", "{n}.png") / "labels.csv", [f"path,label,{heading}", *rows])
    assert build(file, first_label=1).classes == ["0", "1", "2"]


def test_training_images_are_taken_only_when_asked_for_and_the_benchmark_says_so(build, tmp_path):
    root = tree(tmp_path / "source", "{split}/{name}/{n}.png")
    listed = write(root / "train" / "labels.txt", filled("{name}/{n}.png {label}")[:6])
    for benchmark in (build(root, split="train"), build(root / "train"), build(listed)):
        assert len(taken(benchmark) - EXPECTED) == 6
        assert "training images" in benchmark.manifest.nonstandard[0]
    (root / "test").rename(tmp_path / "elsewhere")
    with pytest.raises(StreamsError, match="--split"):
        build(root)


def test_imagenets_training_images_are_known_by_their_names(build, tmp_path):
    for number, label, split in ROWS:
        name = f"ILSVRC2012_val_{number:08d}" if split == "test" else f"n0000000{label}_{number}"
        save(tmp_path / "mixed" / str(label) / f"{name}.png", IMAGES[number])
        save(tmp_path / "dogs" / str(label) / f"n0000000{label}_{number}.png", IMAGES[number])
    assert taken(build(tmp_path / "mixed")) == taken(build(tmp_path / "mixed", split="val")) == EXPECTED
    streamed = build(tmp_path / "mixed", protocol="authors", score_only="ILSVRC*", length=200)
    assert (len(taken(streamed)), len(streamed.holdout("clean")), streamed.manifest.nonstandard) == (10, 4, ())
    assert len(build(tmp_path / "mixed", protocol="authors", score_only="*").holdout("clean")) == 4
    for benchmark, count in [(build(tmp_path / "mixed", split="all"), 6), (build(tmp_path / "dogs"), 10)]:
        assert len(taken(benchmark)) == 10
        assert benchmark.manifest.nonstandard == (f"{count} images are named as ImageNet's training images are",)


@pytest.mark.parametrize(
    ("header", "template"),
    [
        ("image_id,url,label", "p{n},https://example.invalid/{n}_large.jpg,{label}"),
        ("path,photo,label", "/old/disk/x{n}.jpg,p{n},{label}"),
        ("original,name,local,label", "IMG{n}.JPG,Fido,p{n}.png,{label}"),
        ("mask,image,label", "masks/p{n}.png,p{n}.png,{label}"),
        ("", "https://example.invalid/{n}.jpg,p{n}.png,{label}"),
    ],
)
def test_the_path_is_the_column_whose_files_exist(build, tmp_path, header, template):
    root = tree(tmp_path / "source", "p{n}.png")
    if "mask" in header:
        tree(root, "masks/p{n}.png")
    expected = hashes(build(root, labels=write(tmp_path / "plain.csv", filled("p{n}.png,{label}"))).path)
    assert hashes(build(root, labels=write(tmp_path / "wide.csv", [header, *filled(template)])).path) == expected


def test_two_columns_of_different_files_are_not_guessed_between(build, tmp_path):
    root = tree(tree(tmp_path / "source", "a{n}.png"), "b{n}.png")
    with pytest.raises(StreamsError, match=r"left, right .* name different files"):
        build(write(root / "pairs.csv", ["left,right,label", *filled("a{n}.png,b{n}.png,{label}")]))


@pytest.mark.parametrize("form", ["folders", "list", "npz", "parquet", "released"])
def test_no_option_is_accepted_and_ignored(build, tmp_path, form):
    listed = write(tree(tmp_path / "flat", "{n}.png") / "labels.csv", filled("{n}.png,{label}"))
    np.savez(tmp_path / "a.npz", images=IMAGES, labels=LABELS)
    source = {
        "folders": tree(tmp_path / "folders", "{name}/{n}.png"),
        "list": listed,
        "npz": tmp_path / "a.npz",
        "parquet": table(tmp_path / "a.parquet"),
        "released": tree(tmp_path / "released", "fog/5/{name}/{n}.png"),
    }[form]
    usual = {"domains": ["fog" if form == "released" else "clean"]}
    refused = {
        "--split": {"split": "test"},
        "--first-label": {"first_label": 1},
        "--select": {"select": "authors"},
        "--constants": {"constants": "cifar"},
    }
    if source.is_file():
        refused["--labels"] = {"labels": write(tmp_path / "other.csv", filled("{n}.png,{label}"))}
    for flag, options in refused.items():
        with pytest.raises(StreamsError, match=flag):
            build(source, **usual | options)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ("image_format='jpg'", "image_format and grey"),
        ("grey=True", "image_format and grey"),
        (f"classes={CLASSES}, subset=['bus', 'train']", "class ant, which is not among the 2"),
        ("arrays=list, domains=['day']", "arrays stand in"),
    ],
)
def test_nor_is_a_field_of_a_dataset(build, tmp_path, fields, message):
    (tmp_path / "own.py").write_text(f"import streams\nD = streams.Dataset('own', {fields})")
    with pytest.raises(StreamsError, match=message):
        build(tree(tmp_path / "released", "fog/5/{name}/{n}.png"), f"{tmp_path}/own.py:D", domains=["fog"])


def test_per_class_needs_no_list_of_classes(build, tmp_path):
    np.savez(tmp_path / "a.npz", images=IMAGES[:6], labels=LABELS[:6])
    (tmp_path / "own.py").write_text(
        "from streams import Dataset\nA, B = Dataset('a', per_class=2), Dataset('b', per_class=3)"
    )
    built = [build(tmp_path / "a.npz", f"{tmp_path}/own.py:{name}") for name in "AB"]
    assert [len(benchmark.manifest.nonstandard) for benchmark in built] == [0, 1]
