"""Logs: their order, their labels, and frames without a class."""

import csv
import json
import random
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import webdataset

import streams
from streams import UNKNOWN, UNLABELLED, StreamsError
from streams.sources.labels.times import Column, time_order
from tests.samples import hashes, picture, save

TIMES = [f"2024-03-01T10:00:0{second}" for second in (2, 0, 1, 3, 5, 4)]
ORDER = [1, 2, 0, 3, 5, 4]


@pytest.fixture
def log(tmp_path):
    """Writes these columns beside one of six frames, and returns the file."""
    for number in range(6):
        save(tmp_path / "frames" / f"{number}.png", picture(number, number))

    def write(name="log.csv", **columns):
        columns = {"file": [f"frames/{number}.png" for number in range(6)]} | columns
        if name.endswith(".parquet"):
            pq.write_table(pa.table(columns), tmp_path / name)
        else:
            with (tmp_path / name).open("w", newline="") as file:
                csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
        return tmp_path / name

    return write


def build(file, out="out", dataset="folder", **options):
    return streams.build(dataset, file.parent / out, source=file, **{"scenario": "recorded"} | options)


def order_of(**columns):
    return list(time_order(map(Column, columns, columns.values()), len(min(columns.values())), "it", "Row {}".format))


def test_the_plain_command_keeps_order_pixels_and_numbers(log, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    log(time=TIMES, label=[7, 3, "", "unknown", 3, -1])
    assert cli("build", "folder", "--source", "log.csv", "--scenario", "recorded").returncode == 0
    benchmark = streams.load("folder-recorded")
    ((pixels, labels),) = benchmark.stream("clean").batches(10)
    assert labels.tolist() == [3, UNLABELLED, 7, UNKNOWN, UNLABELLED, 3]
    assert np.array_equal(pixels, [picture(number, number) for number in ORDER])
    assert (benchmark.visible_classes, len(benchmark.scored("clean"))) == ([3, 7], 3)
    streams.rebuild(benchmark.path, "again", source="log.csv")
    assert hashes("again") == hashes(benchmark.path)


def test_every_form_of_one_log_gives_one_benchmark(log, tmp_path):
    moments = [datetime.fromisoformat(time).replace(tzinfo=UTC) for time in TIMES]
    labels = [1, 0, None, 1, 0, 2]
    logs = [
        log(time=TIMES, label=labels),
        log("a.parquet", at=pa.array(moments, pa.timestamp("ns", "+02:00")), label=pa.array(labels, pa.float64())),
        log("b.csv", ts=[each.timestamp() for each in moments], label=["9"] * 6, true_label=labels),
        log("c.csv", file=[tmp_path / f"frames/{n}.png" for n in ORDER], label=[labels[n] for n in ORDER]),
    ]
    lines = logs[0].read_text().splitlines()
    (tmp_path / "d.tsv").write_text("\n".join([*lines[1:], lines[1]]).replace(",", "\t"))
    built = [build(file, f"{file.stem}-out") for file in (*logs, tmp_path / "d.tsv")]
    assert len({benchmark.identifier for benchmark in built}) == 1


def test_parquet_that_holds_its_images_is_a_log_too(log, tmp_path):
    images = [(tmp_path / f"frames/{number}.png").read_bytes() for number in range(6)]
    file = log("a.parquet", image=images, time=TIMES, label=[1.0, 0, None, 1, 0, 2])
    assert build(file).stream("clean").labels.tolist() == [0, UNLABELLED, 1, 1, 2, 0]
    with pytest.raises(StreamsError, match="seems to be a log"):
        build(file, "other", scenario=None)


@pytest.mark.parametrize(
    ("name", "columns"), [("a.csv", {"time": range(6)}), ("a.parquet", {"seen": TIMES}), ("door_log.csv", {})]
)
def test_a_log_is_never_shuffled_unasked(log, name, columns):
    with pytest.raises(StreamsError, match="Pass --scenario recorded"):
        build(log(name, label=[0, 1] * 3, **columns), scenario=None)


def test_photos_that_are_dated_in_no_order_are_no_log(log):
    days = [f"2024-03-0{day}" for day in (3, 1, 2, 6, 4, 5)]
    assert build(log("a.csv", label=[0, 1] * 3, date=days), scenario=None, domains=["clean"]).domains == ["clean"]
    with pytest.raises(StreamsError, match="its column 'date' holds times"):
        build(log("b.csv", label=[0, 1] * 3, date=sorted(days)), "other", scenario=None)


def test_a_log_that_is_shuffled_on_request_has_the_bytes_of_a_list(log, tmp_path):
    settings = {"scenario": None, "domains": ["clean"], "cir": 1}
    plain = build(log("list.csv", label=[0, 1] * 3, time=["day", "night"] * 3, wait_time=range(6)), "a", **settings)
    shuffled = build(file := log(label=[0, 1] * 3, time=TIMES), "b", shuffle_log=True, **settings)
    assert hashes(shuffled.path) == hashes(plain.path)
    assert streams.rebuild(plain.path, tmp_path / "c", source=file).identifier == plain.identifier


FORMS = ["%Y-%m-%dT%H:%M:%S.%fZ", "%d.%m.%Y %H:%M:%S", "%m/%d/%Y %I:%M:%S %p", "%a, %d %b %Y %H:%M:%S GMT"]
FORMS += ["%Y:%m:%d %H:%M:%S", "%Y%m%d_%H%M%S", "%Y-%m-%d_%H-%M-%S", "%B %d, %Y %H:%M:%S", "%Y/%m/%d %H:%M:%S +0530"]


@pytest.mark.parametrize("form", FORMS)
def test_any_form_of_time_gives_the_true_order(form):
    draw = random.Random(form)
    seconds = draw.sample(range(10**8), 60)
    moments = [datetime(2021, 1, 1, tzinfo=UTC) + timedelta(seconds=each) for each in seconds]
    expected = np.argsort(seconds).tolist()
    assert order_of(time=[moment.strftime(form) for moment in moments]) == expected
    zoned = [moment.astimezone(timezone(timedelta(minutes=draw.randrange(-720, 720, 30)))) for moment in moments]
    assert order_of(when=list(map(str, zoned))) == expected


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"t": ["1000000010", "999999999", "999999999", "1000000100"]}, [1, 2, 0, 3]),
        ({"t": ["1700000000,5", "1700000000,25", "1700000001"]}, [1, 0, 2]),
        ({"t": ["3", "2", "2", "1"]}, [3, 2, 1, 0]),
        ({"t": ["1", "", "3"]}, [0, 1, 2]),
        ({"time": ["2024-10-27T02:50+02:00", "2024-10-27T02:10+01:00"]}, [0, 1]),
        ({"date": ["01/02/2024", "02/02/2024", "01/03/2024"]}, [0, 1, 2]),
        ({"date": ["2024-01-02", "2024-01-01", "2024-01-01"], "time": ["1:00", "9:00", "10:00"]}, [1, 2, 0]),
        ({"labelled_at": TIMES[::-1], "timestamp": TIMES}, ORDER),
        ({"labelled_at": TIMES}, [0, 1, 2, 3, 4, 5]),
        ({"epoch_ms": ["1700000002000", "1700000001000"]}, [1, 0]),
        ({"date": ["2024-01-02 00:00:00", "2024-01-01 00:00:00"], "time": ["1:00", "9:00"]}, [1, 0]),
        ({"date": ["2024-01-01", "2024-01-02"], "time": ["9:00", "1:00"], "sent": ["2024-04-01"] * 2}, [0, 1]),
        ({"time": [f"2024-04-21 01:{minute}" for minute in (30, 20, 10)]}, [2, 1, 0]),
        ({"time": [f"2024-03-01 {hour}:00" for hour in (10, 12, 14, 11, 13, 15)]}, [0, 3, 1, 4, 2, 5]),  # two cameras
    ],
)
def test_the_order_of_times(columns, expected):
    assert order_of(**columns) == expected


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"date": ["01/02/2024", "02/01/2024"]}, "the day first or the month first"),
        ({"time": ["2024-01-01 10:00", "2024-01-01 11:00Z"]}, "cannot be compared"),
        ({"time": ["2024-10-27 02:50 CEST", "2024-10-27 02:10 CET"]}, "cannot be compared"),
        ({"time": ["1700000000", "1700000001000", "1700000002"]}, "cannot be compared"),
        ({"time": ["2", "", "1", "3"]}, "Row 1 of it has no time"),
        ({"time_ms": ["5", "5", "20", "5"]}, "how long each frame took"),
        ({"time": ["1", "2", "soon"]}, "Row 2 of it has the time 'soon'"),
        ({"time": ["23:59:58", "23:59:59", "00:00:01"]}, "a new day"),
        ({"time": ["2024-10-27 02:40", "2024-10-27 02:50", "2024-10-27 02:10"]}, "summer time"),
        ({"time": [f"2024-10-27 02:{minute}" for minute in (55, 35, 15, 50, 30, 10)]}, "summer time"),
        ({"time": ["00:00:01", "00:00:02", "00:00:01", "00:00:03"]}, "a new day or clip"),
        ({"time": [f"2024-03-01 {hour}:00" for hour in (10, 11, 12, 1, 2, 3)]}, "at row 3.*12 hours"),
        ({"time": [*sorted(TIMES), "1970-01-01T00:00:01", "1970-01-01T00:00:02"]}, "at row 6.*reset"),
        ({"time": ["1700000000", "1700000001", "0", "1700000002"]}, "at row 2.*began anew"),
        ({"time": ["0.3", "0.1", "0.2", "0.1", "0.4", "0.1"], "captured_at": TIMES}, "give different orders"),
    ],
)
def test_an_order_in_doubt_is_refused(columns, message):
    with pytest.raises(StreamsError, match=message):
        order_of(**columns)


