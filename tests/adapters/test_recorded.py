"""Runs on logs and on streams with unknown images, from the loop to the report."""

import numpy as np
import pytest
import torch
from scipy.stats import mannwhitneyu

import adapters
import streams
from adapters import AdaptersError
from adapters.report import compare_with, report
from adapters.results.reading import Record
from tests.adapters.test_online import by_colour
from tests.adapters.test_resume import steps_left  # noqa: F401
from tests.adapters.tiny import MODEL
from tests.samples import online_benchmark, picture, save, small_benchmark, write_unknown

NAMES = ["one", "wren", "tit", "robin", "jay", "crow", "swift", "owl", "kite", "gull"]
SHOWN = [7] * 12 + [3] * 12 + [1] * 8
NAMELESS, NAMED = f"{__file__}:by_colour", f"{__file__}:named"


def named():
    model = by_colour()
    model.class_names = NAMES
    return model


def recorded(folder, labels):
    for number, label in enumerate(SHOWN):
        save(folder / f"{number}.png", picture(label, number))
    (folder / "log.csv").write_text("file,label\n" + "".join(f"{n}.png,{label}\n" for n, label in enumerate(labels)))
    return streams.build("folder", folder / "b", source=folder / "log.csv", scenario="recorded", overwrite=True)


def stream_of(result, folder):
    return Record(result, next(iter(result.domains)), folder).stream


def by_hand(benchmark, name, method, part=slice(None)):
    """Accuracy and AUROC, from a loop of our own and SciPy's rank sum."""
    adapter, stream = adapters.create(method, adapters.load_model(MODEL)), benchmark.stream(name)
    batches = (torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255 for pixels, _ in stream.batches(25))
    outputs, labels = torch.cat(list(map(adapter, batches)))[part], stream.labels[part]
    scores, known = (outputs.amax(1) if method == "lame" else outputs.logsumexp(1)).numpy(), labels >= 0
    wins = mannwhitneyu(scores[known], scores[~known]).statistic
    return 100 * (outputs.argmax(1).numpy() == labels)[known].mean(), 100 * wins / known.sum() / (~known).sum()


@pytest.mark.parametrize(("names", "model"), [(range(10), NAMELESS), (range(10), NAMED), (NAMES, NAMED)])
def test_a_few_classes_get_the_models_own_numbers(run, tmp_path, names, model):
    labels = [names[label] for label in SHOWN]
    labels[:4], labels[-1] = ["", "", "unknown", ""], names[7]
    result = run(recorded(tmp_path, labels), model=model, method="source", out=tmp_path / "r")
    rows = stream_of(result, tmp_path / "r")
    assert rows.prediction.tolist() == SHOWN
    assert rows.label.tolist()[2:] == [streams.UNKNOWN, streams.UNLABELLED, *SHOWN[4:-1], 7]
    assert (result.online_acc, 100 * rows.correct.mean()) == pytest.approx((100 * 27 / 28,) * 2)
    assert "3 frame(s) have no label" in result.table()
    scores = adapters.read_scores(tmp_path / "r", ["class_acc"])
    assert dict(zip(scores["at"], scores.value, strict=True)) == pytest.approx({1: 100, 3: 100, 7: 800 / 9})


def with_a_class_of_none():
    model = by_colour()
    model.class_names = [name.replace("owl", "None") for name in NAMES]
    return model


def test_a_class_that_the_build_took_for_no_label_is_refused(run, tmp_path):
    benchmark = recorded(tmp_path, [NAMES[label].replace("owl", "None") for label in SHOWN])
    with pytest.raises(AdaptersError, match="class named None"):
        run(benchmark, model=f"{__file__}:with_a_class_of_none")


def test_labels_that_the_model_lacks_are_unknown_or_refused(run, tmp_path):
    benchmark = recorded(tmp_path, [NAMES[label].replace("wren", "badger") for label in SHOWN])
    result = run(benchmark, model=NAMED, method="source")
    assert (result.online_acc, result.domains["clean"].unknown, "badger" in result.notes[0]) == (100, 8, True)
    with pytest.raises(AdaptersError, match="10 outputs without names"):
        run(benchmark, model=NAMELESS)
    with pytest.raises(AdaptersError, match="has label 10, but"):
        run(recorded(tmp_path, [label + 3 for label in SHOWN]), model=NAMELESS)
    with pytest.raises(AdaptersError, match="another order"):
        run(recorded(tmp_path, [{7: 3, 3: 7}.get(label, label) for label in SHOWN]), model=NAMELESS)


def test_a_log_without_labels_is_adapted_to_and_has_no_accuracy(run, tmp_path, capsys):
    labelled = run(recorded(tmp_path, SHOWN), model=NAMELESS, out=tmp_path / "labelled")
    benchmark = recorded(tmp_path, [""] * len(SHOWN))
    result = run(benchmark, model=NAMELESS, out=tmp_path / "runs" / "tent")
    ours, theirs = stream_of(result, tmp_path / "runs" / "tent"), stream_of(labelled, tmp_path / "labelled")
    assert ours.confidence.tolist() == theirs.confidence.tolist()
    assert (result.online_acc, result.table().split()[:3]) == (None, ["domain", "updated", "clean"])
    run(benchmark, model=NAMELESS, la=True, drift=True, monitor=True, out=tmp_path / "runs" / "la")
    run(benchmark, model=NAMELESS, method="norm", out=tmp_path / "runs" / "norm")
    report(tmp_path / "runs")
    assert "Online (%)" not in capsys.readouterr().out
    scores = adapters.read_scores(tmp_path / "runs").dropna(subset="value")
    assert not [name for name in scores.metric if name.endswith("acc") or name in ("ece", "nll")]


def test_auroc_stands_beside_accuracy_on_the_known_images(run, tmp_path, capsys):
    unknown = {"unknown_source": write_unknown(tmp_path), "unknown_share": 0.2}
    benchmark = online_benchmark(tmp_path, scenario="recurring", **unknown)
    for method, score in [("norm", "logsumexp"), ("lame", "confidence")]:
        result = run(benchmark, method=method, batch_size=25, out=tmp_path / "runs" / method)
        parts = [by_hand(benchmark, "recurring", method, part) for part in (slice(125), slice(125, None))]
        assert [result.online_acc, result.auroc] == pytest.approx(np.mean(parts, 0), abs=0.1)
        assert result.domains["recurring"].known_score == score
        assert f"{result.auroc:.2f}" in result.table()
    report(tmp_path / "runs")
    compare_with(tmp_path / "runs", "norm", metrics=["auroc"])
    said = capsys.readouterr().out
    assert "AUROC is that of the largest probability for LAME." in said
    assert f"{result.auroc:.1f}" in said
    assert "10 classes" in said


def test_auroc_outlasts_an_interruption_no_record_and_scoring_again(run, tmp_path, steps_left):  # noqa: F811
    unknown = {"unknown_source": write_unknown(tmp_path), "unknown_share": 0.2}
    benchmark = small_benchmark(tmp_path, domains=["contrast"], **unknown)
    steps_left += range(26)
    expected = by_hand(benchmark, "contrast", "tent")
    whole = run(benchmark, batch_size=25, out=tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        run(benchmark, batch_size=25, record=False, out=tmp_path / "r")
    steps_left += range(5)
    resumed = run(benchmark, batch_size=25, record=False, out=tmp_path / "r")
    for result in (whole, resumed, adapters.score(tmp_path / "whole", out=tmp_path / "s", eval_points=2)):
        assert (result.online_acc, result.auroc) == pytest.approx(expected, abs=0.1)
