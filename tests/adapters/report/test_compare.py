"""`adapters compare` against scipy, and other questions asked of real records."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import adapters
from adapters import AdaptersError
from adapters.report.differences import difference, differences
from adapters.results.metrics import METRICS
from adapters.studies.finished import read_finished
from tests.adapters.report.results import block, comparisons, result, save
from tests.adapters.tiny import MODEL
from tests.samples import arrays, small_benchmark


def run_into(folder, benchmark, method, **settings):
    usual = {"model": MODEL, "batch_size": 16, "eval_points": 2, "device": "cpu", "lr": 0.3}
    return adapters.run(benchmark.path, out=folder, method=method, **usual | settings)


def pair(tmp_path, **settings):
    """The rows of `source` and TENT on one seed."""
    benchmark = small_benchmark(tmp_path, domains=["contrast"], length=48, holdout=0.5, **settings)
    for method in ("source", "tent"):
        run_into(tmp_path / "runs" / method, benchmark, method)
    return comparisons(read_finished(tmp_path / "runs"))[0].rows


@pytest.mark.parametrize("seed", range(5))
def test_intervals_are_paired_t_intervals_with_bonferronis_correction(seed):
    accuracies = np.random.default_rng(seed).normal([[50], [51], [58]], 2, (3, 4))
    methods = dict(zip(["norm", "tent", "sar"], accuracies, strict=True))
    results = [result(name, acc, seed=at) for name, row in methods.items() for at, acc in enumerate(row)]
    (section,) = differences(comparisons(results), "norm", [], [METRICS["all_acc"], METRICS["online_acc"]])
    for line, name in zip(section.tables[0].lines, ["tent", "sar"], strict=True):
        test = stats.ttest_rel(methods[name], methods["norm"])
        low, high = test.confidence_interval(1 - 0.05 / 4)
        assert (line[2].value, line[3].value) == pytest.approx((low, min(1, 4 * test.pvalue)))
        assert line[2].text.replace("−", "-") == f"{low:+.2f} to {high:+.2f}"
        assert line[1].bold == (4 * test.pvalue < 0.05)
    assert "4 comparisons" in section.tables[0].notes[0]


def test_with_one_seed_it_is_a_paired_test_over_classes_and_says_so(cli, tmp_path):
    source, tent = pair(tmp_path, cir=1)
    by_class = [
        pd.read_parquet(row.runs[0].folder / "predictions.parquet")
        .query("split == 'holdout' and step > 0")
        .groupby("label")
        .log_prob.mean()
        for row in (source, tent)
    ]
    found = difference(tent, source, METRICS["nll"])
    expected = stats.ttest_rel(*by_class).confidence_interval()
    assert found.uncertainty.interval(found.mean) == pytest.approx(tuple(expected), rel=1e-4)

    done = cli("compare", tmp_path / "runs", "--against", "source", "--metric", "nll")
    assert done.returncode == 0, done.stderr
    assert "10 classes" in done.stdout
    assert "classes are resampled" in done.stdout


def test_what_classes_cannot_vary_gets_no_interval(tmp_path):
    source, tent = pair(tmp_path, cir=0.1)
    assert difference(tent, source, METRICS["nll"]).basis == "9 classes"
    for name in ("online_acc", "seconds"):
        assert difference(tent, source, METRICS[name])[1:] == (None, "no spread")


def test_old_results_and_unpaired_ones_get_no_interval():
    results = [result("norm", 40), result("tent", 45), result("sar", 50, seed=1)]
    (section,) = differences(comparisons(results), "norm", [], [METRICS["all_acc"]])
    assert block(section.tables[0]) == {"TENT": ["+5.00", "–", "–", "no record"], "SAR": ["–", "–", "–", "no pair"]}


@pytest.mark.parametrize(("against", "message"), [("tent", "whole label"), ("nrom", "norm"), ("norm", "No run shares")])
def test_a_baseline_must_be_one_row_with_a_partner(against, message):
    results = [result("norm", seed=1), *(result(chosen={"lr": lr}) for lr in (0.1, 0.2))]
    with pytest.raises(adapters.errors.StreamsError, match=message):
        differences(comparisons(results), against, [], [METRICS["all_acc"]])


def test_a_folder_as_a_tidy_table(tmp_path):
    _, tent = pair(tmp_path, cir=0.3)
    save(tmp_path / "runs", [result(acc=12)])
    table = adapters.read_scores(tmp_path / "runs").set_index(["domain", "method", "metric"]).value
    assert table.index.is_unique
    assert table["contrast", "tent", "all_acc"] == pytest.approx(tent.first.all_acc)
    assert (table["fog", "tent", "final_acc"], np.isnan(table["fog", "tent", "ece"])) == (12, True)
    classes = adapters.read_scores(tmp_path / "runs", ["class_acc"]).query("domain == 'contrast' and method == 'tent'")
    assert (classes["at"].tolist(), classes.value.mean()) == (list(range(10)), pytest.approx(tent.first.all_acc))
    with pytest.raises(AdaptersError, match="series"):
        adapters.report.report(tmp_path / "runs", metrics=["class_acc"])


@pytest.mark.parametrize(("rolled", "settings"), [(0, 1), (1, 2)])
def test_two_sets_of_images_of_one_shape_that_share_no_seed_are_not_averaged(rolled, settings, tmp_path):
    for seed in (0, 1):
        (tmp_path / str(seed)).mkdir()
        images, labels = (np.roll(each, seed * rolled, 0) for each in arrays())
        np.savez(tmp_path / str(seed) / "source.npz", images=images, labels=labels)
        benchmark = small_benchmark(tmp_path / str(seed), seed=seed, domains=["contrast"], length=32, holdout=0.5)
        run_into(tmp_path / "runs" / str(seed), benchmark, "source")
    assert len(comparisons(read_finished(tmp_path / "runs"))) == settings


@pytest.mark.parametrize(("changed", "settings"), [(0, 1), (1, 2)])
def test_nor_are_two_that_differ_only_in_their_pixels(changed, settings, tmp_path):
    images, labels = arrays()
    for seed in (0, 1):
        (tmp_path / str(seed)).mkdir()
        np.savez(tmp_path / str(seed) / "source.npz", images=images + seed * changed, labels=labels)
        benchmark = small_benchmark(tmp_path / str(seed), seed=seed, domains=["clean"], length=32)
        run_into(tmp_path / "runs" / str(seed), benchmark, "source", record=False)
    assert len(comparisons(read_finished(tmp_path / "runs"))) == settings
