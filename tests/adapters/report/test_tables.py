import io
import sys

import pytest

import adapters
import streams
from adapters.report import print_tables
from adapters.report.labels import METHODS
from adapters.report.leaderboard import Leaderboard
from adapters.results.metrics import find_metric
from tests.adapters.report.results import (
    CORRUPTIONS,
    USUAL,
    averages,
    block,
    comparisons,
    result,
    scores,
    sections,
    tables,
)


def test_layout_with_mean_spread_and_seeds():
    accuracies = [{"snow": 10, "fog": 40}, {"snow": 12, "fog": 44}, {"snow": 14, "fog": 48}]
    (section,) = sections([result(acc=acc, seed=n, pear=n, updated=80 + n) for n, acc in enumerate(accuracies)])
    table = section.tables[0]
    assert table.header == ["Method", "snow", "fog", "Average", "Online"]
    assert table.caption.endswith("over 3 seeds")
    assert block(table) == {"TENT": ["12.0 ± 2.0", "44.0 ± 4.0", "28.0 ± 3.0", "28.0"]}
    assert block(section.tables[1]) == {"TENT": ["1.0 ± 1.0"] * 3 + ["28.0", "81.0"]}


def test_gain_is_paired_and_has_students_interval():
    plain = [result(acc=acc, seed=seed) for seed, acc in enumerate([10, 30, 50, 99])]
    adjusted = [result(acc=acc, seed=seed, la=True, pear=2) for seed, acc in [(2, 56), (0, 11), (1, 32), (7, 0)]]
    # Differences 1, 2 and 6: mean 3, deviation √7, and t(0.975, 2) = 4.302653, so the margin is 6.57241.
    line = averages(plain + adjusted)["TENT + LA"]
    assert [float(line[f"all_acc_gain{end}"]) for end in ("", "_low", "_high")] == pytest.approx(
        [3, -3.57241, 9.57241], abs=1e-5
    )
    found = tables(plain + adjusted)
    assert block(found["all_acc gain"]) == {"TENT + LA": ["+3.00", "−3.57 to +9.57", "3"]}
    assert block(found["pear gain"]) == {"TENT + LA": ["−3.00", "−3.00 to −3.00", "3"]}


def test_gain_is_against_the_same_options_and_one_pair_has_no_interval():
    results = [
        result(acc=40),
        result(acc=20, chosen={"lr": 0.01}),
        result(acc=41, la=True, chosen={"tau": 2.0}),
        result(acc=25, la=True, chosen={"lr": 0.01}),
        result(acc=30, la=True, chosen={"lr": 0.5}),
        result(acc=30, la=True, run={"seed": 1}),
    ]
    assert block(tables(results)["all_acc gain"]) == {
        "TENT + LA (τ=2)": ["+1.00"],
        "TENT + LA (lr=0.01)": ["+5.00"],
    }


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"settings": {"dataset": "cifar10_c"}}, "CIFAR-10-C"),
        ({"settings": {"cir": 0.5}}, "CIR 0.5"),
        ({"settings": {"severity": 3}}, "severity 3"),
        ({"settings": {"scenario": "class_sorted"}}, "class_sorted"),
        ({"settings": {"length": 500}}, "length=500"),
        ({"settings": {"holdout": 0.5}}, "holdout=0.5"),
        ({"settings": {"domains": ["fog"]}}, "built_domains=fog"),
        ({"acc": {"snow": 40}}, "domains=snow"),
        ({"benchmark": {"origin": "corrupted"}}, "origin=corrupted"),
        ({"benchmark": {"nonstandard": ["few images"]}}, "nonstandard=few images"),
        ({"benchmark": {"source": "another shape"}}, "source=another"),
        ({"settings": {"protocol": "authors"}}, "authors' protocol"),
        ({"settings": {"select": "related"}}, "related classes"),
        ({"settings": {"class_set": "dogs_118"}}, "dogs_118"),
        ({"model": "vit_b16"}, "vit_b16"),
        ({"fields": {"model": {"name": "resnet50", "digest": "0123456789"}}}, "digest=01234567"),
    ],
)
def test_different_settings_get_their_own_tables(change, named):
    found = sections([result(), result(seed=1, **change)])
    assert sorted(named in section.title for section in found) == [False, True]
    assert all(section.tables[0].caption.endswith("one seed") for section in found)


def test_two_sets_of_images_under_the_same_settings_are_never_averaged():
    other = result(acc=90, run={"seed": 1}, benchmark={"content": "abcdefghij"})
    found = sections([result(), result(seed=1), other])
    assert [block(section.tables[0])["TENT"][0] for section in found] == ["40.0", "40.0", "90.0"]
    assert found[2].title.endswith("content=abcdefgh")


