"""Seeds that share a stream."""

import pyarrow.parquet as pq
import pytest
import torch

import adapters
from adapters.results.result import Result
from adapters.studies import sweep as sweeps
from adapters.studies.forecast import forecast
from adapters.studies.jobs import with_twins
from adapters.studies.workers import Site
from tests.adapters.studies.sweeps import jobs_of
from tests.adapters.tiny import MODEL, tiny_model

STEPS = 13  # of one run
OWN = """
import adapters

class Own(adapters.METHODS["tent"]):
    pass
"""


@pytest.fixture
def sweep(benchmark, tmp_path, in_process):
    (tmp_path / "own.py").write_text(OWN)

    def run(words, carry_out=sweeps.sweep):
        (tmp_path / "r.toml").write_text(f"""
            seeds = [0, 1]
            run = {{ model = '{MODEL}', batch_size = 16, eval_points = 2, device = "cpu", domains = ["contrast"] }}
            benchmarks = [{{ path = '{benchmark.path}' }}]
            methods = [{{ {words} }}]
        """)
        jobs = jobs_of(tmp_path / "r.toml")
        return jobs, carry_out(jobs, Site(tmp_path))

    return run


def test_a_copy_is_what_the_run_would_have_given(sweep, run, tmp_path, steps_taken):
    (_, second), _ = sweep('method = "tent"')
    assert len(steps_taken) == STEPS
    copy = tmp_path / second.name
    real = run(seed=1, eval_points=2, domains=["contrast"], out=tmp_path / "real")
    placed = {"seconds": True, "run": {"memory"}}
    assert Result.read(copy / "result.json").model_dump(exclude=placed) == real.model_dump(exclude=placed)
    for name in ("predictions.parquet", "trajectory.parquet"):
        assert pq.read_table(copy / name).equals(pq.read_table(tmp_path / "real" / name), check_metadata=True)
    assert adapters.score(copy, out=tmp_path / "scored").domains == real.domains
    assert [outcome.status for outcome in sweep('method = "tent"')[1]] == ["skipped", "skipped"]


@pytest.mark.parametrize(
    "words", ['method = "deyo", e0 = 3', 'method = "own.py:Own"', 'method = "tent", save_model = true']
)
def test_a_run_that_may_differ_or_writes_more_is_done(words, sweep, steps_taken):
    sweep(words)
    assert len(steps_taken) == 2 * STEPS


@pytest.mark.parametrize(
    ("words", "copies"),
    [
        ('method = "tent"', 1),
        ('method = "deyo", e0 = 3', 0),
        ('method = "own.py:Own"', 0),
        ('method = "tent", save_model = true', 0),
    ],
)
def test_a_dry_run_knows_which_runs_will_be_copies(words, copies, sweep, capsys, monkeypatch):
    monkeypatch.setattr("adapters.studies.pace.PATIENCE", 0)
    sweep(words, forecast)
    assert capsys.readouterr().out.count("(a copy)") == copies


def test_a_twin_of_other_weights_is_not_copied(sweep, tmp_path, steps_taken):
    torch.save(tiny_model(seed=1).state_dict(), tmp_path / "w.pt")
    (first, second), _ = sweep('method = "tent", weights = "w.pt"')
    torch.save(tiny_model(seed=2).state_dict(), tmp_path / "w.pt")
    (outcome,) = sweeps.run_locally(with_twins([first, second])[1:], Site(tmp_path))
    assert (outcome.status, len(steps_taken)) == ("done", 2 * STEPS)
