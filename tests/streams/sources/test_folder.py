"""A user's own classes, in untidy trees and in lists as people save them."""

import os
import unicodedata

import numpy as np
import pytest
from PIL import Image

import streams
from streams import StreamsError
from streams.sources import pictures
from tests.samples import command, hashes, picture, save

CLASSES = ["café", "great dane", "zebra"]
FILES = {f"{name}/img {label}.{number}.png": label for label, name in enumerate(CLASSES) for number in range(4)}


def grey(name):
    return picture(FILES[name], len(name) + int(name[-5]), (12, 20))[..., :1].repeat(3, 2)


@pytest.fixture
def tree(tmp_path):
    for name in FILES:
        save(tmp_path / "tree" / name, grey(name))
    return tmp_path / "tree"


@pytest.fixture
def build(tmp_path):
    outs = (tmp_path / f"out{number}" for number in range(99))
    return lambda source, **options: streams.build(
        "folder", next(outs), source=source, **{"cir": 1, "domains": ["clean"]} | options
    )


def test_classes_are_sorted_and_can_be_named(tree, build):
    benchmark = build(tree, cir=None, classes=["Great_Dane", "2"])
    assert (benchmark.classes, benchmark.visible_classes) == (CLASSES, [1, 2])
    assert benchmark.stream("clean")[0][0].size == (20, 12)
    with pytest.raises(StreamsError, match="Did you mean 'zebra'"):
        build(tree, cir=None, classes=["zebar"])


def test_an_untidy_tree_builds_as_a_tidy_one(tree, build, tmp_path):
    untidy, sideways = tmp_path / "untidy", Image.Exif()
    sideways[0x0112] = 6
    forms = [
        (".PNG", lambda image: image.convert("L"), {}),
        (".Bmp", lambda image: image, {}),
        (".png", lambda image: image.convert("RGBA"), {}),
        (".tiff", lambda image: image.convert("CMYK"), {}),
        (".gif", lambda image: image.convert("L"), {}),
        (".png", lambda image: Image.fromarray(np.asarray(image)[..., 0].astype(np.uint16) * 257), {}),
        (".png", lambda image: image.rotate(90, expand=True), {"exif": sideways}),
        (".jpg", lambda image: image.convert("LA"), {"format": "PNG"}),
        (".webp", lambda image: image, {"lossless": True}),
    ]
    for number, name in enumerate(FILES):
        suffix, convert, options = forms[number % len(forms)]
        path = untidy / "photos" / unicodedata.normalize("NFD", name.removesuffix(".png") + suffix)
        path.parent.mkdir(parents=True, exist_ok=True)
        convert(Image.fromarray(grey(name))).save(path, **options)
    for stray in [
        ".DS_Store",
        "notes.txt",
        "cover.png",
        "zebra/Thumbs.db",
        "zebra/._a.png",
        "__MACOSX/a.png",
        "docs/a.md",
    ]:
        (untidy / "photos" / stray).parent.mkdir(exist_ok=True)
        (untidy / "photos" / stray).write_text("not a picture")
    (untidy / "photos" / "zebra" / "loop").symlink_to(untidy / "photos")
    assert hashes(build(untidy).path) == hashes(build(tree).path)


def rows(template, header="", end="\n"):
    lines = [template.format(path=path, label=label, name=CLASSES[label]) for path, label in FILES.items()]
    return header + end.join(reversed(lines)) + end


LISTS = {
    "spaces": rows("{path} {label}"),
    "names with spaces": rows("{path} {name}"),
    "tabs, blank lines": rows("{path}\t{label}  ", "\n# made by hand\n", "\n\n"),
    "excel": rows("{path};{label},0;;", "\ufeffsep=;\r\nPath;Label;;\r\n;;;\r\n", "\r\n"),
    "title": rows('"{path}","{name}"', "Our images, May\n\nfilename,class\n", "\r"),
    "label first": rows("{label}.0, ./{path}"),
    "pandas": rows("7,test,{name},{path}", ",split,label,image_path\n"),
    "windows": rows("{path},{label}").replace("/", "\\").replace(".png", ".PNG"),
    "repeated": rows("{path},{label}", "path,label\n") * 2,
}


