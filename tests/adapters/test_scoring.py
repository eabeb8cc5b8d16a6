"""Scoring as a step of its own: from a trajectory, and on a sample of the hold-out.

Every method's trajectory is scored in test_resume.py.
"""

import numpy as np
import pytest

import adapters
from adapters import AdaptersError
from adapters.results.result import Result
from adapters.runs.scoring import trajectory
from adapters.runs.scoring.sampling import Rotation
from tests.adapters.test_record import interrupted, rows
from tests.samples import small_benchmark, write_npz

QUICK = {"lr": 0.1, "la": True}


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """Its 200 scored images make 13 batches."""
    write_npz((folder := tmp_path_factory.mktemp("wide")) / "source.npz", per_class=20)
    return small_benchmark(folder, protocol="authors", domains=["contrast"], length=320)


@pytest.mark.parametrize(
    "scoring", [{"holdout_stats": "stream"}, {"eval_points": 10}, {"eval_points": 5, "holdout_share": 0.3}], ids=str
)
def test_a_resumed_runs_trajectory_serves_other_scoring(scoring, wide, run, tmp_path, monkeypatch, steps_taken):
    direct = run(wide, **QUICK | scoring)
    interrupted(run, monkeypatch, 12, on=wide, **QUICK, out=tmp_path / "r")
    first = run(wide, **QUICK, out=tmp_path / "r")
    assert adapters.score(tmp_path / "r", out=tmp_path / "s", **scoring).domains == direct.domains != first.domains
    assert len(steps_taken) == 20 + 12 + 10


def test_what_would_change_the_trajectory_is_refused(benchmark, run, tmp_path):
    run(out=tmp_path / "r")
    with pytest.raises(AdaptersError, match="other settings"):
        adapters.score(tmp_path / "r", out=tmp_path / "s", lr=0.5)


def test_a_large_state_is_scored_as_it_goes(run, tmp_path, monkeypatch):
    monkeypatch.setattr(trajectory, "LARGEST_STATE", 100)
    assert len(run(method="cotta", out=tmp_path / "r").domains["contrast"].curve.step) == 5
    with pytest.raises(AdaptersError, match=r"no trajectory\.parquet"):
        adapters.score(tmp_path / "r", out=tmp_path / "s", eval_points=2)


def test_the_command_scores_a_folder_of_runs(run, cli, tmp_path, in_process):
    for method in ("tent", "norm"):
        run(method=method, eval_points=1, out=tmp_path / "runs" / method)
    done = cli("score", tmp_path / "runs", "--out", tmp_path / "scored", "--eval-points", "protocol")
    assert done.returncode == 0, done.stderr
    assert Result.read(tmp_path / "scored/tent/result.json").domains == run(eval_points=None).domains
    assert (tmp_path / "scored/norm/result.json").exists()


def test_a_sample_has_the_predictions_of_full_scoring_and_covers_the_holdout(wide, run, tmp_path):
    full = run(wide, **QUICK, eval_points=10, out=tmp_path / "full")
    sampled = run(wide, **QUICK, eval_points=10, holdout_share=0.25, out=tmp_path / "sampled")
    every, some = (rows(tmp_path / name, "holdout").set_index(["step", "position"]) for name in ("full", "sampled"))
    assert some.equals(every.loc[some.index])
    sizes = some.groupby("step").size()
    assert [sizes.iloc[0], sizes.iloc[-1], sizes.iloc[1:5].sum()] == [200] * 3
    assert some.loc[2:8].index.get_level_values("position").nunique() == 200
    assert sampled.domains["contrast"].curve.all[-1] == full.domains["contrast"].curve.all[-1]
    assert (full.all_acc_bound, "Sampled" in full.table(), "Sampled: 1/4" in sampled.table()) == (None, False, True)


def test_a_sampled_run_resumes(wide, run, tmp_path, monkeypatch, steps_taken):
    settings = QUICK | {"on": wide, "eval_points": 10, "holdout_share": 0.25}
    interrupted(run, monkeypatch, 9, **settings, out=tmp_path / "r")
    assert run(**settings, out=tmp_path / "r").domains == run(**settings).domains
    assert len(steps_taken) == 9 + 12 + 20


@pytest.mark.parametrize("flicker", [0.02, 0.3])
def test_the_estimate_is_unbiased_and_its_bound_holds(flicker):
    """Made-up answers: each image has a difficulty, all rise and then fall, and each is a little random."""
    points, labels, errors, bounds = 25, np.arange(1000) % 20, [], []
    rotation = Rotation(np.split(np.arange(1000), 50), labels, [0, 1], points, 0.2)
    skill = np.sin(np.linspace(0, 4, points))[:, None] / 2
    for random in map(np.random.default_rng, range(200)):
        truth = random.normal(0, 1, 1000) + random.normal(0, flicker, (points, 1000)) < skill
        hits = [truth[point, rotation.positions(point)] for point in range(points)]
        estimate = np.mean([rotation.estimate(point, hits) for point in range(1, points)])
        errors.append(100 * (estimate - truth[1:].mean()))
        bounds.append(rotation.bound(hits))
    assert abs(np.mean(errors)) < 3 * np.std(errors) / np.sqrt(200)
    assert np.mean(np.abs(errors) <= bounds) >= 0.92
    if flicker > 0.1:  # where answers only drift, the bound is known to be wide
        assert np.mean(bounds) < 1.3 * 1.96 * np.std(errors)


def test_the_parts_are_more_alike_in_their_classes_than_chance_makes_them():
    labels = np.random.default_rng(0).permutation(np.arange(6400) % 100)
    batches = np.split(np.arange(6400), 100)
    rotation = Rotation(batches, labels, range(10), 47, 0.1)
    dealt = [np.isin(labels[rotation.positions(point)], range(10)).sum() for point in range(1, 11)]
    in_turn = [np.isin(labels[np.concatenate(batches[part::10])], range(10)).sum() for part in range(10)]
    assert np.std(dealt) < np.std(in_turn) / 2
