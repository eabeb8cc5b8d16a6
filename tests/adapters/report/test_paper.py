import csv

import pytest

from adapters.report.paper import published
from tests.adapters.report.results import CORRUPTIONS, averages, block, comparisons, tables
from tests.adapters.report.results import result as strict_result
from tests.shared import SHARED, needs_shared

EVERY = dict.fromkeys(CORRUPTIONS, 30.0)
FAMILIES = {
    "imagenet_c": {"family": "imagenet", "batch_size": 64},
    "cifar100_c": {"family": "cifar", "batch_size": 200},
    "domainnet126": {"family": "domainnet", "batch_size": 128},
}


def result(*arguments, settings=None, defaults=None, run=None, **changes):
    return strict_result(
        *arguments,
        settings={"protocol": "authors"} | (settings or {}),
        defaults={"variant": "authors"} | (defaults or {}),
        run={"eval_points": None} | (run or {}),
        **changes,
    )


def figures(one):
    (row,) = comparisons([one])[0].rows
    return published(row)


def test_the_papers_figure_and_our_difference():
    results = [result(acc=EVERY, la=True, chosen={"tau": 1.0}), result("source", EVERY), result("norm", EVERY)]
    found = tables(results)
    table = found["all_acc paper"]
    assert {label: cells[-1] for label, cells in block(table).items()} == {
        "source": "18 (+12.00)",
        "TENT + LA": "34.4 (−4.40)",
    }
    assert block(found["pear paper"])["TENT + LA"][0] == "2.81 (+2.19)"
    assert "Weerasinghe" in table.notes[0]
    assert float(averages(results)["TENT + LA"]["all_acc_minus_paper"]) == pytest.approx(-4.4)


def test_some_domains_have_no_published_average():
    assert figures(result(la=True)) == {("all_acc", "fog"): 52.1, ("pear", "fog"): 0.87}
    assert figures(result(la=True, settings={"class_set": "dogs_100"})) == figures(result(la=True))


@pytest.mark.parametrize(
    "change",
    [
        {"benchmark": {"origin": "corrupted"}},
        {"benchmark": {"nonstandard": ["few images"]}},
        {"settings": {"protocol": "strict"}},
        {"settings": {"select": "random"}},
        {"settings": {"class_set": "dogs_118"}},
        {"chosen": {"variant": "ours"}},
        {"settings": {"oversample": 1}},
        {"settings": {"length": 1000}},
        {"settings": {"cir": 0.5}},
        {"settings": {"classes": ["tench"]}},
        {"settings": {"severity": 3}},
        {"model": "resnet50.a1_in1k"},
        {"run": {"batch_size": 32}},
        {"run": {"precision": "bf16"}},
        {"run": {"eval_points": 20}},
        {"run": {"holdout_stats": "stream"}},
        {"chosen": {"lr": 0.1}},
        {"chosen": {"tau": 2.0}},
        {"chosen": {"pan": True}},
        {"chosen": {"parts": ["mine.py:Mine"]}},
        {"chosen": {"alpha": 0.9}},
        {"chosen": {"warmup": 100}},
        {"chosen": {"prior": "oracle"}},
        {"chosen": {"family": "cifar"}},
        {"fields": {"method_digest": "abc"}},
    ],
    ids=str,
)
def test_no_comparison_outside_the_papers_setting(change):
    assert figures(result(acc=EVERY, la=True, **change)) == {}


@needs_shared
def test_every_published_figure_is_reached_from_its_setting():
    lines = list(csv.DictReader((SHARED / "golden/paper_results.csv").read_text().splitlines()))
    assert len(lines) == 361
    for line in lines:
        domainnet = line["dataset"] == "domainnet126"
        found = figures(
            result(
                line["method"].split("+")[0],
                dict.fromkeys(["sketch", "painting", "clipart"], 1.0) if domainnet else EVERY,
                la="+la" in line["method"],
                model=f"{line['model']}_domainnet" if domainnet else line["model"],
                settings={"dataset": line["dataset"], "cir": line["cir"], "severity": line["severity"] or 5},
                chosen={"prior": "softmax"} if "softmax" in line["method"] else {},
                defaults=FAMILIES[line["dataset"]],
            )
        )
        domain = None if line["domain"] == "average" else line["domain"]
        assert found["all_acc", domain] == float(line["all_acc"])
        assert found.get(("pear", domain)) == (float(line["pear"]) if line["pear"] else None)
