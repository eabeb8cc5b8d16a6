"""Label files as people save them, and class names."""

import numpy as np
import pytest

import streams
from streams import StreamsError
from tests.samples import arrays, save

NUMBERS, NAMES = [1, 2, 10], ["zebra", "great dane", "ant"]


@pytest.fixture
def build(tmp_path):
    """Twelve images, whose grey level is their class's number."""
    for row in range(12):
        save(tmp_path / "images" / f"{row}.png", np.full((32, 32, 3), NUMBERS[row % 3], np.uint8))
    outs = (tmp_path / f"out{number}" for number in range(99))

    def build(header, template, odd=None, dataset="folder", **options):
        rows = [template.format(row=row, number=NUMBERS[row % 3], name=NAMES[row % 3]) for row in range(12)]
        for row, line in (odd or {}).items():
            rows[row] = line
        (tmp_path / "list.txt").write_text("\n".join([header] * bool(header) + rows))
        source = {"source": tmp_path / "images", "labels": tmp_path / "list.txt"}
        return streams.build(dataset, next(outs), **source, cir=1, domains=["clean"], **options)

    return build


def levels(benchmark):
    return {label: image.getpixel((0, 0))[0] for image, label in benchmark.holdout("clean")}


@pytest.mark.parametrize(
    ("header", "template"),
    [
        ("", "{row}.png {number:.18e}"),
        ("", "{row}.png,+{number}.00"),
        ("", "{row}.png,{name},{number}"),
        ("filename,label,class_id", "{row}.png,{name},{number}"),
        ("Label Index;Class Name;File", "{number};{name};{row}.png"),
        ("label,category,path", "{number},animal,{row}.png"),
        ("path  label  camera", "{row}.png  {number}  left"),
    ],
)
def test_numbers_are_the_labels(build, header, template):
    assert levels(build(header, template)) == {1: 1, 2: 2, 10: 10}


def test_a_quoted_cell_may_span_lines(build):
    header, row = "note,path,label,remark", '"seen\n\n# twice, ""once"" late",{row}.png,{number},"a\nb"'
    assert build(header, row).fingerprint == build("path,label", "{row}.png,{number}").fingerprint
    with pytest.raises(StreamsError, match="Line 10 "):
        build(header, row, odd={2: "x,2.png,10,y,surplus"})


def test_labels_that_count_from_one(build, capsys):
    build("", "{row}.png {number}")
    assert "--first-label 1" in capsys.readouterr().err
    benchmark = build("path,class,class_id", "{row}.png,{name},{number}", first_label=1)
    assert (levels(benchmark), benchmark.classes[:2]) == ({0: 1, 1: 2, 9: 10}, NAMES[:2])
    with pytest.raises(StreamsError, match="--first-label 1"):
        build("", "{row}.png {number}", dataset="cifar10_c")


@pytest.mark.parametrize(
    ("header", "template", "odd", "message"),
    [
        ("", "{row}.png,{number}", dict.fromkeys([3, 4, 5], "3.png,cat"), "Line 4 .* 'cat' in a column of whole"),
        ("", "{row}.png,{number}", {3: "3.png,1.5"}, "Line 4 .* '1.5'"),
        ("", "{row}.png,{number}", {0: "0.png,"}, "Line 1 .* no label"),
        ("", "{row}.png,{number}", {0: "0.png,1,7"}, "Line 1 .* a cell, '7'"),
        ("", "{row}.png {number}", {5: "5.png 10 3"}, "Line 6 .* a cell, '3'"),
        ("", "{row}.png {name}", {5: "5.png ant blurred"}, "Line 6 .* a cell, 'blurred'"),
        ("", "{row}.png {name} {number}", {}, "several columns"),
        ("", "{row}.png {number} {row}", {}, "several columns"),
        ("path,label", "{row}.png,{name}", {1: "1.png,great,dane"}, "Line 3 .* a cell, 'dane'"),
        ("path,label", "{row}.png,{name}", {1: "1.png,NA"}, "Line 3 .* no label, only 'NA'"),
        ("path,label", "{row}.png,{name}", {0: "0.png,Zebra."}, "Line 2 .* where others have 'zebra'"),
        ("path,label,class_id", "{row}.png,{name},{number}", {3: "3.png,ant,1"}, "Line 5 .* line 2 calls 'zebra'"),
        ("path,label,code", "{row}.png,{name},{number}", {}, "'code' .* could be the label"),
    ],
)
def test_a_row_that_does_not_fit_is_named(build, header, template, odd, message):
    with pytest.raises(StreamsError, match=message):
        build(header, template, odd)


def test_two_classes_with_one_name_stay_two(build, tmp_path):
    assert levels(build("path,class,class_id", "{row}.png,crane,{number}")) == {1: 1, 2: 2, 10: 10}
    images, labels = arrays(3, 4)
    np.savez(tmp_path / "s.npz", images=images, labels=labels, classes=["crane", "owl", "crane"])
    options = {"source": tmp_path / "s.npz", "domains": ["clean"]}
    assert streams.build("folder", tmp_path / "b", cir=1, **options).present_classes == [0, 1, 2]
    with pytest.raises(StreamsError, match="0, 2 are all named 'crane'"):
        streams.build("folder", tmp_path / "c", classes=["crane"], **options)


def test_two_swapped_names_among_a_hundred_are_followed(tmp_path):
    names = list(streams.Settings(dataset="cifar100_c").definition.classes)
    names[3], names[7] = names[7], names[3]
    images, labels = arrays(100, 2, (32, 32))
    np.savez(tmp_path / "s.npz", images=images, labels=labels, classes=names)
    benchmark = streams.build("cifar100_c", tmp_path / "b", source=tmp_path / "s.npz", domains=["clean"], length=10)
    holdout = benchmark.holdout("clean")
    assert [benchmark.classes[label] for label in holdout.labels] == [names[labels[int(i)]] for i in holdout.source_ids]


def test_a_renamed_class_is_a_changed_source(tmp_path):
    images, labels = arrays(2, 4)
    for name, classes in [("old", ["cat", "dog"]), ("new", ["cat", "wolf"])]:
        np.savez(tmp_path / f"{name}.npz", images=images, labels=labels, classes=classes)
    streams.build("folder", tmp_path / "b", source=tmp_path / "old.npz", domains=["clean"])
    with pytest.raises(StreamsError, match=r"other class names: wolf \(not dog\)"):
        streams.rebuild(tmp_path / "b", tmp_path / "c", source=tmp_path / "new.npz")
    options = {"source": tmp_path / "new.npz", "domains": ["clean"]}
    with pytest.raises(StreamsError, match="different benchmark"):
        streams.build("folder", tmp_path / "b", **options)
    assert streams.build("folder", tmp_path / "b", overwrite=True, **options).classes == ["cat", "wolf"]
