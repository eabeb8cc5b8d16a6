"""Every table says what happened: failed seeds, sampled scoring, and who leads."""

import pandas as pd
import pytest

import adapters
from adapters import AdaptersError
from adapters.report import compare_with, report
from adapters.report.drawing import Panel
from adapters.report.failures import Survey
from adapters.report.labels import Label
from adapters.report.parts import Parts
from adapters.results.unfinished import Status
from tests.adapters.report.results import averages, result, save, scores, sections, tables

pytestmark = pytest.mark.usefixtures("blank_figures")

DIVERGED = "A loss or logit was not finite by step 3."


def lose(folder, lost, error=DIVERGED):
    Status(run=lost.run, settings=lost.benchmark.settings, error=error).write(folder / "lost")


def survivors(tmp_path):
    return save(tmp_path / "runs", [result(method, seed=seed) for method in ("norm", "sar", "tent") for seed in (0, 1)])


def sampled(**changes):
    made = result(run={"holdout_share": 0.1}, **changes)
    for domain in made.domains.values():
        domain.holdout_parts, domain.all_acc_bound = 10, 0.07
    return made


def test_a_method_with_a_failed_seed_gets_no_mean(tmp_path):
    lose(runs := survivors(tmp_path), result(seed=2))
    report(runs, tmp_path / "report")
    compare_with(runs, "norm", tmp_path / "compared")
    for path in tmp_path.glob("*/*.tex"):
        text = path.read_text(encoding="utf-8")
        assert "1 of 3 runs diverged (seed 2), so it is left out" in text
        assert ("SAR &" in text, "TENT &" in text, str(tmp_path) in text) == (True, False, False)
    with pytest.raises(AdaptersError, match="1 of 3 runs diverged"):
        compare_with(runs, "tent")
    with pytest.warns(adapters.AdaptersWarning, match="diverged"):
        lines = adapters.read_scores(runs, "all_acc")
    assert set(lines[lines.seeds_failed].method) == {"tent"}


@pytest.mark.parametrize(
    ("lost", "error", "said"),
    [
        (result(seed=2), None, "1 of 3 runs did not finish"),
        (result(seed=2, chosen={"lr": 9.0}), DIVERGED, "TENT (lr=9) on imagenet"),
        (result(seed=2, settings={"cir": 0.5}), DIVERGED, "cir0.5"),
        (result(seed=2, la=True, chosen={"parts": ["a.py:Mine"]}), DIVERGED, "TENT + LA + Mine on imagenet"),
    ],
)
def test_other_losses_leave_the_row(lost, error, said, tmp_path):
    lose(runs := survivors(tmp_path), lost, error)
    compare_with(runs, "tent")
    report(runs, tmp_path / "report")
    assert said in (tmp_path / "report/report.md").read_text(encoding="utf-8")


def test_a_run_that_has_since_finished_elsewhere_is_no_loss(tmp_path):
    lose(runs := survivors(tmp_path), result(seed=1))
    survey = Survey.of(runs)
    assert (len(survey.runs), survey.losses) == (6, [])


def test_a_report_of_nothing_but_survivors_is_refused(tmp_path):
    lose(save(tmp_path, [result(seed=0)]), result(seed=1), "Its process died, perhaps out of memory.")
    with pytest.raises(AdaptersError, match=r"1 of 2 runs failed \(seed 1\).*out of memory"):
        report(tmp_path)


def test_sampled_rows_say_so_in_every_table_whatever_they_are_called():
    results = [sampled(), sampled(la=True)]
    (section,) = sections(results, names={"tent+la": "Ours"})
    assert len(section.tables) >= 4
    assert all("sampled" in line[0].text for table in section.tables for line in table.lines)
    assert (tables(results)["all_acc"].header[-1], scores(results)["TENT (sampled=0.1)"][-1]) == ("Bound", "0.07")
    assert averages(results)["TENT (sampled=0.1)"]["all_acc_bound"] == "0.07"


def test_sampled_and_exact_results_are_not_averaged():
    assert list(scores([result(), sampled(seed=1)])) == ["TENT", "TENT (sampled=0.1)"]


def test_a_users_method_that_trains_by_its_own_means_is_marked_if_it_hardly_does():
    own = {"method": "lame", "fields": {"method_digest": "d"}}  # as for that name, its options hold no optimiser
    assert [next(iter(scores([result(**own, updated=share)]))) for share in (0, 5, 50)] == ["lame", "lame ‡", "lame"]


@pytest.mark.parametrize(("sign", "off_axis"), [(1, ["low"]), (-1, ["high"]), (0, [])])
def test_only_lines_far_behind_leave_the_axis(sign, off_axis):
    heights = {"low": 1, "tent": 40, "high": 90}
    lines = {Label(name, Parts(), trains=name == "tent"): pd.DataFrame([y, y]) for name, y in heights.items()}
    assert [label.method for label in Panel("", lines, sign).off_axis] == off_axis


def labels_of(folder, *results):
    return sorted(set(adapters.read_scores(save(folder, results), "all_acc").label))


def test_seeds_are_averaged_across_releases_but_not_across_revisions_or_edits(tmp_path):
    def two(name, first, second):
        seeds = [result(seed=seed, fields={"code": "1"} | fields) for seed, fields in enumerate([first, second])]
        return labels_of(tmp_path / name, *seeds)

    assert two("release", {}, {"environment": {"tta-streams": "9"}}) == ["TENT"]
    assert two("revision", {}, {"code": "1.2"}) == ["TENT (code=1)", "TENT (code=1.2)"]
    assert len(two("edit", {"parts_code": {"mine": "a"}}, {"parts_code": {"mine": "b"}})) == 2


def test_a_methods_own_alpha_is_not_taken_for_an_idle_one(tmp_path):
    runs = [result(seed=seed) for seed in (0, 1)]
    for run in runs:
        run.options = {"batch_size": 64, "precision": "fp32", "logit_adjustment": False, "alpha": run.run.seed}
    assert len(labels_of(tmp_path, *runs)) == 2
