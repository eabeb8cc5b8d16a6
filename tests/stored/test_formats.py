"""What each released format version wrote still opens. Never regenerate these files: add a folder for a new version."""

import json
from pathlib import Path

import numpy as np
import pytest

import adapters
import streams
from adapters.report import report
from adapters.results.result import Result
from adapters.runs.checkpoint import load_checkpoint
from tests.adapters.tiny import tiny_model
from tests.samples import command, picture

V1 = Path(__file__).parent / "v1"
V2 = Path(__file__).parent / "v2"
V3 = Path(__file__).parent / "v3"


def opened_whole(folder):
    assert command("streams", "verify", folder).returncode == 0
    benchmark = streams.load(folder)
    stream, holdout = benchmark.stream("clean"), benchmark.holdout("clean")
    for samples in (stream, holdout):
        for (image, label), row in zip(samples, samples.source_ids, strict=True):
            assert np.array_equal(image, picture(label, int(row), (8, 8)))
    return benchmark, stream, holdout


@pytest.mark.parametrize("layout", ["sequence", "compact"])
def test_benchmarks(layout):
    benchmark, stream, holdout = opened_whole(V1 / layout)
    assert (benchmark.fingerprint, stream.labels.tolist(), len(holdout)) == (
        "3d8a38e47a3489f5",
        [9, 6, 6, 7, 7, 7, 9, 9],
        10,
    )


@pytest.mark.parametrize("stored", [V1, V2], ids=lambda path: path.name)
def test_a_result(stored, tmp_path):
    file = stored / "run" / "result.json"
    assert Result.read(file).model_dump(mode="json", exclude_unset=True) == json.loads(file.read_bytes())
    report(stored, tmp_path)
    assert "TENT" in (tmp_path / "report.md").read_text(encoding="utf-8")


def test_a_benchmark_of_version_2():
    benchmark, stream, holdout = opened_whole(V2 / "authors")
    assert (benchmark.manifest.format_version, benchmark.fingerprint, len(stream), len(holdout)) == (
        2,
        "327557986b2f419a",
        8,
        20,
    )


def test_a_benchmark_of_version_3():
    benchmark, stream, holdout = opened_whole(V3 / "score_only")
    assert (benchmark.manifest.format_version, benchmark.fingerprint, len(stream)) == (3, "8430195665cdfe7f", 8)
    assert sorted(holdout.source_ids) == [f"0000{row}" for row in range(10)]


def test_a_record():
    assert adapters.read_scores(V2, ["nll"])["value"].notna().tolist() == [True]


def test_a_checkpoint():
    _, state = load_checkpoint(V1 / "run", Result.read(V1 / "run" / "result.json").key)
    adapter = adapters.create("tent", tiny_model(), logit_adjustment=True)
    adapter.load_state_dict(state)
    assert adapter.steps == 1
    assert not adapter.weights.values.equal(adapter.weights.source)
