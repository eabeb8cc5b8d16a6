import json
from statistics import fmean

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streams
from adapters.results.result import Result
from adapters.studies import sweep as sweeps
from adapters.studies.finished import read_finished
from adapters.studies.recipe import Tune
from adapters.studies.space import trials
from adapters.studies.workers import Site
from tests.adapters.studies.sweeps import jobs_of

TENT = 'method = "tent"\n'


@pytest.fixture
def sweep(recipe, tmp_path, in_process):
    """Gives the outcomes."""
    return lambda *words: sweeps.sweep(jobs_of(recipe(*words)), Site(tmp_path / "out"))


@pytest.mark.parametrize(("metric", "best"), [("nll", min), ("all_acc", max)])
def test_only_the_winner_and_the_defaults_meet_the_test_domains(metric, best, sweep, tmp_path):
    tune = f'[tune]\nmetric = "{metric}"\ndomains = ["saturate"]\nseeds = [7, 8]\naxes.lr = [0.02, 0.3]'
    words = f'method = ["norm", "tent"]\n{tune}', "seeds = [0, 1]"
    assert {outcome.status for outcome in sweep(*words)} == {"done"}

    scores = {}
    for path in tmp_path.glob("out/validation/*/*/result.json"):
        result = Result.read(path)
        assert (list(result.domains), result.benchmark.settings.seed in (7, 8)) == (["saturate"], True)
        rows = pd.read_parquet(path.with_name("predictions.parquet"))
        nll = -rows.query("split == 'holdout' and step > 0").log_prob.mean()
        scores.setdefault(result.run.options.get("lr"), []).append(nll if metric == "nll" else result.all_acc)
    assert {lr: len(values) for lr, values in scores.items()} == {None: 2, 0.02: 2, 0.3: 2}
    assert len({fmean(values) for values in scores.values()}) > 1
    winner = best([None, 0.02, 0.3], key=lambda lr: fmean(scores[lr]))

    tested = read_finished(tmp_path / "out")
    assert {tuple(run.result.domains) for run in tested} == {("gaussian_noise", "contrast")}
    found = {(r.result.method, r.result.run.options.get("lr"), r.selection and r.selection.role) for r in tested}
    assert found == {("norm", None, None), ("tent", winner, "tuned")} | (
        {("tent", None, "defaults")} if winner else set()
    )
    assert len(tested) == 2 * len(found)
    selection = next(run.selection for run in tested if run.selection)
    assert [trial.score for trial in selection.trials] == pytest.approx([fmean(scores[lr]) for lr in (None, 0.02, 0.3)])
    assert {outcome.status for outcome in sweep(*words)} == {"skipped"}


def test_a_diverged_trial_loses_and_choosing_on_test_data_is_marked(sweep, tmp_path):
    outcomes = sweep(TENT + 'optimizer = "sgd"\n[tune]\noracle = true\naxes.lr = [1e38]')
    assert sorted(outcome.status for outcome in outcomes) == ["diverged", "done", "done"]
    (run,) = read_finished(tmp_path / "out/runs")
    assert run.selection.role == "oracle"
    assert [trial.score for trial in run.selection.trials] == [pytest.approx(run.result.all_acc), None]


def test_a_new_winner_sets_the_old_one_aside(sweep, tmp_path):
    """Each trial beats the defaults, as it never updates."""
    (tmp_path / "idle.py").write_text(
        "import adapters\n@adapters.metric('Idle', better='lower')\ndef idle(record): return record.scores.updated"
    )
    tune = 'method = "sar"\n[tune]\noracle = true\nmetric = "idle.py:idle"\naxes.e0 = '
    for e0 in (1e-9, 1e-8):
        sweep(f"{tune}[{e0}]")
    runs = read_finished(tmp_path / "out")
    assert {run.selection.role: run.result.run.options for run in runs} == {"defaults": {}, "oracle": {"e0": 1e-8}}
    assert (len(runs), len(list(tmp_path.glob("out/runs/*/*/superseded-*")))) == (2, 4)


def test_any_other_failure_chooses_nothing(sweep, tmp_path):
    outcomes = sweep(TENT + 'weights = "absent.pt"\n[tune]\noracle = true\naxes.lr = [0.1]')
    assert "no winner was chosen" in outcomes[-1].message
    assert not (tmp_path / "out/runs").exists()


