"""Each metric against plain arithmetic on a real run's record."""

import shutil
from statistics import fmean

import numpy as np
import pyarrow.parquet as pq
import pytest

import adapters
from adapters import AdaptersError
from adapters.results.metrics import METRICS, find_metric
from adapters.results.reading import Record
from adapters.results.result import Scores
from adapters.studies.finished import Finished
from tests.adapters.report.results import result
from tests.adapters.tiny import MODEL

OWN = """
import adapters

@adapters.metric("Sure", better=None, unit="%")
def sure(record):
    return 100 * (record.stream.confidence > 0.5).mean()

@adapters.metric("Broken", better="lower")
def broken(record):
    return record.stream.absent
"""


@pytest.fixture(scope="module")
def finished(benchmark, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    with pytest.MonkeyPatch.context() as patch:  # memory is measured only in a process of our own
        patch.setattr("adapters.runs.cost.process_is_ours", lambda: True)
        adapters.run(benchmark.path, model=MODEL, method="tent", lr=0.1, batch_size=16, eval_points=4, out=out)
    return Finished.read(out)


def rows(finished, split, name="predictions"):
    table = pq.read_table(finished.folder / f"{name}.parquet").to_pylist()
    return [row for row in table if row["domain"] == "contrast" and row["step"] and row.get("split") == split]


def accuracy(rows):
    return 100 * fmean(row["prediction"] == row["label"] for row in rows)


def value(finished, name):
    return find_metric(name)(finished.record("contrast"))


@pytest.mark.parametrize("name", Scores.model_fields)
def test_the_results_own_scores_follow_from_the_record(name, finished):
    expected = getattr(finished.result.domains["contrast"], name)
    for record in (finished.record("contrast"), finished.record("contrast").without([])):
        assert METRICS[name](record) == (None if expected is None else pytest.approx(expected))


def test_accuracies(finished):
    stream, holdout = rows(finished, "stream"), rows(finished, "holdout")
    by_class = {label: accuracy(row for row in holdout if row["label"] == label) for label in range(10)}
    assert value(finished, "class_acc").to_dict() == pytest.approx(by_class)
    assert value(finished, "worst_class_acc") == pytest.approx(min(by_class.values()))
    assert value(finished, "final_error") == pytest.approx(100 - accuracy(r for r in holdout if r["step"] == 13))
    spans = {4: stream[:64], 7: stream[64:112], 10: stream[112:160], 13: stream[160:]}
    assert value(finished, "online_curve").to_dict() == pytest.approx({s: accuracy(r) for s, r in spans.items()})
    fewer = METRICS["all_acc"](finished.record("contrast").without([0, 3]))
    assert fewer == pytest.approx(accuracy(row for row in holdout if row["label"] not in (0, 3)))


def test_calibration(finished):
    holdout, errors = rows(finished, "holdout"), []
    for step in (4, 7, 10, 13):
        point = [row for row in holdout if row["step"] == step]
        bins = [[row for row in point if at / 15 < row["confidence"] <= (at + 1) / 15] for at in range(15)]
        gaps = (len(b) * abs(accuracy(b) - 100 * fmean(row["confidence"] for row in b)) for b in bins if b)
        errors.append(sum(gaps) / len(point))
    assert value(finished, "ece") == pytest.approx(fmean(errors))
    assert value(finished, "nll") == pytest.approx(-fmean(row["log_prob"] for row in holdout))


def test_cost(finished):
    steps = rows(finished, None, "steps")
    warm = [row["seconds"] for row in steps if row["step"] not in (1, 5, 8, 11)]
    assert value(finished, "seconds") == pytest.approx(fmean(warm))
    assert [row["step"] for row in steps if row["peak_bytes"] is not None] == [2, 3, 4, 11, 12, 13]
    peaks = [max(row["peak_bytes"] for row in steps[a:b]) for a, b in [(1, 4), (10, 13)]]
    assert value(finished, "peak_memory") == pytest.approx(np.median(peaks) / 1e6)


@pytest.mark.parametrize(
    ("curve", "forgetting", "survived"),
    [([40, 50, 30, 26, 45], 5, 100), ([40, 50, 24, 60, 10], 50, 10), ([40, 19, 19, 19, 19], 21, 0)],
)
def test_forgetting_and_collapse_need_no_record(curve, forgetting, survived):
    made = result()
    stored = made.domains["fog"].curve
    stored.step, stored.all, stored.visible, stored.hidden = [0, 1, 4, 7, 10], curve, curve, curve
    record = Record(made, "fog", None)
    assert (METRICS["forgetting"](record), METRICS["time_to_collapse"](record)) == (forgetting, survived)
    assert METRICS["ece"](record) is None


def test_a_users_metric(finished, tmp_path, monkeypatch):
    monkeypatch.setattr("adapters.results.metrics.METRICS", dict(METRICS))
    (tmp_path / "mine.py").write_text(OWN)
    expected = 100 * fmean(row["confidence"] > 0.5 for row in rows(finished, "stream"))
    assert value(finished, f"{tmp_path}/mine.py:sure") == value(finished, "sure") == pytest.approx(expected)
    with pytest.raises(AdaptersError, match=r"broken failed.*absent"):
        value(finished, "broken")
    with pytest.raises(AdaptersError, match="built-in"):
        adapters.metric("Mine", better="lower")(METRICS["ece"].function)


def test_a_damaged_record_or_another_runs_is_refused(finished, run, tmp_path):
    run(out=tmp_path / "r")
    shutil.copy(finished.folder / "predictions.parquet", tmp_path / "r")
    with pytest.raises(AdaptersError, match="another run"):
        value(Finished.read(tmp_path / "r"), "ece")
    (tmp_path / "r/predictions.parquet").write_bytes(b"PAR1")
    with pytest.raises(AdaptersError, match="damaged"):
        value(Finished.read(tmp_path / "r"), "ece")
