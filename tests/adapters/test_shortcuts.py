"""The passes that a run spares, each against the plain way."""

from contextlib import contextmanager

import pandas as pd
import pytest
import torch
from torch import nn

import adapters
from adapters.core.speed.folding import PROBE, folded, is_independent
from adapters.models.classifier import Classifier
from adapters.results.record import PREDICTIONS, STEPS
from adapters.results.spec import RunSpec
from adapters.runs.runner import Run
from tests.adapters.test_methods import BUSY, create, outputs
from tests.adapters.tiny import MODEL, batches, tiny_model

pytestmark = pytest.mark.filterwarnings("ignore::adapters.AdaptersWarning")
IMAGES = batches(1, seed=1)[0]


class Branching(nn.Module):
    def __init__(self, join):
        super().__init__()
        torch.manual_seed(0)
        self.join, self.head = join, nn.Linear(8, 10)
        self.convolution, self.norm = nn.Conv2d(3, 8, 3, padding=1, padding_mode="reflect"), nn.BatchNorm2d(8)
        for values in (self.norm.running_mean, self.norm.running_var, *self.norm.parameters()):
            values.data.uniform_(0.5, 2)

    def forward(self, images):
        return self.head(self.join(self, images).relu().mean((2, 3)))


JOINS = {
    "plain": (lambda m, x: m.norm(m.convolution(x)), 1),
    "used twice": (lambda m, x: m.norm(y := m.convolution(x)) + y, 0),
    "changed between": (lambda m, x: m.norm(m.convolution(x).relu_()), 0),
    "run twice": (lambda m, x: m.norm(m.convolution(x)) + m.convolution(1 - x), 0),
}


@contextmanager
def counting():
    """The size of each batch that a model is run on."""
    sizes, call = [], Classifier.__call__
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Classifier, "__call__", lambda self, x, *more: sizes.append(len(x)) or call(self, x, *more))
        yield sizes


def assert_folds(adapter, layers):
    plain = adapter.predict(IMAGES)
    with folded(adapter.predictor, IMAGES) as count:
        torch.testing.assert_close(adapter.predict(IMAGES), plain)
    assert count == layers
    assert torch.equal(adapter.predict(IMAGES), plain)


@pytest.mark.parametrize("case", JOINS)
def test_only_what_keeps_the_logits_is_folded(case):
    join, layers = JOINS[case]
    adapter = create("source", model=Branching(join))
    adapter.prepare(IMAGES.shape)
    assert_folds(adapter, layers)


@pytest.mark.parametrize(("method", "layers"), [("norm_ema", 5), ("rotta", 5), ("tribe", 5), ("unmix", 0)])
def test_adapted_statistics_are_folded_unless_each_image_has_its_own(method, layers):
    outputs(adapter := create(method), batches(2))
    assert_folds(adapter, layers)


DISGUISES = {
    "none": lambda z: z,
    "one masked": lambda z: z.masked_fill(torch.arange(10) == 9, -1e9),
    "most masked": lambda z: z.masked_fill(torch.arange(10) > 1, -torch.inf),
    "offset": lambda z: z + 3e4,
    "tiny": lambda z: z / 1e6,
}


@pytest.mark.parametrize("disguise", DISGUISES)
@pytest.mark.parametrize("strength", [0, 0.1])
def test_no_scale_of_the_logits_hides_what_a_shortcut_would_change(disguise, strength):
    def network(join):
        (model := Branching(join)).register_forward_hook(lambda _, __, logits: DISGUISES[disguise](logits))
        (adapter := create("source", model=model)).prepare(IMAGES.shape)
        return adapter.network

    def skipping(m, x):
        return m.norm(y := m.convolution(x)) + (strength * y if strength else 0)

    with folded(network(skipping), IMAGES) as count:
        assert count == (not strength)
    mixing = network(lambda m, x: m.norm(m.convolution(x - strength * x.mean(0))))
    assert is_independent(mixing, IMAGES) == (not strength)


def test_a_model_that_mixes_images_itself_is_noticed():
    unstored = tiny_model()
    unstored.layer2[1] = nn.BatchNorm2d(32, track_running_stats=False)
    for model, expected in [(tiny_model(), True), (unstored, False)]:
        (adapter := create("source", model=model)).prepare(IMAGES.shape)
        assert is_independent(adapter.network, IMAGES) == expected


@pytest.mark.parametrize(
    ("method", "options"),
    [
        *((name, {}) for name in ("source", "lame", "t3a", "neo", "stata", "tda", "rotta", "zero", "memo")),
        ("tent", {"holdout_stats": "stream"}),
    ],
)
def test_a_run_predicts_as_it_does_without_them(run, tmp_path, method, options):
    work, tables, passes = {}, {}, {}
    for on in (True, False):
        with counting() as work[on]:
            run(method=method, shortcuts=on, batch_size=8, out=tmp_path / str(on), **BUSY.get(method, {}), **options)
        tables[on] = pd.read_parquet(tmp_path / str(on) / PREDICTIONS)
        passes[on] = pd.read_parquet(tmp_path / str(on) / STEPS)[["forward", "backward"]]
    pd.testing.assert_frame_equal(tables[True], tables[False], rtol=1e-4, atol=1e-6)
    pd.testing.assert_frame_equal(passes[True], passes[False])
    if adapters.METHODS[method].is_episodic:
        assert len(work[True]) < 0.75 * len(work[False])
    if adapters.METHODS[method].fixed_model:
        spared, plain = (sum(size for size in work[on] if size > PROBE) for on in (True, False))
        assert spared < 0.5 * plain
    if method == "rotta":
        assert max(work[True]) == 20 > max(work[False])  # the whole hold-out at once


def test_only_steps_that_ran_the_model_are_timed(run, tmp_path):
    run(method="source", out=tmp_path / "r", domains=["contrast"])
    steps = pd.read_parquet(tmp_path / "r" / STEPS)
    assert list(steps.seconds.notna()) == [True] * 5 + [False] * 8
    assert (steps.forward == 1).all()


def test_a_users_subclass_runs_its_model_on_what_it_likes(run, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from adapters.methods.frozen import Source\n\n"
        "class Inverted(Source):\n    def infer(self, images):\n        return self.network(1 - images)\n"
    )
    tables = []
    for on in (True, False):
        run(method=f"{tmp_path / 'mine.py'}:Inverted", shortcuts=on, out=tmp_path / str(on), domains=["contrast"])
        tables.append(pd.read_parquet(tmp_path / str(on) / PREDICTIONS))
    pd.testing.assert_frame_equal(*tables, check_exact=True)


def test_a_resumed_run_recalls_the_same_numbers(run, benchmark, tmp_path, steps_taken):
    settings = {"model": MODEL, "method": "t3a", "batch_size": 16, "eval_points": 4, "device": "cpu"}
    shown = []

    def advance(images):
        shown.append(images)
        if len(shown) == 9:
            raise KeyboardInterrupt

    (tmp_path / "resumed").mkdir()
    with pytest.raises(KeyboardInterrupt):
        Run(RunSpec.parse(benchmark=str(benchmark.path), **settings), torch.device("cpu")).execute(
            tmp_path / "resumed", advance
        )
    for name in ("resumed", "whole"):
        run(**settings, out=tmp_path / name)
    assert len(steps_taken) == 9 + (26 - 7) + 26
    assert (tmp_path / "resumed" / PREDICTIONS).read_bytes() == (tmp_path / "whole" / PREDICTIONS).read_bytes()
