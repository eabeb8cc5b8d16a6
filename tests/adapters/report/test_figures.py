from itertools import combinations

import numpy as np
import pytest
import textalloc

from adapters.report import drawing, figures
from adapters.report.leaderboard import Leaderboard
from adapters.report.scatter import Scatter, draw_scatter
from adapters.results.result import LayerDrift
from tests.adapters.report.results import CORRUPTIONS, USUAL, comparisons, result


@pytest.fixture
def plots(monkeypatch):
    """What would be drawn, by file name. Drawing is slow, and test_report.py does it."""

    def plots(results, part="pdf"):
        monkeypatch.setattr(figures, "draw", lambda plot, *_: (plot, None))
        found = figures.figures_of(Leaderboard(comparisons(results), USUAL[0]), USUAL)
        return {figure.name: getattr(figure, part) for figure in found}

    return plots


def means(panel):
    return {str(label): line.mean(axis=1).to_dict() for label, line in panel.lines.items()}


def test_curves_and_prior_similarity(plots):
    found = plots([result(acc=10, la=True), result(acc=20, la=True, seed=1)])
    curves = found["accuracy-imagenet-c-severity-5-cir-0.1-resnet50"]
    assert {panel.title: means(panel)["TENT + LA"][128] for panel in curves.panels} == {
        "fog: all": 15,
        "fog: visible": 24,
        "fog: hidden": 14,
    }
    (prior,) = found["prior-similarity-imagenet-c-severity-5-cir-0.1-resnet50"].panels
    assert means(prior) == {"TENT + LA": {64: 0.5, 128: 0.75}}
    assert len(found) == 2


def test_many_domains_get_a_figure_for_each_kind_of_class(plots):
    found = plots([result(acc=dict.fromkeys(CORRUPTIONS, 5.0))])
    assert {name.split("-")[1]: len(plot.panels) for name, plot in found.items()} == {
        "all": 15,
        "visible": 15,
        "hidden": 15,
    }


def test_an_option_sweep_holds_all_else_equal(plots):
    options = [{"tau": 2.0}, {}, {"tau": 0.5}, {"alpha": 0.9}, {"prior": "softmax"}]
    results = [result(acc=acc, la=True, chosen=chosen) for acc, chosen in enumerate(options, 1)]
    found = plots([*results, result(acc=7), result("norm", 8), result("sar", 9)])
    tau = means(found["sweep-tau-imagenet-c-severity-5-cir-0.1-resnet50"].panels[0])
    assert tau == {"norm": {0.5: 8, 2: 8}, "TENT": {0.5: 7, 2: 7}, "TENT + LA": {0.5: 3, 1: 2, 2: 1}}
    assert list(tau["TENT + LA"]) == [0.5, 1, 2]
    alpha = means(found["sweep-alpha-imagenet-c-severity-5-cir-0.1-resnet50"].panels[0])
    assert alpha["TENT + LA"] == {0.1: 2, 0.9: 4}


def test_a_cir_sweep_follows_the_default_warmup_and_joins_no_other_setting(plots):
    results = [
        result(acc=1, la=True, settings={"cir": 0.01}),
        result(acc=2, la=True),
        result(acc=3, la=True, settings={"cir": 0.5}, defaults={"warmup": 300}),
        result(acc=4, la=True, settings={"cir": 0.5}, chosen={"warmup": 0}),
        result(acc=5, la=True, settings={"cir": 1, "severity": 3}),
    ]
    assert means(plots(results)["sweep-cir-imagenet-c-severity-5-resnet50"].panels[0]) == {
        "TENT + LA": {0.01: 1, 0.1: 2, 0.5: 3},
        "TENT + LA (warmup=0)": {0.01: 1, 0.1: 2, 0.5: 4},
    }