def test_names_get_the_numbers_of_a_list_of_classes(log, tmp_path):
    file = log(label=["ship", "Cat", "ship", "zebra", "", "unknown"])
    expected = [8, 3, 8, UNKNOWN, UNLABELLED, UNKNOWN]
    assert build(file, "open").stream("clean").labels.tolist() == [1, 0, 1, 2, UNLABELLED, UNKNOWN]
    classes = streams.Settings.parse(dataset="cifar10_c").definition.classes
    (tmp_path / "classes.txt").write_text("\n".join(classes))
    assert build(file).stream("clean").labels.tolist() == expected
    (tmp_path / "classes.txt").write_text("\n".join(f"{n} {name}" for n, name in enumerate([*classes, "unknown"])))
    assert build(file, "own").stream("clean").labels.tolist() == [*expected[:-1], 10]
    with pytest.raises(StreamsError, match="'shp' is no class, but resembles 'ship'"):
        build(log(label=["ship", "shp", "cat", "cat", "", ""]), "slip")


@pytest.mark.parametrize("truth", ["ground_truth_label", "Actual label", "human_label", "gt", "label_true"])
@pytest.mark.parametrize("name", ["log.csv", "log.parquet", "images.parquet"])
def test_the_models_own_answer_is_not_taken_for_the_truth(log, tmp_path, truth, name):
    images = {"image": [(tmp_path / f"frames/{n}.png").read_bytes() for n in range(6)]} if "images" in name else {}
    file = log(name, label=[0] * 6, predicted_class=[0] * 6, **{truth: ORDER}, **images)
    assert build(file).stream("clean").labels.tolist() == ORDER


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"label": [0, 0, 0, 1, 1, 1], "category": ["indoor", "unknown", "outdoor"] * 2}, [0, 0, 0, 1, 1, 1]),
        ({"label": [3, "\\N", "\\N"] * 2}, [3, UNLABELLED, UNLABELLED] * 2),
        ({"label": ["dog"] * 6, "camera": [1] * 6}, [0] * 6),
    ],
)
def test_other_columns_and_missing_values_change_no_label(log, columns, expected):
    assert build(log(**columns)).stream("clean").labels.tolist() == expected


