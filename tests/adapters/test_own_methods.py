"""A user's method is held to the rules that ours keep."""

from pathlib import Path

import pytest

from adapters import AdaptersError
from tests.adapters.test_record import rows

CARELESS = Path(__file__).with_name("careless.py")


@pytest.mark.parametrize("method", ["MovesStatistics", "KeepsAList"])
def test_nothing_leaks_into_the_next_domain(method, run, tmp_path):
    both = run(method=f"{CARELESS}:{method}", out=tmp_path / "both")
    run(method=f"{CARELESS}:{method}", domains=["contrast"], out=tmp_path / "alone")
    assert rows(tmp_path / "both", "holdout").log_prob.tolist() == rows(tmp_path / "alone", "holdout").log_prob.tolist()
    assert both.updated == 100


@pytest.mark.parametrize(
    ("method", "message"),
    [("LearnsWhilePredicting", "would learn from the hold-out"), ("CountsInItsClass", "differently after a reset")],
)
def test_what_cannot_be_put_right_is_refused(method, message, run):
    with pytest.raises(AdaptersError, match=message):
        run(method=f"{CARELESS}:{method}")


def test_the_check_command_names_the_broken_promise(cli):
    done = cli("check", f"{CARELESS}:LearnsWhilePredicting")
    failed = [line for line in done.stdout.splitlines() if line.startswith("FAILED")]
    assert done.returncode == 1
    assert "predict" in failed[0]
    assert len(failed) < len(done.stdout.splitlines())
