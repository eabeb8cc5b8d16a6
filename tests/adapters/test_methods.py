"""What every method promises."""

from functools import partial

import pytest
import torch
from torch import nn

import adapters
from adapters import METHODS, AdaptersError, AdaptersWarning
from adapters.guard import checks
from tests.adapters.tiny import SHALLOW_VIT, batches, same_state, shallow_cnn, shallow_vit, tiny_model

LEARNERS = [name for name, method in METHODS.items() if issubclass(method, adapters.Learner)]
NEED_A_VIT = [name for name, method in METHODS.items() if "ViT" in method.needs]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
# So that a few small batches reach each method's rarer branches, and quickly.
BUSY = {
    "eta": {"cosine_margin": 0.9},
    "eata": {"cosine_margin": 0.9},
    "rdumb": {"cosine_margin": 0.9, "reset_every": 4},
    "asr_eta": {"cosine_margin": 0.9, "initial_spread": 0.1},
    "asr": {"initial_spread": 0.1},
    "sar": {"reset_threshold": 0},
    "deyo": {"plpd_threshold": 0},
    "cotta": {"n_views": 2, "confidence_threshold": 1},
    "rotta": {"memory_size": 12, "update_every": 12},
    "note": {"memory_size": 12, "update_every": 12},
    "petta": {"memory_size": 12},
    "tribe": {"entropy_margin": 1.5},
    "memo": {"n_views": 2},
    "adacontrast": {"queue_size": 40, "vote_after": 24},
    "rmt": {"warmup_images": 32},
    "t3a": {"supports_per_class": 3},
    "zero": {"n_views": 2},
    "spa": {"noise_patch": 4},
    "foa": {"population": 4},
    "dpcore": {"new_steps": 2, "e0": 3, "known_ratio": 1},
    "reservoir": {"cosine_margin": 0.9, "style": "model", "style_quantile": 0.2, "max_domains": 3},
}

every_method = pytest.mark.parametrize("method", METHODS)
every_method_for_a_cnn = pytest.mark.parametrize("method", [name for name in METHODS if name not in NEED_A_VIT])
every_learner = pytest.mark.parametrize("method", LEARNERS)
both_models = pytest.mark.parametrize("kind", ["bn", "vit"])
pytestmark = pytest.mark.filterwarnings("ignore::adapters.AdaptersWarning")


def usual_options(method):
    return BUSY.get(method, {}) | {"logit_adjustment": method in LEARNERS, "warmup": 0, "lr": 0.01}


def model_for(method, otherwise=tiny_model):
    return shallow_vit() if method in NEED_A_VIT else otherwise()


def run_settings(method):
    model = {"model": SHALLOW_VIT} if method in NEED_A_VIT else {}
    return BUSY.get(method, {}) | model | {"method": method, "la": method in LEARNERS}


def create(method, kind=None, device="cpu", model=None, shaped=lambda images: images, **options):
    """`shaped` turns a batch of `batches` into one that the model takes."""
    if model is None:
        model = tiny_model(kind) if kind else model_for(method)
    adapter = adapters.create(method, model.to(device), **usual_options(method) | options)
    if "source images" in adapter.needs:
        adapter.calibrate((shaped(images), torch.arange(16) % 10) for images in batches(2, seed=2))
    return adapter


def outputs(adapter, stream):
    return torch.stack([adapter(images) for images in stream])


@every_method
@pytest.mark.parametrize("check", checks.CHECKS, ids=lambda check: check.__name__)
def test_the_checks_that_users_run(method, check):
    model = partial(model_for, method, tiny_model if method == "note" else shallow_cnn)  # for a rare branch of NOTE
    trial = checks.Trial(METHODS[method], usual_options(method), model, steps=2 if method == "memo" else 6)
    if check is checks.logit_adjustment_reaches_the_loss and method not in LEARNERS:
        with pytest.raises(checks.NotApplicable):
            check(trial)
    else:
        check(trial)


@every_method
def test_a_vit_predicts_resumes_and_resets_exactly(method):
    adapter, restored = create(method, "vit"), create(method, "vit")
    stream = batches(3, size=3 if method == "memo" else 16)
    first, state = adapter(stream[0]), adapter.state_dict()
    adapter.predict(stream[2])
    assert same_state(adapter.state_dict(), state)
    restored.load_state_dict(state)
    assert torch.equal(outputs(restored, stream[1:]), outputs(adapter, stream[1:]))
    assert same_state(restored.state_dict(), adapter.state_dict())
    assert method not in LEARNERS or adapter.updates > 0
    adapter.reset()
    assert torch.equal(adapter(stream[0]), first)


