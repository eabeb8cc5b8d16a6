"""What every method promises."""

import pytest
import torch
from torch import nn

import adapters
from adapters import METHODS, AdaptersError
from tests.adapters.tiny import batches, same_state, tiny_model

LEARNERS = [name for name, method in METHODS.items() if issubclass(method, adapters.Learner)]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
# So that a few small batches reach each method's rarer branches.
BUSY = {
    "eta": {"cosine_margin": 0.9},
    "eata": {"cosine_margin": 0.9},
    "rdumb": {"cosine_margin": 0.9, "reset_every": 4},
    "sar": {"reset_threshold": 0},
    "deyo": {"plpd_threshold": 0},
    "cotta": {"n_views": 2, "confidence_threshold": 1},
    "rotta": {"memory_size": 12, "update_every": 12},
}

every_method = pytest.mark.parametrize("method", METHODS)
every_learner = pytest.mark.parametrize("method", LEARNERS)
both_models = pytest.mark.parametrize("kind", ["bn", "vit"])


def create(method, kind="bn", device="cpu", model=None, **options):
    usual = BUSY.get(method, {}) | {"logit_adjustment": method in LEARNERS, "warmup": 0, "lr": 0.01}
    return adapters.create(method, (model or tiny_model(kind)).to(device), **usual | options)


def outputs(adapter, stream):
    return torch.stack([adapter(images) for images in stream])


@every_learner
@both_models
def test_tau_zero_is_the_plain_method_and_tau_one_is_not(method, kind):
    plain, zero, one = create(method, kind, logit_adjustment=False), *(create(method, kind, tau=t) for t in (0, 1))
    assert torch.equal(outputs(plain, batches(3)), outputs(zero, batches(3)))
    assert torch.equal(plain.weights.values, zero.weights.values)
    outputs(one, batches(3))
    assert plain.updates > 0
    assert not torch.equal(plain.weights.values, one.weights.values)


@every_method
@both_models
def test_predict_changes_nothing(method, kind):
    watched, alone, other = create(method, kind), create(method, kind), batches(1, size=7, seed=1)[0]
    for images in batches(3):
        assert torch.equal(watched(images), alone(images))
        assert torch.equal(watched.predict(other), watched.predict(other))
    assert same_state(watched.state_dict(), alone.state_dict())
    assert same_state(watched.model.state_dict(), alone.model.state_dict())


@every_method
@both_models
def test_reset_and_a_saved_state_are_exact(method, kind):
    adapter, restored, stream = create(method, kind), create(method, kind), batches(6)
    start = outputs(adapter, stream[:3])
    state = adapter.state_dict()
    rest = outputs(adapter, stream[3:])

    restored.load_state_dict(state)
    assert torch.equal(outputs(restored, stream[3:]), rest)
    assert same_state(restored.state_dict(), adapter.state_dict())

    adapter.reset()
    assert same_state(adapter.model.state_dict(), tiny_model(kind).state_dict())
    assert torch.equal(outputs(adapter, stream[:3]), start)
    assert same_state(adapter.state_dict(), state)


@every_method
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("device", DEVICES)
def test_500_steps_of_one_class_stay_finite(method, precision, device):
    adapter = create(method, device=device, precision=precision, **{"n_views": 1} if method == "cotta" else {})
    stream = 0.9 * batches(1, size=1) + 0.1 * batches(500, size=4)
    assert outputs(adapter, stream).isfinite().all()
    assert all(tensor.isfinite().all() for tensor in adapter.state_dict().values())


@every_method
@both_models
def test_a_short_batch_and_a_batch_of_one(method, kind):
    adapter, (images,) = create(method, kind), batches(1)
    for size in (16, 5, 1):
        logits = adapter(images[:size])
        assert logits.shape == (size, 10)
        assert logits.isfinite().all()


@every_method
def test_one_image_is_refused_only_where_it_has_no_statistics(method):
    model = tiny_model()
    model.fc = nn.Sequential(nn.BatchNorm1d(48), model.fc)
    adapter, (images,) = create(method, model=model), batches(1)
    adapter(images[:2])
    if METHODS[method].batch_statistics:
        with pytest.raises(AdaptersError, match="batch of one image"):
            adapter(images[:1])
    else:
        assert adapter(images[:1]).shape == (1, 10)


@every_learner
def test_the_callers_modes_change_nothing(method):
    plain, disturbed = create(method), create(method)
    for images in batches(2):
        disturbed.model.train()
        with torch.inference_mode():
            logits = disturbed(images.clone())
        assert torch.equal(logits, plain(images))


def test_the_state_of_another_method_is_refused():
    adapter = create("eta")
    adapter(batches(1)[0])
    with pytest.raises(AdaptersError, match="another method"):
        create("tent").load_state_dict(adapter.state_dict())


def test_a_model_given_to_a_second_adapter_is_noticed():
    first = create("tent")
    create("sar", model=first.model)
    with pytest.raises(AdaptersError, match="its own copy"):
        first(batches(1)[0])


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("tnet", {}, "tent"),
        ("tent", {"tua": 1}, "tau"),
        ("tent", {"alpha": 1}, "alpha"),
        ("tent", {"lr": float("nan")}, "lr"),
        ("norm", {"logit_adjustment": True}, "trains nothing"),
    ],
)
def test_bad_options_are_named(method, options, message):
    with pytest.raises(AdaptersError, match=message):
        adapters.create(method, tiny_model(), **options)
