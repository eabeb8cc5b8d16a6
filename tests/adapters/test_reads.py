"""A result is outdated by the files that a user's code reads, and by no others."""

import importlib
import sys

import pytest

import adapters
from adapters import AdaptersError

MODEL = """
import importlib, json, os
from functools import cache
from pathlib import Path
from tests.adapters.tiny import tiny_model

HERE = Path(__file__).parent
{setup}

def build():
    model, sign = tiny_model(), {sign}
    model.register_forward_hook(lambda module, inputs, logits: logits * sign)
    return model
"""
METHOD = """
from pathlib import Path
import adapters

LOG = Path(__file__).with_name("log.txt")

class Own(adapters.METHODS["tent"]):
    def {hook}(self, *images):
        self.sign = int({path}.read_text())
        with LOG.open("a") as log:
            log.write(".")
        return super().{hook}(*images)
"""
READ = "json.loads(next(HERE.glob('sign.*')).read_text())"  # no string in the code names the file
USUAL = {"eval_points": 1, "domains": ["contrast"]}


@pytest.mark.parametrize(
    ("setup", "sign", "file", "text"),
    [
        ("", READ, "sign.json", "{}"),
        (f"SIGN = {READ}", "SIGN", "sign.json", "{}"),
        (f"@cache\ndef read(): return {READ}", "read()", "sign.json", "{}"),
        ("", "importlib.import_module('reads_' + 'helper').SIGN", "reads_helper.py", "SIGN = {}"),
    ],
)
def test_what_a_model_reads(setup, sign, file, text, run, tmp_path):
    (tmp_path / "model.py").write_text(MODEL.format(setup=setup, sign=sign))
    (tmp_path / file).write_text(text.format(" 1"))
    settings = USUAL | {"model": f"{tmp_path}/model.py:build", "method": "source", "out": tmp_path / "r"}
    before = run(**settings)
    (tmp_path / "notes.json").write_text("{}")
    assert run(**settings) == before
    (tmp_path / file).write_text(text.format("-1"))
    with pytest.raises(AdaptersError, match="different run"):
        run(**settings)
    assert run(**settings, overwrite=True).domains != before.domains


@pytest.mark.parametrize(
    ("hook", "path"), [("start", "next(LOG.parent.glob('*/sign.*'))"), ("adapt", "(LOG.parent / 'set' / 'sign.cfg')")]
)
def test_what_a_method_reads_but_not_what_it_writes(hook, path, run, tmp_path):
    (tmp_path / "method.py").write_text(METHOD.format(hook=hook, path=path))
    (tmp_path / "set").mkdir()
    (tmp_path / "set" / "sign.cfg").write_text("1")
    settings = USUAL | {"method": f"{tmp_path}/method.py:Own", "out": tmp_path / "r"}
    before = run(**settings)
    assert run(**settings) == before
    (tmp_path / "set" / "sign.cfg").write_text("2")
    with pytest.raises(AdaptersError, match="different run"):
        run(**settings)


def test_a_number_from_the_environment(run, tmp_path, monkeypatch):
    setup = "from torch import nn\nclass Net(nn.Sequential):\n  def __init__(self):\n    super().__init__(tiny_model())"
    (tmp_path / "model.py").write_text(MODEL.format(setup=f"{setup}; self.scale = int(os.environ['SCALE'])", sign=1))
    settings = USUAL | {"model": f"{tmp_path}/model.py:Net", "method": "source", "out": tmp_path / "r"}
    monkeypatch.setenv("SCALE", "1")
    run(**settings)
    monkeypatch.setenv("SCALE", "2")
    with pytest.raises(AdaptersError, match="other weights or code for the model"):
        run(**settings)


@pytest.fixture
def projects(tmp_path, monkeypatch):
    """Two with the same file names, whose factories import a neighbour only when they are called."""
    monkeypatch.setattr(sys, "path", sys.path[:])
    for name, gain in [("a", 1), ("b", 2)]:
        (tmp_path / name).mkdir()
        (tmp_path / name / "late_settings.py").write_text(f"GAIN = {gain}")
        (tmp_path / name / "net.py").write_text(
            "import torch\ndef net():\n  from late_settings import GAIN\n"
            "  model = torch.nn.Sequential(torch.nn.Flatten())\n"
            "  model.gain = GAIN\n  return model"
        )
    yield lambda name: adapters.load_model(f"{tmp_path / name}/net.py:net").gain
    sys.modules.pop("late_settings", None)


def test_each_project_gets_its_own_neighbours(projects):
    assert [projects(name) for name in "aba"] == [1, 2, 1]


def test_the_callers_module_of_the_same_name_is_neither_used_nor_replaced(projects, tmp_path):
    sys.path.insert(0, str(tmp_path / "a"))
    callers = importlib.import_module("late_settings")
    assert projects("a") == 1
    with pytest.raises(AdaptersError, match="Rename one"):
        projects("b")
    assert sys.modules["late_settings"] is callers
