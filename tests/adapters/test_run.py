"""A run's numbers, checked against loops written with plain PyTorch."""

import json
import shutil

import numpy as np
import pytest
import torch
from torch import nn

import adapters
import streams
from adapters import AdaptersError
from adapters.runs import machine
from adapters.runs.feed import batch_spans
from tests.adapters.tiny import MODEL, tiny_model
from tests.samples import arrays, command, small_benchmark


def tensors(samples):
    pixels, labels = zip(*((np.asarray(image), label) for image, label in samples), strict=True)
    return torch.tensor(np.stack(pixels)).permute(0, 3, 1, 2) / 255, torch.tensor(labels)


def plain_tent(benchmark, domain, model, lr):
    """The hold-out's hits at steps 0, 4, 7, 10 and 13 of the 13, and the stream's hits."""
    parameters = [p for layer in model.modules() if isinstance(layer, nn.BatchNorm2d) for p in layer.parameters()]
    optimizer = torch.optim.Adam(parameters, lr)
    (images, labels), (held, held_labels) = tensors(benchmark.stream(domain)), tensors(benchmark.holdout(domain))

    def hits():
        return torch.cat([model(batch).argmax(1) for batch in held.split(16)]) == held_labels

    curve, online = [hits()], []
    for step, batch in enumerate(images.split(16), 1):
        logits = model(batch)
        online.append(logits.argmax(1))
        optimizer.zero_grad()
        torch.distributions.Categorical(logits=logits).entropy().mean().backward()
        optimizer.step()
        if step in streams.evaluation_steps(13, 4):
            curve.append(hits())
    return 100 * torch.stack(curve).double(), held_labels, 100 * (torch.cat(online) == labels).double()


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Weights that know the made-up classes, so that accuracy has somewhere to fall."""
    model, (pixels, labels) = tiny_model(), map(torch.tensor, arrays())
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(40):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(pixels.permute(0, 3, 1, 2) / 255), labels).backward()
        optimizer.step()
    torch.save(model.state_dict(), path := tmp_path_factory.mktemp("weights") / "tiny.pt")
    return path


def test_every_score_equals_a_plain_loops(benchmark, run, trained):
    result = run(weights=trained, lr=0.03)
    for name, domain in result.domains.items():
        hits, labels, online = plain_tent(benchmark, name, adapters.load_model(MODEL, trained).train(), 0.03)
        visible, curve = torch.isin(labels, torch.tensor(benchmark.visible_classes)), hits.mean(1)
        assert domain.curve.all == pytest.approx(curve.tolist())
        assert domain.all_acc == pytest.approx(curve[1:].mean())
        assert domain.pear == pytest.approx(100 * (curve[1:].max() / curve[1:].mean() - 1))
        assert domain.visible_acc == pytest.approx(hits[1:, visible].mean())
        assert domain.hidden_acc == pytest.approx(hits[1:, ~visible].mean())
        assert (domain.online_acc, domain.updated) == pytest.approx((online.mean().item(), 100))
    assert result.pear > 0
    assert result.all_acc == pytest.approx(np.mean([domain.all_acc for domain in result.domains.values()]))


@pytest.mark.parametrize("method", ["tent", "eata", "roid", "rotta"])
def test_evaluating_never_changes_the_trajectory(method, run):
    ways = [{"eval_points": 1}, {"eval_points": 13}, {"holdout_stats": "stream"}]
    first, *others = (run(method=method, la=True, drift=True, **way).domains["contrast"] for way in ways)
    for other in others:
        assert (other.online_correct, other.prior_similarity) == (first.online_correct, first.prior_similarity)
        assert [layer.beta[-1] for layer in other.drift.values()] == [layer.beta[-1] for layer in first.drift.values()]


def test_the_memory_budget_and_the_layout_change_no_number(run, tmp_path, trained):
    compact = small_benchmark(tmp_path, layout="compact")
    results = [
        run(weights=trained, drift=True, **way) for way in ({}, {"memory": 0}, {"memory": 2e-5}, {"on": compact})
    ]
    assert all((result.key, result.domains) == (results[0].key, results[0].domains) for result in results)


def test_holdout_statistics_from_the_stream(benchmark, run, trained):
    model = adapters.load_model(MODEL, trained).train()
    for layer in model.modules():
        layer.momentum = 1.0
    model(tensors(benchmark.stream("contrast"))[0])  # the stream is shorter than the window
    images, labels = tensors(benchmark.holdout("contrast"))
    expected = 100 * (model.eval()(images).argmax(1) == labels).double().mean()
    stream, own = (
        run(method="norm", weights=trained, holdout_stats=s).domains["contrast"] for s in ("stream", "holdout")
    )
    assert stream.all_acc == pytest.approx(expected)
    assert stream.all_acc < own.all_acc


def test_resets_follow_the_manifest(run, tmp_path):
    continual = small_benchmark(tmp_path, scenario="continual")
    reset, carried = (run(drift=True, **on).domains for on in ({}, {"on": continual}))
    assert reset["contrast"].drift["stem.1"].beta[0] == 0
    assert carried["contrast"].drift["stem.1"].beta[0] == carried["gaussian_noise"].drift["stem.1"].beta[-1] > 0
    assert run(drift=True, domains=["contrast"]).domains["contrast"] == reset["contrast"]
    with pytest.raises(AdaptersError, match="without a reset"):
        run(continual, domains=["contrast"])


def test_visible_accuracy_follows_the_rotation(run, tmp_path):
    rotating = small_benchmark(tmp_path, scenario="rotating", cir=0.5, length=64)
    curve = run(rotating, method="source").domains["contrast"].curve
    images, labels = tensors(rotating.holdout("contrast"))
    hits = 100 * (adapters.load_model(MODEL)(images).argmax(1) == labels).double()
    first, second = (
        hits[torch.isin(labels, torch.tensor(p.visible))].mean().item() for p in rotating.phases("contrast")
    )
    assert first != second
    assert curve.visible == pytest.approx([first] * 3 + [second] * 2)


def test_eatas_fisher_images_are_recorded_and_never_held_out(benchmark, run):
    assert run(method="eata").calibration.startswith("substitute")
    clean = run(method="eata", clean_images=benchmark.path.parent / "source.npz")
    assert clean.calibration.startswith("up to 100 clean images, less any that look like a scored")
    assert "20 of the 100 clean images look like scored ones" in " ".join(clean.notes)


def test_a_method_that_never_updates_says_so(run):
    result = run(method="eta", e0=0)
    assert (result.updated, result.pear, result.all_acc) == (0, 0, run(method="norm").all_acc)


@pytest.mark.parametrize("reads_back", [True, False])
def test_divergence_is_an_error_and_never_a_number(reads_back, run, tmp_path, monkeypatch):
    monkeypatch.setattr(adapters.Adapter, "reading_is_free", reads_back)
    with pytest.raises(AdaptersError, match="not finite"):
        run(lr=1e38, optimizer="sgd", out=tmp_path / "r")
    assert not (tmp_path / "r" / "result.json").exists()


def test_a_model_for_other_classes_is_refused(run, tmp_path):
    images, labels = arrays(classes=7)
    np.savez(tmp_path / "source.npz", images=images, labels=labels)
    with pytest.raises(AdaptersError, match="predicts 10 classes, but the benchmark has 7"):
        run(small_benchmark(tmp_path))


def test_a_damaged_shard_stops_the_run(benchmark, run, tmp_path):
    copy = streams.load(shutil.copytree(benchmark.path, tmp_path / "copy"))
    (copy.path / "contrast" / "holdout-000000.tar").write_bytes(b"")
    with pytest.raises(streams.StreamsError, match=r"holdout-000000\.tar is truncated"):
        run(copy)


def test_another_result_is_never_overwritten_unasked(run, tmp_path, steps_taken):
    first = run(out=tmp_path / "r")
    assert run(out=tmp_path / "r") == first
    assert len(steps_taken) == 26
    with pytest.raises(AdaptersError, match="different run"):
        run(out=tmp_path / "r", lr=0.1)
    run(out=tmp_path / "r", lr=0.1, overwrite=True)
    (kept,) = (tmp_path / "r").glob("superseded-*.json")
    assert json.loads(kept.read_text())["key"] == first.key


def test_a_last_batch_too_small_for_statistics_joins_the_one_before():
    assert batch_spans(9, 4, smallest=1) == [slice(0, 4), slice(4, 8), slice(8, 9)]
    assert batch_spans(9, 4, smallest=2) == [slice(0, 4), slice(4, 9)]


def test_running_out_of_memory_gives_advice():
    with pytest.raises(AdaptersError, match="--precision bf16"), machine.tuned(torch.device("cpu")):
        torch.empty(2**60, dtype=torch.uint8)


def test_the_command(benchmark, run, cli, tmp_path):
    arguments = ["run", benchmark.path, "--model", MODEL, "--method", "sar", "--batch-size", 16, "--eval-points", 4]
    arguments += ["--device", "cpu", "--tau", 0.5, "--set", "rho=0.1", "--out", tmp_path / "r"]
    refused = command("adapters", *arguments)
    assert (refused.returncode, refused.stderr.count("\n")) == (1, 1)
    assert "Add --la" in refused.stderr

    done, expected = cli(*arguments, "--la", "--warmup", 0), run(method="sar", la=True, tau=0.5, rho=0.1)
    written = json.loads((tmp_path / "r" / "result.json").read_text())
    assert (written["key"], written["all_acc"], written["pear"]) == (expected.key, expected.all_acc, expected.pear)
    assert written["benchmark"]["fingerprint"] == benchmark.fingerprint
    assert (written["options"]["lr"], written["options"]["tau"], written["options"]["rho"]) == (1e-3, 0.5, 0.1)
    assert expected.table() in done.stdout