@pytest.mark.parametrize(
    ("columns", "classes", "message"),
    [
        ({"label": ORDER, "corrected_label": [1, "", "", "", "", ""]}, "a b c d e f", "Head the right one true_label"),
        ({"label": [2, 4] * 3}, "1 2 3 4 5", "number or its name"),
        ({"label": ["cat", "cat,dog"] * 3}, "cat dog", "names several classes"),
    ],
)
def test_a_label_in_doubt_is_refused(log, tmp_path, columns, classes, message):
    (tmp_path / "classes.txt").write_text("\n".join(classes.split()))
    with pytest.raises(StreamsError, match=message):
        build(log(**columns))


def test_a_folder_of_parquet_parts_is_one_log(log, tmp_path):
    table = pq.read_table(log("whole.parquet", time=TIMES, label=range(6), camera=["a", "b"] * 3))
    pq.write_to_dataset(table, tmp_path / "hive.parquet", partition_cols=["camera", "label"])
    assert build(tmp_path / "hive.parquet").stream("clean").labels.tolist() == ORDER
    pq.write_to_dataset(table.drop_columns("time"), tmp_path / "timeless.parquet", partition_cols=["label"])
    with pytest.raises(StreamsError, match="a folder for each 'label'"):
        build(tmp_path / "timeless.parquet", "refused")
    pq.write_table(table.append_column("sha256", pa.repeat(b"\xff" * 32, len(table))), tmp_path / "summed.parquet")
    assert build(tmp_path / "summed.parquet", "summed").stream("clean").labels.tolist() == ORDER
    (tmp_path / "parts.parquet").mkdir()
    for row in range(6):
        pq.write_table(table.drop_columns("time").slice(row, 1), tmp_path / f"parts.parquet/part.{row + 7}.parquet")
    assert build(tmp_path / "parts.parquet", "other").stream("clean").labels.tolist() == list(range(6))