def test_streams_of_different_lengths_reveal_two_sets_of_images():
    longer = result(seed=1)
    longer.domains["fog"].curve.step = [0, 2, 4]
    assert len(sections([result(), longer])) == 2


@pytest.mark.parametrize(
    ("change", "labels"),
    [
        ({"chosen": {"lr": 0.01}}, ["TENT", "TENT (lr=0.01)"]),
        ({"run": {"batch_size": 128}}, ["TENT (batch_size=64)", "TENT (batch_size=128)"]),
        ({"run": {"precision": "bf16"}}, ["TENT (precision=bf16)", "TENT"]),
        ({"run": {"eval_points": 5}}, ["TENT (eval_points=5)", "TENT"]),
        ({"run": {"holdout_stats": "stream"}}, ["TENT", "TENT (holdout_stats=stream)"]),
        (
            {"fields": {"calibration": "20 clean images, all"}},
            ["TENT (calibration=none)", "TENT (calibration=20 clean images) ¶"],
        ),
    ],
)
def test_variants_get_their_own_labelled_rows(change, labels):
    assert list(scores([result(), result(seed=1, **change)])) == labels


def test_every_method_has_its_papers_spelling_and_a_place():
    assert set(adapters.METHODS) <= set(METHODS)


def test_pan_is_named_like_la_and_its_source_data_is_marked():
    source = {"calibration": "2000 clean images, labelled", "source_data": True}
    results = [result(acc=40 + la, la=la, defaults={"pan": False}) for la in (False, True)]
    results += [result(acc=50 + 3 * la, la=la, chosen={"pan": True}, fields=source) for la in (False, True)]
    found = tables(results)
    assert list(block(found["all_acc"])) == ["TENT", "TENT + pan ¶", "TENT + LA", "TENT + LA + pan ¶"]
    assert block(found["all_acc gain"]) == {"TENT + LA": ["+1.00"], "TENT + LA + pan": ["+3.00"]}
    assert not [line for line in found["all_acc"].advice if "pan=" in line or "tuning" in line]
    assert list(scores(results, rows=["tent+la+pan"], names={"tent": "Tent"})) == ["Tent + LA + pan ¶"]


def test_a_users_part_is_named_like_ours():
    mine = {"pan": True, "parts": ["folder/mine.py:Mine"]}
    results = [result(acc=40), result(acc=50, chosen=mine), result(acc=52, la=True, chosen=mine)]
    found = tables(results)
    assert list(block(found["all_acc"])) == ["TENT", "TENT + pan + Mine", "TENT + LA + pan + Mine"]
    assert block(found["all_acc gain"]) == {"TENT + LA + pan + Mine": ["+2.00"]}
    assert not [line for line in found["all_acc"].advice if "Set for" in line or "tuning" in line]
    assert list(scores(results, rows=["tent+pan+mine"])) == ["TENT + pan + Mine"]


def test_two_parts_of_one_name_are_told_apart():
    results = [result(chosen={"parts": [f"{file}.py:Mine"]}) for file in "ab"]
    assert list(scores(results)) == ["TENT + Mine (parts=a.py:Mine)", "TENT + Mine (parts=b.py:Mine)"]


def test_norm_with_a_part_is_not_the_control():
    results = [result("norm", 60, chosen={"parts": ["mine.py:Mine"]}), result("tent", 50)]
    assert list(scores(results)) == ["norm + Mine", "TENT"]


def test_a_results_notes_are_shown_once_beside_each_kind_of_table():
    notes = {"norm": ["At chance."], "tent": ["At chance.", "Odd."], "sar": ["At chance.", "Odd."]}
    results = [result(method, seed=seed, fields={"notes": notes[method]}) for method in notes for seed in (0, 1)]
    leaderboard = Leaderboard(comparisons(results), USUAL[0]).section().tables[0]
    assert leaderboard.advice == tables(results)["all_acc"].advice == ["Every row: At chance.", "TENT; SAR: Odd."]
    assert averages(results)["SAR"]["notes"] == "At chance. Odd."


def test_edits_of_a_method_file_get_their_own_rows():
    results = [result("mine", seed=seed, fields={"method_digest": letter * 64}) for seed, letter in enumerate("ab")]
    assert list(scores(results)) == ["mine (file=aaaaaaaa)", "mine (file=bbbbbbbb)"]


def test_what_changes_no_number_does_not_split_a_row():
    results = [
        result(),
        result(seed=1, settings={"layout": "compact"}, run={"benchmark": "moved", "drift": True}),
        result(seed=2, chosen={"tau": 3.0, "lr": 2.5e-4}),
        result(run={"seed": 5}),
    ]
    assert scores(results) == {"TENT": ["40.0 ± 0.0", "40.0"]}
    assert tables(results)["all_acc"].caption.endswith("4 seeds")


