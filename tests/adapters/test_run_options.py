"""Runs under the authors' protocol, on some of a model's outputs, and those that save their model."""

import numpy as np
import pytest
import torch

import adapters
from adapters.guard.chance import advice, is_at_chance
from tests.adapters.test_run import tensors
from tests.adapters.tiny import MODEL, batches, tiny_model
from tests.samples import arrays, small_benchmark


def test_a_run_follows_the_authors_protocol(run, tmp_path):
    benchmark = small_benchmark(tmp_path, protocol="authors", domains=["contrast"], length=2200)
    result = run(benchmark, la=True, batch_size=100, eval_points=None)
    domain, holdout = result.domains["contrast"], benchmark.holdout("contrast")
    assert (domain.curve.step, domain.steps, result.options["variant"]) == ([0, 10, 20], 22, "authors")
    assert run(benchmark, variant="ours", batch_size=1100).options["variant"] == "ours"

    images, labels = tensors(holdout)
    hits = 100 * (adapters.load_model(MODEL)(images).argmax(1) == labels).double()
    unstreamed = np.isin(holdout.source_ids, benchmark.stream("contrast").source_ids, invert=True)
    source = run(benchmark, method="source", batch_size=100, eval_points=None)
    assert (len(hits), unstreamed.sum()) == (100, 70)
    assert (source.all_acc, source.unstreamed_acc) == pytest.approx(
        (hits.mean().item(), hits[unstreamed].mean().item())
    )
    assert source.all_acc != source.unstreamed_acc


def test_the_authors_prior_by_hand():
    adapter = adapters.create("tent", tiny_model(), logit_adjustment=True, variant="authors", lr=0)
    prior = None
    for images in batches(3):
        raw = tiny_model()(images)
        roots = raw.argmax(1).bincount(minlength=10).clamp(min=1e-12).sqrt()
        prior = roots / roots.sum() if prior is None else 0.1 * prior + 0.9 * roots / roots.sum()
        torch.testing.assert_close(adapter(images), raw + prior.log(), atol=1e-4, rtol=0)


def test_the_authors_cotta_scores_the_student_and_answers_with_the_teacher():
    adapter, (first, second) = (
        adapters.create("cotta", tiny_model(), variant="authors", confidence_threshold=0),
        batches(2),
    )
    torch.testing.assert_close(adapter(first), tiny_model()(first), atol=1e-4, rtol=0)
    torch.testing.assert_close(adapter.predict(second), adapter.model(second), atol=1e-4, rtol=0)
    assert not torch.allclose(adapter.predict(second), adapter.teacher(second), atol=1e-2)


def test_masked_outputs_are_a_model_with_a_smaller_head():
    kept, small = [1, 4, 7], tiny_model()
    small.fc.weight.data, small.fc.bias.data = small.fc.weight[kept], small.fc.bias[kept]
    masked = adapters.create("eta", tiny_model(), kept_outputs=kept, logit_adjustment=True, lr=0.05)
    plain = adapters.create("eta", small, logit_adjustment=True, lr=0.05)
    for images in batches(3):
        torch.testing.assert_close(masked(images), plain(images), atol=1e-4, rtol=0)
    assert masked.updates > 0


def test_a_run_on_some_classes_scores_those_outputs_alone(run, tmp_path):
    images, labels = arrays()
    kept = np.isin(labels, [2, 5, 9])
    np.savez(tmp_path / "source.npz", images=images[kept], labels=labels[kept])
    benchmark = small_benchmark(tmp_path, cir=1, domains=["clean"])
    images, labels = tensors(benchmark.holdout("clean"))
    log_probs = adapters.load_model(MODEL)(images)[:, [2, 5, 9]].log_softmax(1)
    nll = -log_probs[labels[:, None] == torch.tensor([2, 5, 9])].mean().item()
    masked, whole = (run(benchmark, method="source", mask_outputs=on, out=tmp_path / str(on)) for on in (True, None))
    assert (masked.outputs, adapters.read_scores(tmp_path / "True", "nll").value.item()) == (
        [2, 5, 9],
        pytest.approx(nll, 1e-4),
    )
    assert whole.outputs is None
    assert any("--mask-outputs" in note for note in whole.notes)


def test_a_model_at_chance_points_at_the_labels(run):
    assert any("at chance" in note and "labels" in note for note in run(method="source").notes)
    labels = torch.arange(1000) % 10
    assert not is_at_chance(torch.where(torch.arange(1000) < 100, labels, 0), labels)
    assert "off by one" in advice("fog", labels, labels + 1)


def test_a_saved_model_scores_as_the_run_did(benchmark, run, tmp_path):
    settings = {"holdout_stats": "stream", "eval_points": 1, "domains": ["contrast"]}
    run(lr=0.05, save_model=True, out=tmp_path / "adapted", **settings)
    run(
        method="source",
        weights=tmp_path / "adapted" / "model-contrast.safetensors",
        out=tmp_path / "served",
        **settings,
    )
    adapted, served = (adapters.read_scores(tmp_path / name, "nll").value.item() for name in ("adapted", "served"))
    assert served == pytest.approx(adapted, rel=1e-4)


def test_sars_resets_are_counted(run):
    assert run(method="sar", reset_threshold=0).domains["contrast"].resets == 0
    assert run(method="sar", reset_threshold=10).domains["contrast"].resets == 13
