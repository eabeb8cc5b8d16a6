"""What decides an answer: the weights and options behind a state, the seed, and nothing from another domain."""

import random

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import adapters
from adapters import AdaptersError, AdaptersWarning
from adapters.core.process import Draws
from adapters.results.record import PREDICTIONS
from tests.adapters.test_methods import create, outputs
from tests.adapters.tiny import batches, tiny_model

pytestmark = pytest.mark.filterwarnings("ignore::adapters.AdaptersWarning")
STREAM = batches(2)


def state_of(method, **options):
    (adapter := create(method, **options))(STREAM[0])
    return adapter.state_dict()


@pytest.mark.parametrize("method", ["source", "tent", "cotta"])
@pytest.mark.parametrize("name", ["layer1.0.weight", "stem.1.bias", "layer2.1.running_var"])
def test_a_state_knows_its_weights(method, name):
    state, retrained = state_of(method), tiny_model()
    retrained.state_dict()[name].view(-1)[5] += 1e-3
    adapter = create(method, model=retrained)
    with pytest.raises(AdaptersError, match="other weights"):
        adapter.load_state_dict(state)
    assert adapter.steps == 0
    adapter.load_state_dict(state, strict=False)
    assert adapter.steps == 1


@pytest.mark.parametrize(
    ("method", "ours", "theirs"),
    [
        ("tent", {"lr": 0.1}, {}),
        ("tent", {"tau": 2}, {}),
        ("tent", {"kept_outputs": (1, 2)}, {"kept_outputs": (1, 3)}),
        ("tent", {"window": 8, "pan": True}, {"pan": True}),
        ("norm_alpha", {"alpha": 0.5}, {}),
    ],
)
def test_a_state_knows_its_options(method, ours, theirs):
    with pytest.raises(AdaptersError, match=f"saved with {next(iter(ours))}="):
        create(method, **ours).load_state_dict(state_of(method, **theirs))


def test_a_state_moves_between_wrappers_layouts_and_ways_of_working():
    model = nn.DataParallel(tiny_model().to(memory_format=torch.channels_last))
    adapter = create("tent", model=model, precision="bf16", save_memory=False, logit_adjustment=False, tau=3)
    adapter.load_state_dict(state := state_of("tent", logit_adjustment=False))
    assert torch.equal(adapter.weights.values, state["weights.values"])
    assert not torch.equal(adapter.weights.values, adapter.weights.source)


class Noise(nn.Module):
    def __init__(self, draw):
        super().__init__()
        self.draw = draw

    def forward(self, images):
        return images + 0.1 * self.draw()


class Centring(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("centre", torch.zeros(()))

    def forward(self, images):
        self.centre = 0.9 * self.centre + 0.1 * images.detach().mean()
        return images - self.centre


def noisy(draw=lambda: torch.randn(16)):
    return nn.Sequential(Noise(draw), tiny_model())


def with_own_generator():
    generator = np.random.default_rng(0)
    return noisy(lambda: generator.random())


def centring():
    return nn.Sequential(Centring(), tiny_model())


@pytest.mark.parametrize("draw", [lambda: torch.randn(16), lambda: np.random.rand(), lambda: random.random() < 0.5])
def test_the_seed_decides_what_a_model_draws(draw):
    def logits(seed):
        adapter = create("rotta", model=noisy(draw), seed=seed)
        draw()  # the caller's generators are somewhere else each time
        before = Draws()
        first = torch.cat([adapter.predict(STREAM[0])[None], outputs(adapter, STREAM), outputs(adapter, STREAM)])
        adapter.export()
        assert not before.have_moved()
        return first

    assert torch.equal(logits(1), logits(1))
    assert not torch.equal(logits(1), logits(2))


class Drawing(adapters.METHODS["tent"]):
    calibration_images = 16

    def __init__(self, model, **options):
        self.first = torch.rand(10)
        super().__init__(model, **options)

    def start(self):
        self.keep(bias=torch.rand(10) + self.first)

    def study(self, batches):
        self.bias = self.bias + torch.rand(10) + 5 * batches[0][0].mean() * torch.arange(10)

    def infer(self, images):
        return super().infer(images) + self.bias + torch.rand(10)


@pytest.mark.parametrize(
    "settings",
    [
        {"model": f"{__file__}:noisy", "method": "source"},
        {"model": f"{__file__}:with_own_generator"},
        {"model": f"{__file__}:centring"},
        {"method": f"{__file__}:Drawing"},
    ],
    ids=lambda settings: next(iter(settings.values())).rpartition(":")[2],
)
def test_a_domain_is_the_same_alone_and_without_shortcuts(run, tmp_path, settings):
    run(**settings, eval_points=1, out=tmp_path / "both")
    random.random(), np.random.rand(), torch.rand(1)
    run(**settings, eval_points=1, out=tmp_path / "alone", domains=["contrast"], shortcuts=False)
    both, alone = (pd.read_parquet(tmp_path / name / PREDICTIONS) for name in ("both", "alone"))
    pd.testing.assert_frame_equal(both[both.domain == "contrast"].reset_index(drop=True), alone, check_exact=True)


def test_a_model_with_state_of_its_own_is_named_and_left_as_it_was():
    with pytest.warns(AdaptersWarning, match="changes as it runs"):
        adapters.create("tent", model := centring()).prepare(STREAM[0].shape)
    assert model[0].centre == 0


def test_a_buffer_that_the_first_pass_fills_stays_filled():
    class Caching(Centring):
        is_filled = False

        def forward(self, images):
            if not self.is_filled:
                self.centre, self.is_filled = self.centre + 0.5, True
            return images - self.centre

    adapter = create("source", model=nn.Sequential(Caching(), tiny_model()))
    torch.testing.assert_close(adapter(STREAM[0]), tiny_model().eval()(STREAM[0] - 0.5), atol=1e-4, rtol=0)
    assert not adapter.network.has_own_state


def test_a_learner_takes_pans_options():
    given = {"window": 8, "probe_depth": 0.2, "feedback": 1, "gate": False, "anchor": 0.5, "overshoot": 0}
    learner, pan = create("tent", pan=True, lr=0, **given), create("pan", **given)
    torch.testing.assert_close(outputs(learner, STREAM), outputs(pan, STREAM), atol=1e-3, rtol=0)
    assert dict(learner.pan.options).items() >= given.items()
    assert learner.options.model_dump().items() >= given.items()
    assert "window" not in create("tent").assembly.choices.in_use()
    with pytest.raises(AdaptersError, match="window is a setting of pan"):
        create("tent", window=8)
    with pytest.raises(AdaptersError, match="window"):
        create("tent", pan=True, window=0)
