"""The authors' protocol, scoring only the images whose ids match a glob."""

import pytest

import streams
from streams import StreamsError
from tests.samples import hashes, small_benchmark

AUTHORS = {"protocol": "authors", "domains": ["clean"]}


def test_it_changes_the_scored_images_and_not_the_stream(tmp_path):
    whole = small_benchmark(tmp_path, "whole", **AUTHORS)
    part = small_benchmark(tmp_path, "part", score_only="000[0-2]?", **AUTHORS)
    streams.verify(part)
    assert part.stream("clean").source_ids == whole.stream("clean").source_ids
    assert part.holdout("clean").source_ids == [i for i in whole.holdout("clean").source_ids if int(i) < 30]
    assert (whole.manifest.format_version, part.manifest.format_version) == (2, 3)
    assert "score_only" not in (whole.path / "manifest.json").read_text() + (whole.path / "README.md").read_text()
    assert "some images are streamed and not scored" in set(part.manifest.departures) - set(whole.manifest.departures)
    assert hashes(streams.rebuild(part.path, tmp_path / "again", source=tmp_path / "source.npz").path) == hashes(
        part.path
    )
    streams.verify(streams.load(streams.export(part, tmp_path / "compact", format="compact")))


def test_a_visible_class_need_not_be_scored(tmp_path):
    benchmark = small_benchmark(tmp_path, cir=None, classes=["1", "2"], score_only="*[15]", **AUTHORS)
    streams.verify(benchmark)
    assert (set(benchmark.holdout("clean").labels), benchmark.present_classes) == ({1, 5}, [1, 2, 5])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"score_only": "*.png"}, "matches no image. Their ids look like 00000"),
        ({"score_only": "*5", "cir": None, "classes": ["1"]}, "no image of a visible class"),
        ({"score_only": "*", "protocol": "strict"}, "needs --protocol authors"),
        ({"score_only": "`<b>"}, "score_only"),
    ],
)
def test_a_glob_that_cannot_serve_is_refused(tmp_path, options, message):
    with pytest.raises(StreamsError, match=message):
        small_benchmark(tmp_path, **AUTHORS | options)
