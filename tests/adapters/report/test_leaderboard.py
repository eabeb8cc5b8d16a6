import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from scipy.stats import rankdata

from adapters.report import documents, report
from adapters.report.leaderboard import Leaderboard
from adapters.results.metrics import find_metric
from adapters.studies.finished import Finished
from adapters.studies.selection import Selection, Trial
from tests.adapters.report.results import CORRUPTIONS, averages, block, comparisons, result, save, scores, tables


def board(results, metric="all_acc"):
    return Leaderboard(comparisons(results), find_metric(metric)).section().tables[0]


@pytest.mark.parametrize("seed", range(5))
def test_ranks_and_worst_cases_against_scipy(seed):
    """One setting has two domains and the other has one, and the two weigh the same."""
    accuracies = np.random.default_rng(seed).integers(40, 46, (6, 3)).astype(float)  # few values, so that some tie
    results = [result(f"m{n}", {"fog": fog, "snow": snow}) for n, (fog, snow, _) in enumerate(accuracies)]
    results += [result(f"m{n}", other, settings={"cir": 1}) for n, other in enumerate(accuracies[:, 2])]
    weights, ranks = [0.25, 0.25, 0.5], rankdata(-accuracies, axis=0)
    for metric, values, worst in [("all_acc", accuracies, np.min), ("all_error", 100 - accuracies, np.max)]:
        lines = board(results, metric).lines
        expected = {f"m{n}": [ranks[n] @ weights, values[n] @ weights, worst(values[n])] for n in range(6)}
        assert {line[0].text: [cell.value for cell in line[1:4]] for line in lines} == expected
        assert [line[1].value for line in lines] == sorted(ranks @ weights)


def test_a_method_that_fails_online_does_not_look_fine():
    table = board([result("tent", 60, online=2), result("sar", 50)])
    assert block(table) == {"TENT §": ["1.0", "60.0", "2.0"], "SAR": ["2.0", "50.0", "50.0"]}
    assert table.notes[0].startswith("§ Online")


def test_only_shared_settings_and_seeds_are_ranked():
    results = [result("tent", 30), result("tent", 90, seed=1), result("sar", 40), result("eata", 99)]
    table = board(results + [result(method, acc, settings={"cir": 1}) for method, acc in [("tent", 10), ("sar", 20)]])
    assert {name: cells[:2] for name, cells in block(table).items()} == {
        "SAR": ["1.0", "30.0"],
        "TENT": ["2.0", "20.0"],
    }
    assert "Only the seeds that all methods share count here." in table.notes
    assert table.advice[0].endswith(": EATA.")


def test_a_label_means_the_same_in_every_setting():
    fast = {"chosen": {"lr": 0.5}}
    assert list(block(board([result(), result(**fast), result(**fast, settings={"cir": 1})]))) == ["TENT (lr=0.5)"]


def tuned(acc, lr, cir, ran=1, oracle=False):
    trials = [Trial(options={}, score=5), Trial(options={"lr": lr}, score=7), Trial(options={"lr": 9}, score=2)]
    words = {"search": f"{cir}", "metric": "AllAcc", "better": "higher", "digits": 1, "domains": ["spatter"]}
    selection = Selection(**words, seeds=[1000], oracle=oracle, trials=trials, winner=1, ran=ran)
    return Finished(result(acc=acc, chosen={"lr": lr} if ran else {}, settings={"cir": cir}), None, selection)


def test_a_tuned_method_is_one_entrant_and_its_defaults_stand_beside_it():
    first = [tuned(50, 0.1, 0.1), tuned(40, 0.1, 0.1, ran=0)]
    assert block(board([*first, tuned(30, 0.2, 1)]))["TENT"][:3] == ["1.0", "40.0", "30.0"]
    assert list(scores(first)) == list(scores(first, rows=["tent"])) == ["TENT"]
    assert list(scores(first, rows=["tent (defaults)"])) == ["TENT (defaults)"]
    assert block(tables(first)["tuning"]) == {"TENT": ["lr=0.1", "2", "7.0", "2.0", "40.0", "50.0"]}
    assert list(averages(first)) == ["TENT", "TENT (defaults)"]


def test_an_oracle_is_marked_whatever_it_is_called():
    assert list(block(board([tuned(50, 0.1, 0.1, oracle=True)]))) == ["TENT (oracle)"]
    assert list(scores([tuned(50, 0.1, 0.1, oracle=True)], names={"tent (oracle)": "Ours"})) == ["Ours (oracle)"]


def assert_compiles(folder):
    if not shutil.which("pdflatex"):
        pytest.skip("no LaTeX")
    done = subprocess.run(["pdflatex", "-interaction=nonstopmode", "report"], cwd=folder, capture_output=True)
    assert done.returncode == 0, done.stdout
    assert not re.search(rb"Overfull|too large", done.stdout)


def many():
    results = [result(f"method{n}", 9 + n, la=la, online=7.0 + n) for n in range(32) for la in (False, True)]
    return documents.render([Leaderboard(comparisons(results), find_metric("all_acc")).section()], [], [])


def test_the_leaderboard_of_many_methods_fits_a_papers_column(tmp_path):
    for name, content in many().items():
        (tmp_path / name).write_bytes(content)
    tex = (tmp_path / "leaderboard.tex").read_text(encoding="utf-8")
    assert ("{table*}" in tex, r"\label{tab:leaderboard}" in tex, r"\textbf{40.0}" in tex) == (False, True, True)
    assert tex.count(r"\begin{table}") == 2
    assert_compiles(tmp_path)


def test_wide_tables_and_figures_compile(tmp_path):
    results = [
        result("a_b & c", dict.fromkeys(CORRUPTIONS, 5.0 + seed), seed=seed, settings={"cir": 1}) for seed in (0, 1)
    ]
    for each in results:
        each.hidden_acc = None
    report(save(tmp_path, results))
    assert {"table*", "figure*"} <= set(
        re.findall(r"begin\{(.*?)\}", (tmp_path / "report/report.tex").read_text("utf-8"))
    )
    assert_compiles(tmp_path / "report")


@pytest.mark.skipif(not shutil.which("chromium"), reason="no Chromium")
def test_the_page_sorts_and_filters_from_a_file(tmp_path):
    """A second page drives it, since the report lets no script run but its own."""
    (tmp_path / "report.html").write_bytes(many()["report.html"])
    (tmp_path / "driver.html").write_text(
        """<iframe src="report.html" onload="
        const page = this.contentDocument, box = page.getElementById('methods');
        page.querySelectorAll('thead button')[2].click();
        box.value = 'method0, method3 + la, method31+la'; box.dispatchEvent(new Event('input'));
        const shown = [...page.querySelectorAll('tbody tr:not([hidden]) th')].map(cell => cell.textContent);
        document.body.textContent = JSON.stringify(shown);"></iframe>"""
    )
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-sync"
    flags += f" disable-component-update allow-file-access-from-files dump-dom user-data-dir={tmp_path}/profile"
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags += " no-sandbox"
    command = ["chromium", *(f"--{flag}" for flag in flags.split()), (tmp_path / "driver.html").as_uri()]
    page = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    assert json.loads(re.search(r"\[.*\]", page)[0]) == ["method0", "method0 + LA", "method3 + LA", "method31 + LA"]
