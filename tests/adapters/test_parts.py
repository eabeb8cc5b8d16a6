"""The doors for code from outside the package: a part for any method, and a method that adds parameters."""

import re
import shutil

import pytest
import torch
from pydantic import create_model
from torch import nn

import adapters
from adapters import AdaptersError, AdaptersWarning, Learner, entropy
from adapters.guard import checks
from adapters.parts import LogitAdjustment, Part
from tests.adapters.test_methods import outputs
from tests.adapters.tiny import MODEL, batches, same_state, tiny_model
from tests.shared import ROOT

STREAM = batches(3)


class Centring(Part):
    """Takes the running mean of the logits off every prediction."""

    class Options(Part.Options):
        centring_rate: float = 0.5

    def start(self, adapter):
        self.keep(centre=torch.zeros(adapter.classes, device=adapter.device), seen=adapter.clock)

    def before_step(self, images):
        self.seen = self.seen + len(images)

    def after_step(self, images, logits):
        self.centre = self.centre.lerp(logits.detach().mean(0), self.options.centring_rate)
        return logits - self.centre

    def after_predict(self, images, logits):
        return logits - self.centre


class Halving(Part):
    def adjust(self, logits):
        return logits / 2


class Forgetful(Part):
    def start(self, adapter):
        self.earlier = []

    def after_step(self, images, logits):
        self.earlier.append(logits.detach().mean(0))
        return logits - sum(self.earlier)


@pytest.mark.parametrize("method", ["source", "tent", "rotta", "pan"])
def test_a_part_from_outside_joins_any_method(method):
    plain = adapters.create(method, tiny_model())
    centred = adapters.create(method, tiny_model(), parts=[Centring], centring_rate=1)
    for images in STREAM[:2]:
        logits = plain(images)
        torch.testing.assert_close(centred(images), logits - logits.mean(0))
    torch.testing.assert_close(centred.predict(STREAM[2]), plain.predict(STREAM[2]) - logits.mean(0))
    assert centred.centring.seen == 32


@pytest.mark.parametrize("check", checks.CHECKS, ids=lambda check: check.__name__)
def test_it_is_reset_saved_and_combined_with_ours(check):
    check(checks.Trial(adapters.METHODS["tent"], {"parts": [Centring], "pan": True}, tiny_model, steps=2))


def test_a_part_can_change_what_a_method_learns_from():
    class Halved(Learner):
        def adapt(self, images):
            self.descend(entropy((logits := self.network(images)) / 2).mean())
            return logits

    by_part, by_hand = adapters.create("tent", tiny_model(), [Halving]), adapters.create(Halved, tiny_model())
    assert torch.equal(outputs(by_part, STREAM), outputs(by_hand, STREAM))
    with pytest.raises(AdaptersError, match="saved with parts="):
        adapters.create("tent", tiny_model(), [type("Idle", (Part,), {})]).load_state_dict(by_part.state_dict())


def test_a_part_that_raises_undoes_the_step():
    class Failing(Part):
        def after_step(self, images, logits):
            raise KeyboardInterrupt

    session = adapters.create("tent", tiny_model(), [Centring, Failing], logit_adjustment=True)
    session.prepare(STREAM[0].shape)
    before = session.state_dict()
    with pytest.raises(KeyboardInterrupt):
        session(STREAM[0])
    assert same_state(session.state_dict(), before)


def test_a_run_names_keys_and_watches_a_part(run, tmp_path):
    shutil.copy(__file__, file := tmp_path / "mine.py")
    settings = {"method": "source", "parts": [f"{file}:Centring"], "out": tmp_path / "r"}
    result = run(**settings, centring_rate=0.25)
    assert (result.options["parts"], result.options["centring_rate"]) == (["Centring"], 0.25)
    assert len(set(result.domains["contrast"].curve.all)) > 1
    assert adapters.score(tmp_path / "r", out=tmp_path / "again").domains == result.domains
    file.write_text(file.read_text().replace("self.centre.lerp", "self.centre.clone().lerp"))
    with pytest.raises(AdaptersError, match="other code for a part"):
        run(**settings, centring_rate=0.25)
    both, alone = (run(method="source", parts=[f"{file}:Forgetful"], domains=names) for names in ((), ["contrast"]))
    assert both.domains["contrast"] == alone.domains["contrast"]
    assert any("forgetful.earlier" in note for note in both.notes)


