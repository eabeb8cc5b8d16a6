"""A result is reused only while all that decided it is the same."""

import shutil
import subprocess
import sys

import pytest
import torch

from adapters import AdaptersError
from tests.adapters.tiny import tiny_model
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


def test_our_code_is_covered_but_not_its_comments_or_other_methods(tmp_path):
    shutil.copytree(ROOT / "adapters", tmp_path / "adapters", ignore=shutil.ignore_patterns("__pycache__"))
    script = """
import adapters
from adapters import provenance
for file, text in [("methods/sar.py", "x = 1"), ("methods/tent.py", "# x"), ("methods/tent.py", "x = 1"),
                   ("core/weights.py", "x = 1")]:
    before = provenance.our_code(adapters.METHODS["tent"])
    with open(f"adapters/{file}", "a") as source:
        source.write(text + "\\n")
    provenance._statements.cache_clear()
    print(before != provenance.our_code(adapters.METHODS["tent"]))
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["False", "False", "True", "True"]
