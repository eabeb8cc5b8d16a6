"""A result is reused only while all that decided it is the same."""

import shutil
import subprocess
import sys
from itertools import combinations

import pytest
import torch

from adapters import METHODS, AdaptersError, entropy
from adapters.core.part import Component
from adapters.parts import LogitAdjustment, Novelty
from adapters.results.spec import Role, RunSpec
from adapters.runs.ready import Ready
from tests.adapters import revisions
from tests.adapters.tiny import MODEL, tiny_model
from tests.shared import ROOT

MODELS = """
from tests.adapters.tiny import tiny_model

def first():
    import identity_helper
    model = tiny_model()
    model.register_forward_hook(lambda module, inputs, logits: logits * identity_helper.SIGN)
    return model

second = first
"""


def test_a_users_files_names_and_weights_are_covered(run, tmp_path):
    (tmp_path / "models.py").write_text(MODELS)
    (helper := tmp_path / "identity_helper.py").write_text("SIGN = +1")
    torch.save(tiny_model(seed=1).state_dict(), tmp_path / "w.pt")
    usual = {"model": f"{tmp_path}/models.py:first", "method": "source", "eval_points": 1, "out": tmp_path / "r"}
    before = run(**usual)
    assert run(**usual) == before
    for change in ({"model": f"{tmp_path}/models.py:second"}, {"weights": tmp_path / "w.pt"}):
        with pytest.raises(AdaptersError, match="other weights or code for the model"):
            run(**usual | change)
    helper.write_text("SIGN = -1")
    with pytest.raises(AdaptersError, match="other weights or code for the model"):
        run(**usual)
    assert run(**usual, overwrite=True).domains != before.domains


@pytest.mark.filterwarnings("ignore::adapters.AdaptersWarning")
@pytest.mark.parametrize("name", revisions.CASES)
def test_numbers_move_only_with_a_revision(name):
    revisions.require_new_revision(name, now := revisions.measured(name))
    assert now["revision"] == revisions.stored()[name]["revision"], "Run python -m tests.adapters.revisions"


def test_the_stored_numbers_tell_every_method_from_every_other():
    for (first, one), (second, other) in combinations(revisions.stored().items(), 2):
        assert one["numbers"] != pytest.approx(other["numbers"], abs=1e-3), (first, second)


def test_a_changed_method_needs_a_new_revision(monkeypatch):
    monkeypatch.setattr("adapters.methods.tent.entropy", lambda logits: 1.1 * entropy(logits))
    with pytest.raises(AssertionError, match="Raise `revision`"):
        revisions.require_new_revision("tent", revisions.measured("tent"))
    monkeypatch.setattr(METHODS["tent"], "revision", 2)
    revisions.require_new_revision("tent", revisions.measured("tent"))


@pytest.mark.parametrize(
    ("raised", "outdates"),
    [(Component, True), (METHODS["eta"], True), (LogitAdjustment, True), (Novelty, True), (METHODS["sar"], False)],
)
def test_a_revision_outdates_the_runs_that_it_bears_on(run, monkeypatch, raised, outdates):
    settings = {"method": "eata", "la": True, "domains": ["contrast"], "eval_points": 1}
    before = run(**settings)
    monkeypatch.setattr(raised, "revision", 99)
    assert (run(**settings).key != before.key) == outdates


def test_an_edit_or_a_release_outdates_nothing(run, benchmark, tmp_path):
    shutil.copytree(ROOT / "adapters", tmp_path / "adapters", ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("methods/tent.py", "core/weights.py"):
        with (tmp_path / "adapters" / file).open("a") as code:
            code.write("edited = True\n")
    script = f"""
import importlib.metadata, sys, torch, adapters
real = importlib.metadata.version
importlib.metadata.version = lambda name: "99" if name == "tta-streams" else real(name)
settings = dict(model={MODEL!r}, method="tent", batch_size=16, eval_points=4, device="cpu")
print(adapters.run(sys.argv[1], out="r", **settings).key)
assert adapters.core.weights.edited
"""
    done = subprocess.run([sys.executable, "-c", script, benchmark.path], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout.strip()) == (0, run().key), done.stderr


CHANGES = {
    "model": f"{revisions.__file__}:model",
    "method": "norm",
    "la": True,
    "parts": [f"{ROOT}/tests/adapters/test_parts.py:Halving"],
    "options": {"lr": 0.5},
    "domains": ["contrast"],
    "batch_size": 8,
    "eval_points": 3,
    "holdout_stats": "stream",
    "holdout_share": 0.5,
    "drift": True,
    "save_model": True,
    "device": "auto",
    "precision": "bf16",
    "seed": 1,
    "memory": 0,
    "record": False,
    "tracker": "tensorboard",
}
TESTED_ELSEWHERE = {"benchmark", "weights", "trajectory", "clean_images", "mask_outputs", "compile"}


@pytest.mark.parametrize("name", sorted(RunSpec.model_fields.keys() - TESTED_ELSEWHERE))
def test_an_options_role_is_its_place_in_the_key(benchmark, name):
    usual = {"benchmark": str(benchmark.path), "model": MODEL, "method": "tent", "batch_size": 16}
    change = {name: CHANGES[name]} | ({"warmup": 0} if name == "la" else {})
    before, after = (Ready(RunSpec.parse(**given), torch.device("cpu")) for given in (usual, usual | change))
    assert (after.key != before.key) == (name in RunSpec.names(Role.ADAPTING, Role.SCORING))
    assert (after.key == before.key) == (name in RunSpec.names(Role.PLACEMENT, Role.OUTPUT))