def test_a_recipe_and_a_flag_take_a_part(benchmark, cli, tmp_path, monkeypatch):
    shutil.copy(__file__, tmp_path / "mine.py")
    (tmp_path / "r.toml").write_text(f"""
        benchmarks = [{{ path = "{benchmark.path}" }}]
        methods = [{{ method = "source", model = "{MODEL}", parts = ["mine.py:Centring"], centring_rate = 0.25 }}]
    """)
    flags = ["--model", MODEL, "--method", "source", "--with", "mine.py:Centring", "--set", "centring_rate=0.25"]
    for words, folder in [(["sweep", tmp_path / "r.toml"], ROOT), (["run", benchmark.path, *flags], tmp_path)]:
        monkeypatch.chdir(folder)
        done = cli(*words, "--out", tmp_path / words[0])
        assert done.returncode == 0, done.stderr
    swept, ran = (adapters.read_scores(tmp_path / name, "nll") for name in ("sweep", "run"))
    assert set(swept.option_centring_rate) == {0.25}
    assert swept.value.equals(ran.value)


def test_a_methods_own_option_is_never_taken_for_a_parts():
    class Own(adapters.METHODS["tent"]):
        class Options(Learner.Options):
            alpha: float = 7

    with pytest.warns(AdaptersWarning, match="its own alpha"):
        own = adapters.create(Own, tiny_model(), logit_adjustment=True, alpha=5)
    plain = adapters.create("tent", tiny_model(), logit_adjustment=True)
    assert torch.equal(outputs(own, STREAM), outputs(plain, STREAM))
    assert own.options.alpha == 5


def test_the_core_names_neither_of_our_parts():
    for file in (ROOT / "adapters" / "core").rglob("*.py"):
        assert not re.findall(r"(?i)\bpan\b|logit.?adjust|prior.?adjust|\bLA\b", file.read_text(encoding="utf-8")), file


class Grafting(adapters.METHODS["tent"]):
    class Options(Learner.Options):
        rank: int = 2

    def trainable(self):
        branch = nn.Sequential(nn.Conv2d(3, self.options.rank, 1), nn.BatchNorm2d(self.options.rank))
        branch.append(nn.Conv2d(self.options.rank, 3, 1))
        self.model.stem.insert(0, branch.to(self.device))
        return list(branch.parameters())


@pytest.mark.parametrize("check", checks.CHECKS, ids=lambda check: check.__name__)
def test_a_method_that_adds_parameters_keeps_every_promise(check):
    check(checks.Trial(Grafting, model=tiny_model, steps=2))


def test_parameters_are_added_once_with_the_options_and_the_seed():
    def grafted(seed):
        session = adapters.create(Grafting, model := tiny_model(), rank=5, seed=seed)
        torch.rand(next(draws))  # the caller's generator is somewhere else each time
        session.predict(STREAM[0])
        with pytest.raises(AdaptersError):
            session(STREAM[0][:, :2])
        outputs(session, STREAM)
        assert len(model.stem) == 4
        assert model.stem[0][1] in session.network.batch_norms
        assert not torch.equal(session.weights.values, session.weights.source)
        return model.stem[0][0].weight

    draws = iter([1, 2, 3])
    seen = [grafted(seed) for seed in (1, 1, 2)]
    assert len(seen[0]) == 5
    assert torch.equal(seen[0], seen[1])
    assert not torch.equal(seen[0], seen[2])