@pytest.mark.parametrize("form", LISTS)
def test_a_list_builds_as_its_folders(tree, build, form):
    expected = hashes(build(tree).path)
    (tree / "list.csv").write_bytes(LISTS[form].encode())
    assert hashes(build(tree / "list.csv").path) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (rows("{path},{label}").encode("utf-16"), "Save it as UTF-8"),
        (rows("{path},{label}") + "zebra/img 2.0.png,1\n", "Lines 4 and 13 .* different labels"),
        (rows("{path},{label}") + "zebra/lost.png,2\n", r"lost\.png \(line 13"),
        (rows("{path},{label}").replace("2.2.png,2", "2.2.png,"), "Line 2 .* no label"),
        (rows("{path},{label}").replace("2.2.png,2", "2.2.png,N/A"), "Line 2 .* 'N/A'"),
        (rows("{path},{label}").replace("2.2.png,2", "2.2.png,-1"), "label -1"),
        (rows("{path},{label}").replace("2.2.png,2", "2.2.png,999999999"), "past the limit"),
        (rows("{path},{label},{label}"), "several columns"),
        ("hello\n", "not a list"),
    ],
)
def test_a_bad_list_names_its_fault(tree, build, content, message):
    (tree / "list.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(StreamsError, match=message):
        build(tree / "list.csv")


def test_clashing_file_names_stay_different_images(build, tmp_path):
    names = ["a/0.png", "a/1.png", "a/1.bmp", "b/0.png", "b/x/2.png", "b/y/2.png", "b/\udcff.png"]
    for number, name in enumerate(names):
        save(tmp_path / "tree" / name, picture(number, 0))
    benchmark = build(tmp_path / "tree")
    assert len({*benchmark.stream("clean").source_ids, *benchmark.holdout("clean").source_ids}) == 7


def test_numbered_folders_keep_their_numbers(build, tmp_path):
    for label in range(12):
        for number in range(2):
            save(tmp_path / "tree" / str(label) / f"{label}-{number}.png", picture(label, number))
    holdout = build(tmp_path / "tree").holdout("clean")
    assert [int(source_id.split("-")[0]) for source_id in holdout.source_ids] == holdout.labels.tolist()


def test_mixed_sizes_are_cropped_to_one(tree, build):
    save(tree / "zebra" / "big.png", picture(2, 9, (300, 700)))
    assert build(tree).holdout("clean").decode().shape == (3, 224, 224, 3)
    assert build(tree, size=40).holdout("clean").decode().shape == (3, 40, 40, 3)


def test_unreadable_and_oversized_images_are_named(tree, build, monkeypatch):
    (tree / "zebra" / "empty.jpg").touch()
    with pytest.raises(StreamsError, match=r"empty\.jpg"):
        build(tree)
    save(tree / "zebra" / "empty.jpg", picture(0, 0, (100, 100)))
    monkeypatch.setattr(pictures, "MAX_PIXELS", 9999)
    with pytest.raises(StreamsError, match=r"empty\.jpg is past the limit"):
        build(tree)


def test_splits_are_not_taken_for_classes(build, tmp_path):
    for split in ("train", "val"):
        save(tmp_path / "tree" / split / "cat" / "0.png", picture(0, 0))
    with pytest.raises(StreamsError, match="splits"):
        build(tmp_path / "tree", split="all")


@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_accents_in_a_list_survive_an_ascii_locale(tree, tmp_path, form):
    lines = "".join(f"{name},{CLASSES[label]}\n" for name, label in FILES.items())
    (tree / "labels.csv").write_text(unicodedata.normalize(form, lines), encoding="utf-8")
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    options = ["--source", tree / "labels.csv", "--corruption", "clean", "--out", tmp_path / "listed"]
    assert command("streams", "build", "folder", *options, env=ascii_only).returncode == 0
    streams.build("folder", tmp_path / "folders", source=tree, domains=["clean"])
    assert hashes(tmp_path / "listed") == hashes(tmp_path / "folders")