def test_each_method_gets_the_budget_on_the_axes_it_has(recipe):
    tune = '[tune]\nsearch = "random"\nbudget = 5\naxes = { lr = { low = 1e-4, high = 1, log = true }, tau = [1, 2] }'
    norm, *searches = jobs_of(
        recipe(f'method = ["norm", "tent"]\nla = [false, true]\n[[methods]]\nmethod = "sar"\ntune.rho = [0.1]\n{tune}')
    )
    assert norm.spec.method == "norm"
    tried = [[each.options for each in search.candidates[1:]] for search in searches]
    assert [(len(each), set(each[0])) for each in tried] == [(5, {"lr"}), (5, {"lr", "tau"}), (5, {"lr", "rho"})]
    assert len({tuple(options["lr"] for options in each) for each in tried}) == 1
    assert searches[0].trials[0].stage.build["domains"] == ["speckle_noise", "gaussian_blur", "spatter", "saturate"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("la = [false, true]\n[tune]\naxes = { lr = [1, 2], tau = [1, 2] }", r"2 for tent, 4 for tent\+la"),
        ("[tune]\nbudget = 3\naxes.lr = [1, 2]", "same budget of 3"),
        ('[tune]\nsearch = "random"\naxes.lr = [1]', "needs a budget"),
        ("[tune]\naxes.lr = { low = 0.1, high = 1 }", "random"),
        ('[tune]\nsearch = "random"\nbudget = 2\naxes.lr = { low = 0, high = 1, log = true }', "above 0"),
        ('[tune]\ndomains = ["contrast"]\naxes.lr = [1]', "contrast is both.*oracle = true"),
        ('[tune]\ndomains = ["sketch"]\naxes.lr = [1]', "sketch"),
        ("lr = 1\n[tune]\naxes.lr = [1]", "both set and tuned"),
        ("[tune]\naxes = { lr = [1], tau = [1] }", "tau.*Add la = true"),
        ("[tune]\naxes = { lr = [1], lrr = [1] }", "lrr"),
        ("[tune]\naxes.lr = [-1]", "lr"),
        ("[tune]\naxes.lr = 1", "must be a list"),
        ('[tune]\nmetric = "updated"\naxes.lr = [1]', "neither"),
        ('[tune]\nmetirc = "ece"', "tune.metric"),
        ('[tune]\noracle = "false"', "oracle"),
        ("[tune]", "nothing to tune"),
        ("tune.lr = [1]", r"needs a \[tune\]"),
        ('tune.lr = [1]\n[[methods]]\nmethod = "tent"\ntune.lr = [2]\n[tune]', "listed twice"),
    ],
)
def test_unfair_or_mistaken_tuning_is_refused(words, message, recipe):
    with pytest.raises(streams.StreamsError, match=message):
        jobs_of(recipe(TENT + words))


@settings(derandomize=True, max_examples=40, deadline=None)
@given(seed=st.integers(0, 99), budget=st.integers(1, 12), log=st.booleans())
def test_a_random_search_is_distinct_in_range_and_extends_a_smaller_one(seed, budget, log):
    axes = {"lr": {"low": 1.234e-4, "high": 0.5678, "log": log}, "k": {"low": 2, "high": 4}, "way": ["a", "b"]}
    found, more = (trials(axes, Tune(search="random", budget=n, search_seed=seed)) for n in (budget, budget + 1))
    assert found == more[:-1]
    assert found != trials(axes, Tune(search="random", budget=budget, search_seed=seed + 1))
    assert len({json.dumps(each) for each in found}) == budget
    assert all(1.234e-4 <= each["lr"] <= 0.5678 and each["k"] in (2, 3, 4) for each in found)


def test_a_users_own_domains_stay_on_their_side(tmp_path):
    (tmp_path / "own.toml").write_text(
        """[[benchmarks]]
        dataset = "folder"
        source = { day = "day.npz", "Late Night" = "night.npz" }
        domains = ["day"]
        [[methods]]
        method = "tent"
        model = "resnet50"
        [tune]
        domains = ["late_night"]
        axes.lr = [0.1]"""
    )
    (search,) = jobs_of(tmp_path / "own.toml")
    assert search.trials[0].stage.build["source"] == {"Late Night": str(tmp_path / "night.npz")}
    assert search.candidates[0].test[0].stage.build["source"] == {"day": str(tmp_path / "day.npz")}