def test_a_start_that_fails_takes_the_graft_off_again():
    class Unlucky(Grafting):
        def start(self):
            if luck.pop():
                raise KeyboardInterrupt

    session, luck = adapters.create(Unlucky, model := tiny_model()), [False, True]
    with pytest.raises(KeyboardInterrupt):
        session(STREAM[0])
    assert len(model.stem) == 3
    session(STREAM[0])
    assert len(model.stem) == 4


class Prompted(Learner):
    def trainable(self):
        self.prompt = nn.Parameter(torch.zeros(self.image_shape, device=self.device))
        return [self.prompt]

    def adapt(self, images):
        self.descend(entropy(self.adjust(logits := self.network(images + self.prompt))).mean())
        return logits


def test_a_prompt_that_predictions_ignore_is_named():
    with pytest.warns(AdaptersWarning, match=r"in infer\(\)"):
        (session := adapters.create(Prompted, tiny_model()))(STREAM[0])
    assert session.prompt.any()


def test_a_parameter_made_too_late_is_named():
    class Late(Prompted):
        def trainable(self):
            return [self.prompt]

    with pytest.raises(AdaptersError, match=r"reads prompt.*before start"):
        adapters.create(Late, tiny_model())(STREAM[0])


@pytest.mark.parametrize("name", ["reset", "predict", "calibrate", "__call__"])
def test_an_override_that_would_never_run_is_refused(name):
    with pytest.raises(AdaptersError, match=f"defines {name}"):
        adapters.create(type("Own", (Prompted,), {name: lambda *_: None}), tiny_model())


class Smoothing(Part):
    class Options(Part.Options):
        alpha: float = 0.9


class Studious(Part):
    calibration_images = 16


class Adding(adapters.Adapter):
    def start(self):
        self.add(Studious())


@pytest.mark.parametrize(
    ("method", "options", "cause"),
    [
        ("tent", {"parts": [Smoothing]}, "both have an option alpha"),
        ("tent", {"parts": [type("Mine", (LogitAdjustment,), {})]}, "both have an option"),
        ("norm", {"parts": [Halving]}, "no loss for Halving"),
        (Adding, {}, "with_parts"),
        ("norm", {"window": 5}, "window"),
        ("tent", {"tau": 2}, "Add --la"),
    ],
)
def test_a_part_or_a_setting_that_could_have_no_effect_is_refused(method, options, cause):
    with pytest.raises(AdaptersError, match=cause):
        adapters.create(method, tiny_model(), **options)(STREAM[0])


@pytest.mark.parametrize("switch", ["pan", "logit_adjustment"])
def test_a_method_can_turn_a_part_on_itself(switch):
    tent = adapters.METHODS["tent"]
    by_field = type(
        "Own", (tent,), {"Options": create_model("Options", __base__=tent.Options, **{switch: (bool, True)})}
    )
    by_defaults = type("Own", (tent,), {"defaults": lambda _, setting: setting.optimizer | {switch: True}})
    expected = outputs(adapters.create(tent, tiny_model(), **{switch: True}), STREAM)
    assert not torch.equal(expected, outputs(adapters.create(tent, tiny_model()), STREAM))
    for method in (by_field, by_defaults):
        assert torch.equal(outputs(adapters.create(method, tiny_model()), STREAM), expected)


def test_parts_get_logits_from_a_method_that_gives_probabilities():
    plain = adapters.create("lame", tiny_model())(STREAM[0]).clamp(min=torch.finfo().tiny).log()
    centred = adapters.create("lame", tiny_model(), [Centring], centring_rate=1)(STREAM[0])
    torch.testing.assert_close(centred, (plain - plain.mean(0)).softmax(1))


def test_deployed_statistics_are_those_of_the_prompted_images():
    class Brightening(adapters.Adapter):
        def infer(self, images):
            return self.network(images + 0.5)

    session = adapters.create(Brightening, tiny_model())
    expected = session.predict(STREAM[0])
    with session.statistics_of(STREAM[0]):
        torch.testing.assert_close(session.predict(STREAM[0][:3]), expected[:3], atol=1e-3, rtol=0)
