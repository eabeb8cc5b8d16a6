"""An interrupted run ends with exactly the uninterrupted result."""

import signal

import pyarrow.parquet as pq
import pytest

import adapters
from adapters.results.result import Result
from adapters.results.unfinished import UNFINISHED
from adapters.runs.checkpoint import CHECKPOINT
from tests.adapters.mortal import METHOD
from tests.adapters.test_methods import DEVICES, run_settings
from tests.adapters.tiny import MODEL
from tests.samples import command, small_benchmark


@pytest.fixture(scope="module")
def continual(tmp_path_factory):
    return small_benchmark(tmp_path_factory.mktemp("continual"), scenario="continual", length=96)


@pytest.fixture
def steps_left(monkeypatch):
    """Every step takes one from this list, and is interrupted if there is none."""
    left, step = [], adapters.Session.__call__

    def counted(self, images):
        if not left:
            raise KeyboardInterrupt
        left.pop()
        return step(self, images)

    monkeypatch.setattr(adapters.Session, "__call__", counted)
    return left


@pytest.mark.parametrize("method", adapters.METHODS)
@pytest.mark.parametrize("device", DEVICES)
def test_interrupted_again_and_again_or_scored_later(method, device, continual, run, tmp_path, steps_left):
    """One run is scored as it goes, and interrupted. The other is left alone, and scored later without a step."""
    settings = run_settings(method) | {"warmup": 3, "drift": True}
    settings |= {"clean_images": continual.path.parent / "source.npz"} if method != "eata" else {}
    settings |= {"on": continual, "device": device, "eval_points": 3}
    steps_left += range(12)
    run(**settings | {"eval_points": 1}, out=tmp_path / "adapted")
    whole = adapters.score(tmp_path / "adapted", out=tmp_path / "whole", eval_points=3, device=device)
    for allowed in (3, 4, 3):  # within a domain, at its end, and within the next
        steps_left += range(allowed)
        with pytest.raises(KeyboardInterrupt):
            run(**settings, out=tmp_path / "r")
    steps_left += range(4)
    resumed = run(**settings, out=tmp_path / "r")
    assert not steps_left
    if device == "cpu":
        assert resumed.domains == whole.domains
        ours, theirs = (pq.read_table(tmp_path / name / "predictions.parquet") for name in ("r", "whole"))
        assert ours.equals(theirs)
    else:  # a GPU's sums come in no fixed order
        for name, layer in whole.domains["contrast"].drift.items():
            assert resumed.domains["contrast"].drift[name].beta == pytest.approx(layer.beta, rel=0.05)


def test_a_checkpoint_of_other_settings_or_a_damaged_one_is_not_used(continual, run, tmp_path, steps_left):
    steps_left += range(5)
    with pytest.raises(KeyboardInterrupt):
        run(continual, out=tmp_path / "other")
    (tmp_path / "damaged" / UNFINISHED).mkdir(parents=True)
    (tmp_path / "damaged" / UNFINISHED / CHECKPOINT).write_bytes(
        (tmp_path / "other" / UNFINISHED / CHECKPOINT).read_bytes()[:-9]
    )
    for out, options in [("other", {"lr": 0.1}), ("damaged", {})]:
        steps_left += range(12)
        run(continual, out=tmp_path / out, **options)
        assert not steps_left


def test_killed_for_real(benchmark, run, tmp_path):
    arguments = ["run", benchmark.path, "--model", MODEL, "--method", METHOD, "--set", f"folder={tmp_path}", "--la"]
    arguments += ["--batch-size", 16, "--eval-points", 4, "--device", "cpu", "--drift", "--out", tmp_path / "r"]
    arguments += ["--warmup", 0]
    (tmp_path / "die").touch()
    assert command("adapters", *arguments).returncode == -signal.SIGKILL
    assert not (tmp_path / "r" / "result.json").exists()
    assert command("adapters", *arguments).returncode == 0
    assert 26 < len((tmp_path / "steps").read_text()) <= 26 + 3  # only the steps since the checkpoint came twice
    assert Result.read(tmp_path / "r" / "result.json").domains == run(la=True, drift=True).domains
