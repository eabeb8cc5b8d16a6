"""What each released format version wrote still opens. Never regenerate these files: add a folder for a new version."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.torch import load_file
from typer.testing import CliRunner

import adapters
import streams
from adapters.report import report
from adapters.results.result import Result
from streams.cli.commands import app
from tests.adapters.tiny import tiny_model
from tests.samples import hashes, picture
from tests.stored import states

V1 = Path(__file__).parent / "v1"
V2 = Path(__file__).parent / "v2"
V3 = Path(__file__).parent / "v3"
RESULTS = [V1 / "run", V2 / "run", V2 / "finished", V3 / "finished"]


def title(folder):
    return "-".join(folder.parts[-2:])


def opened_whole(folder):
    assert CliRunner().invoke(app, ["verify", str(folder)]).exit_code == 0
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


def test_a_benchmark_of_version_2():
    benchmark, stream, holdout = opened_whole(V2 / "authors")
    assert (benchmark.manifest.format_version, benchmark.fingerprint, len(stream), len(holdout)) == (
        2,
        "327557986b2f419a",
        8,
        20,
    )


def test_a_corrupted_benchmark_of_version_2():
    benchmark, digest = streams.load(V2 / "continual"), hashlib.sha256()
    streams.verify(benchmark)
    assert (benchmark.manifest.format_version, benchmark.fingerprint) == (2, "bb00abd17ab497c2")
    for domain in ("gaussian_noise", "contrast"):
        for image, label in [*benchmark.stream(domain), *benchmark.holdout(domain)]:
            digest.update(np.asarray(image).tobytes() + bytes([label]))
    assert digest.hexdigest().startswith("7ecf41223cbb3f3d")  # of what that release read, in its order


def test_a_benchmark_of_version_3():
    benchmark, stream, holdout = opened_whole(V3 / "score_only")
    assert (benchmark.manifest.format_version, benchmark.fingerprint, len(stream)) == (3, "8430195665cdfe7f", 8)
    assert sorted(holdout.source_ids) == [f"0000{row}" for row in range(10)]


@pytest.mark.parametrize("folder", RESULTS, ids=title)
def test_a_result(folder, tmp_path):
    file = folder / "result.json"
    assert Result.read(file).model_dump(mode="json", exclude_unset=True) == json.loads(file.read_bytes())
    report(folder, tmp_path)
    assert "TENT" in (tmp_path / "report.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("folder", RESULTS[1:], ids=title)
def test_a_record(folder):
    scores = adapters.read_scores(folder).set_index(["domain", "metric"])["value"]
    holdout = pd.read_parquet(folder / "predictions.parquet").query("split == 'holdout' and step > 0")
    for name, domain in json.loads((folder / "result.json").read_bytes())["domains"].items():
        assert scores[name, "all_acc"] == pytest.approx(domain["all_acc"])
        assert scores[name, "nll"] == pytest.approx(-holdout[holdout.domain == name].log_prob.mean())
        assert (scores[name, "forward_passes"], scores[name, "backward_passes"]) == (1, 1)  # from steps.parquet


@pytest.mark.parametrize(
    ("folder", "model", "options", "steps"),
    [(V1 / "run", tiny_model, {}, 1), (V2 / "unfinished", states.model, {"lr": 0.02}, 6)],
    ids=["v1", "v2"],
)
def test_the_state_in_a_checkpoint(folder, model, options, steps):
    state = load_file(folder / "checkpoint.safetensors")
    del state[".progress"]
    adapter = adapters.create("tent", model(), logit_adjustment=True, **options)
    with pytest.warns(adapters.AdaptersWarning, match="did not record"):
        adapter.load_state_dict(state)
    assert adapter.steps == steps
    assert adapter.state_dict()["weights.values"].equal(state["weights.values"])


def test_an_unfinished_run_ends_as_that_release_ended_it_and_its_files_stay(tmp_path, capsys):
    out = shutil.copytree(V2 / "unfinished", tmp_path / "run")
    settings = json.loads((V2 / "finished" / "result.json").read_bytes())["run"]
    adapters.run(**settings | {"benchmark": V2 / "continual"}, out=out)
    assert "Starting afresh" in capsys.readouterr().err
    ours, theirs = (pd.read_parquet(folder / "predictions.parquet") for folder in (out, V2 / "finished"))
    pd.testing.assert_frame_equal(ours[theirs.columns], theirs, rtol=0, atol=1e-3)
    assert hashes(V2 / "unfinished").items() <= hashes(out).items()