@every_method
def test_predicting_first_settles_nothing(method):
    looked, plain, (images,) = create(method), create(method), batches(1)
    options, state = looked.options, looked.state_dict()
    looked.predict(images[:2])
    assert looked.options == options
    assert same_state(looked.state_dict(), state)
    assert torch.equal(looked(images), plain(images))
    assert looked.options == plain.options


@every_method
def test_the_state_keeps_its_addresses(method):
    growing = {"t3a": {"supports_per_class": -1}, "dpcore": {"known_ratio": 0}}
    adapter, stream = create(method, **growing.get(method, {})), batches(3, size=8)
    adapter(stream[0])
    before = {name: (tensor.shape, tensor.data_ptr()) for name, tensor in adapter.assembly.state.live().items()}
    adapter(stream[1])
    adapter.load_state_dict(adapter.state_dict())
    after = {name: (tensor.shape, tensor.data_ptr()) for name, tensor in adapter.assembly.state.live().items()}
    grown = {
        "t3a": {"supports", "labels", "entropies"},
        "dpcore": {"prompts", "statistics"},
        "reservoir": {"domains.sample"},
    }.get(method, set())
    assert {name for name in before if before[name] != after[name]} == grown
    assert adapter.clock == adapter.steps == 2


@every_method
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("device", DEVICES)
def test_a_long_stream_of_one_class_stays_finite(method, precision, device):
    """A prior that is not floored underflows within 50 steps. MEMO carries nothing else from step to step."""
    is_emulated = (device, precision) == ("cpu", "bf16")  # and so slow, on most CPUs
    model = model_for(method, shallow_cnn if is_emulated else tiny_model)
    options = {"n_views": 1} if method == "cotta" else {}
    adapter = create(method, model=model, device=device, precision=precision, **options)
    steps = 500 if method in ("tent", "sar", "delta") else 60
    stream = 0.9 * batches(1, size=1) + 0.1 * batches(steps, size=1 if method == "memo" else 4)
    assert outputs(adapter, stream).isfinite().all()
    assert all(tensor.isfinite().all() for tensor in adapter.state_dict().values())


@every_method_for_a_cnn
def test_one_image_is_served_even_by_a_batchnorm1d(method):
    model = tiny_model()
    model.fc = nn.Sequential(nn.BatchNorm1d(48), model.fc)
    adapter, (images,) = create(method, model=model), batches(1)
    for size in (2, 1, 3):
        logits = adapter(images[:size])
        assert logits.shape == (size, 10)
        assert logits.isfinite().all()


def test_a_lone_value_takes_the_stored_statistics_with_a_warning():
    model = nn.Sequential(nn.Flatten(), nn.Linear(768, 6), nn.BatchNorm1d(6), nn.Linear(6, 10)).eval()
    image = batches(1)[0, :1]
    expected = model(image)
    with pytest.warns(AdaptersWarning, match="too small for batch statistics"):
        torch.testing.assert_close(adapters.create("norm", model)(image), expected)


@every_method
def test_scored_as_deployed_no_image_affects_another(method):
    adapter, (stream, holdout) = create(method), batches(2, size=8)
    adapter(stream)
    with adapter.statistics_of(stream):
        together, apart = adapter.predict(holdout), torch.cat([adapter.predict(part) for part in holdout.split(4)])
    # These post-process a batch as a whole, so a run scores their hold-out one image at a time.
    assert torch.allclose(together, apart, atol=1e-3) == (method not in ("lame", "stata", "roid", "cmf", "asr"))


@every_learner
def test_the_callers_modes_change_nothing(method):
    plain, disturbed = create(method), create(method)
    for images in batches(2):
        disturbed.model.train()
        with torch.inference_mode():
            logits = disturbed(images.clone())
        assert torch.equal(logits, plain(images))


@pytest.mark.parametrize(("saver", "loader"), [("eta", "roid"), ("eta", "rdumb"), ("tent", "rpl"), ("source", "norm")])
def test_the_state_of_another_method_is_refused(saver, loader):
    adapter = create(saver)
    adapter(batches(1)[0])
    with pytest.raises(AdaptersError, match=f"(?i)another method: {saver}"):
        create(loader).load_state_dict(adapter.state_dict())


@pytest.mark.parametrize("method", ["tent", "t3a"])
def test_the_state_of_another_model_is_refused(method):
    adapter = create(method)
    adapter(batches(1)[0])
    with pytest.raises(AdaptersError, match="does not match"):
        create(method, "vit").load_state_dict(adapter.state_dict())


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
