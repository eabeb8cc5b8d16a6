import math

import pytest
import torch
from torch import nn

import adapters
from tests.adapters.tiny import batches, tiny_model

# Nine votes for class 0, one for class 1 and none for class 2.
LOGITS = torch.tensor([[2.0, 0, 0]] * 9 + [[0, 2.0, 0]])


def adjustment(**options):
    session = adapters.create("tent", nn.Sequential(nn.Flatten(), nn.BatchNorm1d(3)), logit_adjustment=True, **options)
    session.prepare((10, 3, 1, 1))
    return session.adjustment


def test_one_step_by_hand():
    part = adjustment(tau=2)
    part.observe(LOGITS)
    prior = torch.tensor([0.9 * 3 / 4, 0.9 * 1 / 4, 0]) + 0.1 / 3
    torch.testing.assert_close(part.prior, prior)
    torch.testing.assert_close(part.adjust(LOGITS), LOGITS + 2 * prior.log())


def test_the_softmax_prior_keeps_the_root():
    part = adjustment(prior="softmax", alpha=0)
    part.observe(LOGITS)
    roots = torch.tensor([9 * math.e**2 + 1, 9 + math.e**2, 10]).sqrt()
    torch.testing.assert_close(part.prior, roots / roots.sum())


def test_the_oracle_and_the_similarity_to_it():
    oracle, estimate = adjustment(prior="oracle"), adjustment(alpha=0)
    for part in (oracle, estimate):
        part.reveal([0, 2])
        part.observe(LOGITS)
    assert oracle.prior.tolist() == pytest.approx([0.5, 1e-12, 0.5], rel=1e-6, abs=0)
    assert (oracle.similarity(), estimate.similarity()) == pytest.approx((1, 3 / math.sqrt(20)))


def test_the_prior_moves_during_warm_up_but_is_not_applied():
    part = adjustment(warmup=2)
    for step in (1, 2, 3):
        part.observe(LOGITS)
        assert part.prior[0] > 0.7
        assert torch.equal(part.adjust(LOGITS), LOGITS) == (step <= 2)


def test_a_class_that_is_never_predicted_stops_at_the_floor():
    part = adjustment()
    for _ in range(100):
        part.observe(LOGITS.bfloat16())
    assert part.adjust(LOGITS)[0, 2] == pytest.approx(math.log(1e-12))


@pytest.mark.parametrize("method", ["tent", "sar", "deyo"])
def test_a_batch_is_observed_once_and_predictions_are_raw(method):
    adapter, (images,) = adapters.create(method, tiny_model(), logit_adjustment=True, alpha=0), batches(1)
    raw = adapters.create("norm", tiny_model())(images)
    assert torch.equal(adapter(images), raw)
    roots = raw.argmax(1).bincount(minlength=10).sqrt()
    assert adapter.adjustment.batches == 1
    torch.testing.assert_close(adapter.adjustment.prior, roots / roots.sum())


def test_the_oracle_needs_the_visible_classes():
    with pytest.raises(adapters.AdaptersError, match="visible_classes"):
        adapters.create("tent", tiny_model(), logit_adjustment=True, prior="oracle")(batches(1)[0])
