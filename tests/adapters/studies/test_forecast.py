"""The dry run, and the time left. Only their arithmetic is tested; docs/how-to/sweep.md gives the measured error."""

import re
from types import SimpleNamespace

import pytest

import streams
from adapters.results.unfinished import Status
from adapters.studies import forecast, remaining
from adapters.studies import sweep as sweeps
from adapters.studies.pace import Pace, measure
from adapters.studies.workers import Site
from tests.adapters.studies.sweeps import jobs_of
from tests.shared import ROOT

PACE = Pace(64, 0, 2e-3, 1e-3, 0, 0, 0, False, False, 0, 0, 0, 10**9, 0)


def size(text, name):
    number, unit = re.search(rf"{name} ([\d.,]+) (\w+)", text).groups()
    return float(number.replace(",", "")) * {"bytes": 1, "kB": 1e3, "MB": 1e6, "GB": 1e9}[unit]


def test_a_dry_run_writes_nothing_and_knows_the_benchmarks_size(recipe, tmp_path, capsys, in_process):
    jobs, site = jobs_of(recipe('method = ["norm", "tent"]')), Site(tmp_path / "out")
    forecast.forecast(jobs, site)
    said = capsys.readouterr().out
    assert re.search(r"/norm-.*\n.*/tent-.*\n\n2 run\(s\) to do.*\nTime: .* hours.*\nMemory: .*\nDisk: ", said)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["recipe.toml", "source.npz"]
    sweeps.sweep(jobs, site)
    built = sum(path.stat().st_size for path in (tmp_path / "benchmarks").rglob("*.tar"))
    assert size(said, "benchmarks") == pytest.approx(built, rel=0.1)
    forecast.forecast(jobs, site)
    assert "0 run(s) to do" in capsys.readouterr().out


def test_table_1_is_reckoned_without_its_data(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("STREAMS_DATA", str(tmp_path / "data"))
    monkeypatch.setattr(forecast, "measure", lambda *_: PACE)
    job = jobs_of(ROOT / "recipes" / "table1.toml")[2]
    forecast.forecast([job], Site(tmp_path / "out", cache_bytes=40 * 10**9))
    said = capsys.readouterr().out
    stream, scored = 15 * 150_000, 15 * 47 * 50_000
    assert f"({(2e-3 * stream + 1e-3 * scored) / 3600:.1f} h)" in said
    assert size(said, "downloads") == pytest.approx(50.2e9)
    assert size(said, "results") == pytest.approx(forecast.ROW_BYTES * (stream + scored), rel=1e-3)
    assert size(said, "at the peak about") == pytest.approx((50.2 + 18.1 + 0.5 + 40) * 1e9, rel=0.01)
    assert not list(tmp_path.iterdir())


def test_sampling_leaves_a_quarter_of_table_1s_arithmetic(tmp_path, monkeypatch):
    monkeypatch.setenv("STREAMS_DATA", str(tmp_path / "data"))
    full, sampled = (jobs_of(ROOT / "recipes/table1.toml", run={"holdout_share": share})[2] for share in (1, 0.1))
    outline = streams.outline(scratch=tmp_path / "scratch", **full.stage.build | {"domains": ["fog"]})
    (domain,) = outline.domains
    assert (domain.length, domain.distinct, domain.holdout) == (150_000, 5_000, 50_000)
    assert forecast.Need(sampled, outline, PACE).seconds / forecast.Need(full, outline, PACE).seconds < 0.25


@pytest.mark.parametrize(("method", "scores_once", "recalls"), [("source", 1, 1), ("norm", 1, 0), ("eata", 0, 0)])
def test_a_pace_knows_the_passes_that_a_run_spares(method, scores_once, recalls, recipe, benchmark):
    (job,) = jobs_of(recipe(f"method = '{method}'"))
    pace = measure(job.spec, benchmark)
    assert (pace.scores_once, pace.recalls, pace.calibrate > 0) == (scores_once, recalls, method == "eata")


def test_the_time_left_follows_each_kinds_own_speed(recipe, tmp_path, monkeypatch):
    jobs = jobs_of(recipe('method = ["norm", "tent"]\nla = [false, true]'))
    sweeps.build_benchmarks(jobs, download=False, workers=1)
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(remaining, "time", clock)
    (norm, tent, _), countdown = jobs, remaining.Countdown(jobs, tmp_path)
    assert not str(countdown)
    countdown.end(norm.name, 10)
    clock.monotonic = lambda: 10
    assert str(countdown).startswith("About 20 s left, if the 2 run(s) of kinds not yet begun")
    Status(run=tent.spec, done=0.25, seconds=150).write(tmp_path / tent.name)
    clock.monotonic = lambda: 160
    assert str(countdown) == f"About {(450 + 600) / 60:.0f} min left."