def test_drift_is_the_last_value_of_each_layer_over_the_runs_that_recorded_it(plots):
    def drifting(method, sizes, **changes):
        made = result(method, run={"drift": True}, **changes)
        made.domains["fog"].drift = {
            layer: LayerDrift(beta=[0, 9, size], gamma=[0] * 3, alignment=[0, 1, -size / 10])
            for layer, size in sizes.items()
        }
        return made

    tent = [result(), drifting("tent", {"a": 1, "b": 2}, seed=1), drifting("tent", {"a": 3, "b": 4}, seed=2)]
    plot = plots([*tent, drifting("sar", {"b": 5})])["beta-drift-imagenet-c-severity-5-cir-0.1-resnet50"]
    assert plot.ticks == {1: "a", 2: "b"}
    assert means(plot.panels[0]) == {"TENT": {1: 2, 2: 3}, "SAR": {2: 5}}
    assert means(plot.panels[1])["SAR"] == {2: -0.5}


def test_settings_whose_file_names_would_clash_keep_their_figures(plots):
    assert len(plots([result(model="net_a"), result(model="Net-A")])) == 2


def test_a_caption_promises_only_what_is_drawn(plots):
    def caption(results):
        (found,) = plots(results, "caption").values()
        return [word in found for word in ("over seeds", "band", "arrow")]

    spread = [result(acc=40, chosen={"lr": lr}, seed=0) for lr in range(9)]
    spread += [result(acc=41, chosen={"lr": lr}, seed=1) for lr in range(9)]
    assert caption(spread[:1]) == [False, False, False]
    assert caption(spread[::9]) == [True, True, False]
    assert caption(spread) == [True, False, False]
    assert caption([result("source", 5), *spread[:1]]) == [False, False, True]


@pytest.mark.parametrize(("source", "drawn"), [(5, ["norm", "TENT"]), (37, ["source", "norm", "TENT"])])
def test_a_distant_source_leaves_the_axis(source, drawn, plots):
    (plot,) = plots([result("source", source), result("norm", 44), result("tent", 40)]).values()
    assert list(map(str, plot.panels[0].drawn)) == drawn


def test_thirty_methods_get_a_panel_each_beside_norm(plots):
    results = [result(f"m{n:02}", {"fog": n, "snow": n + 10}, la=la) for n in range(30) for la in (False, True)]
    plot = plots([*results, result("norm", {"fog": 1, "snow": 3})])[
        "accuracy-all-imagenet-c-severity-5-cir-0.1-resnet50"
    ]
    assert [panel.title for panel in plot.panels] == [f"m{n:02}" for n in range(30)]
    assert {name: line[128] for name, line in means(plot.panels[7]).items()} == {
        "norm": 2,
        "without LA": 12,
        "with LA": 12,
    }


@pytest.mark.parametrize("methods", [1, 9])
def test_lines_with_other_parts_stay_apart(methods, plots):
    options = [{}, {"pan": True}, {"parts": ["mine.py:Mine"]}]
    results = [result(f"m{n}", la=la, chosen=each) for n in range(methods) for la in (False, True) for each in options]
    plot = next(iter(plots(results).values()))
    labels = list(plot.panels[0].lines)
    styles = drawing._styles(labels, drawing.palette(label.method for label in labels))
    assert len({str(label) for label in labels}) == len({str(style) for style in styles.values()}) == 6


@pytest.mark.parametrize("sign", [1, -1])
def test_the_best_at_each_cost_and_the_point_far_behind(sign):
    points = {"source": (1, 10), "norm": (2, 50), "slow": (9, 52), "good": (5, 55), "worse": (5, 54)}
    scatter = Scatter({name: (cost, sign * score) for name, (cost, score) in points.items()}, sign, "", "")
    assert ([cost for cost, _ in scatter.front], scatter.off_axis) == ([1, 2, 5], ["source"])


def test_in_a_crowd_every_point_is_named_and_no_name_covers_another(monkeypatch):
    def watch(*given, **named):
        boxes.update({text.get_text(): text.get_window_extent() for text in allocate(*given, **named)[2]})

    boxes, allocate = {}, textalloc.allocate
    monkeypatch.setattr(textalloc, "allocate", watch)
    generator = np.random.default_rng(0)
    points = {f"method {n}": (generator.choice([13, 38, 40, 900]), generator.normal(33, 2)) for n in range(33)}
    pictures = draw_scatter(Scatter(points, 1, "cost", "score"), (3.25, None))
    assert list(boxes) == list(points)
    assert not any(first.overlaps(second) for first, second in combinations(boxes.values(), 2))
    assert draw_scatter(Scatter(points, 1, "cost", "score"), (3.25, None)) == pictures