def test_a_frame_comes_from_its_own_camera_or_not_at_all(log, tmp_path):
    for camera in (0, 1):
        save(tmp_path / f"cam{camera}/monday/7.png", picture(camera, 0))
    file = log(note=["wet; dark", ""], file=[f"/srv/cam{camera}/monday/7.png" for camera in (1, 0)])
    file.write_text("".join(",".join(line.split(",")[::-1]) + "\n" for line in file.read_text().splitlines()))
    ((pixels, _),) = build(file).stream("clean").batches(2)
    assert np.array_equal(pixels, [picture(1, 0), picture(0, 0)])
    (tmp_path / "cam1/monday/7.png").rename(tmp_path / "cam1/monday/8.png")
    with pytest.raises(StreamsError, match="is not under"):
        build(file, "other")


def test_a_plain_list_is_said_to_be_shuffled(log, capsys):
    build(log("cam.csv", label=[0, 1] * 3), scenario=None, domains=["clean"])
    assert "pass --scenario recorded" in capsys.readouterr().err


def test_a_file_that_is_named_again_comes_again_unless_its_label_differs(log):
    files = [f"frames/{number}.png" for number in (0, 1, 0)]
    stream = build(log(file=files, time=range(3), label=[0, 1, 0])).stream("clean")
    assert (len(stream), stream[0]) == (3, stream[2])
    with pytest.raises(StreamsError, match="Lines 2 and 4"):
        build(log(file=files, label=[0, 1, 1]), "other")


def test_a_domain_column_parts_a_log_only_on_request(log):
    file = log(time=TIMES, label=range(6), domain=["day", "night"] * 3)
    assert build(file).stream("clean").labels.tolist() == ORDER
    assert build(file, "parted", own_domains=True).stream("night").labels.tolist() == [1, 3, 5]


def test_what_has_no_order_or_would_lose_it_is_refused(log, tmp_path):
    with pytest.raises(StreamsError, match="no order of their own"):
        build(tmp_path / "frames")
    with pytest.raises(StreamsError, match="keeps every frame"):
        build(log(), cir=0.5)


@pytest.mark.parametrize("columns", [{}, {"time": range(6)}, {"label": [4, "", "unknown", 4, 2, ""]}])
def test_every_command_and_reader_gives_the_marks(log, cli, tmp_path, columns):
    benchmark = build(log(**columns))
    labels = [{"": UNLABELLED, "unknown": UNKNOWN}.get(each, each) for each in columns.get("label", [""] * 6)]
    streams.verify(benchmark)
    assert cli("preview", benchmark.path, "--out", tmp_path / "p.png").returncode == 0
    assert "(unlabelled)" in cli("inspect", benchmark.path).stdout
    for form in ("sequence", "list", "cifar"):
        assert "Do not score them" in cli("export", benchmark.path, "--format", form, "--out", tmp_path / form).stderr
    shards = webdataset.WebDataset(str(tmp_path / "sequence/clean/stream-000000.tar"), shardshuffle=False)
    assert [sample["cls"] for sample in shards.decode()] == labels
    assert [int(line.split()[1]) for line in (tmp_path / "list/clean/stream.txt").open()] == labels
    assert np.load(next((tmp_path / "cifar").rglob("labels.npy"))).tolist() == labels
    assert [label for _, label in streams.PeerDataset(benchmark, "clean")] == labels
    with pytest.raises(StreamsError, match="mark was lost"):
        streams.check_loader([(image, max(0, label)) for image, label in benchmark.stream("clean")], benchmark, "clean")


def test_inspect_says_how_narrow_a_stream_gets(cli, tmp_path):
    labels = np.concatenate([np.arange(128) % 4, np.full(100, 2), np.arange(92) % 2])
    np.savez(tmp_path / "s.npz", images=np.zeros((320, 8, 8, 3), np.uint8), labels=labels)
    path = build(tmp_path / "s.npz").path
    mix = json.loads(cli("inspect", path, "--json").stdout)["class_mix"]
    assert [mix[name] for name in ("fewest", "most", "shuffled", "longest_run")] == [1, 4, 4, 100]
    assert [mix[f"narrowest_{name}"] for name in ("at", "class", "share")] == [128, 2, 100]
    (row,) = [line for line in cli("inspect", path).stdout.splitlines() if line.strip().startswith("2 |")]
    assert row.split("|")[1].endswith("█" * 15 + "▅" + " " * 14)
    (path / "clean" / "order.parquet").unlink()
    assert "cannot be drawn" in cli("inspect", path).stdout