def test_a_repeated_result_counts_once():
    again = result(acc=10, run={"drift": True}, fields={"key": "another"})
    table = sections([result(acc=10), result(acc=10), again, result(acc=20, seed=1)])[0].tables[0]
    assert block(table) == {"TENT": ["15.0 ± 7.1", "15.0"]}
    assert table.advice[-1].endswith("settings and seeds: 2.")


def test_marks():
    results = [
        result("source", 10),
        result("norm", 40),
        result("lame", 41),
        result("tent", 39.9),
        result("eata", 40, updated=10),
        result("sar", 45, updated=9.9),
        result("deyo", 30, updated=0),
        result("roid", 60, online=29),
    ]
    assert list(scores(results)) == ["source †", "norm", "LAME", "TENT †", "EATA", "SAR ‡", "DeYO †‡", "ROID §"]


def test_norm_is_compared_on_shared_seeds_and_equal_conditions():
    norms = [result("norm", 20), result("norm", 60, seed=1)]
    results = [*norms, result("tent", 25), result("eata", 55, seed=1), result("sar", 1, run={"precision": "bf16"})]
    table = sections(results)[0].tables[0]
    assert list(block(table)) == ["norm", "TENT", "EATA †", "SAR (precision=bf16)"]
    assert any(note.startswith("No norm run") and "SAR" in note for note in table.advice)


def test_an_option_that_no_label_shows_is_in_the_notes():
    assert "Set for TENT: lr=0.005." in sections([result(chosen={"lr": 0.005})])[0].tables[0].advice


def test_a_warmup_as_long_as_the_stream_is_pointed_out():
    notes = sections([result(la=True, chosen={"warmup": steps}) for steps in (1, 2)])[0].tables[0].notes
    assert any(note.startswith("LA never began for TENT + LA (warmup=2, never began):") for note in notes)


def test_pear_from_one_evaluation_point_is_pointed_out():
    short = result()
    short.domains["fog"].curve.step = [0, 2]
    assert ["one evaluation point" in str(tables([each])["pear"].notes) for each in (result(), short)] == [False, True]


def test_a_narrow_terminal_loses_no_number(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    accuracies = {name: 50.5 + at for at, name in enumerate(CORRUPTIONS)}
    print_tables([result(acc=accuracies, seed=seed, model="mine") for seed in range(2)])
    printed = capsys.readouterr().out
    assert all(f"  {acc}" in printed for acc in accuracies.values())
    assert "57.5 ± 0.0" in printed
    assert max(len(line) for line in printed.splitlines() if line.startswith("TENT")) <= 60


def test_piped_output_is_not_wrapped(capsys, monkeypatch):
    monkeypatch.delenv("COLUMNS", raising=False)
    monkeypatch.setattr(sys, "__stdout__", io.StringIO())
    name = "a_method_with_a_long_name_" * 4
    print_tables([result(name, dict.fromkeys(CORRUPTIONS, 50.5))])
    assert [name, *["50.5"] * 17] in [line.split() for line in capsys.readouterr().out.splitlines()]


def test_an_alpha_that_is_not_las_makes_a_row():
    results = [result("norm_alpha", chosen={"alpha": alpha}) for alpha in (0.1, 0.5)]
    assert list(scores(results)) == ["norm_alpha (α=0.1)", "norm_alpha (α=0.5)"]


def test_the_best_as_printed_is_bold_and_for_an_error_it_is_the_lowest():
    results = [result("norm", 40), result("tent", 50.04), result("sar", 49.96)]
    for name, best in [("all_acc", "50.0"), ("all_error", "50.0")]:
        table = tables(results, metrics=[find_metric(name)])[name]
        assert [line[1].text for line in table.lines if line[1].bold] == [best, best]
    assert block(table)["norm"] == ["60.0", "60.0"]


def test_chosen_rows_keep_their_order_names_and_baselines():
    results = [result("norm", 50), result(acc=40), result(acc=45, la=True), result("sar", 1, chosen={"lr": 0.5})]
    found = tables(
        [*results, result("sar", 2)], rows=["SAR", "tent+la"], names={"tent": "Tent", "sar (lr=0.5)": "Fast"}
    )
    assert list(block(found["all_acc"])) == ["SAR †", "Fast †", "Tent + LA †"]
    assert block(found["all_acc gain"]) == {"Tent + LA": ["+5.00"]}
    for choice, message in [({"rows": ["tnet"]}, "Unknown row"), ({"names": {"tent": "norm"}}, "Two rows")]:
        with pytest.raises(streams.StreamsError, match=message):
            tables(results, **choice)
