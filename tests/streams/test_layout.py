"""What may import what."""

import ast
import subprocess
import sys

from streams.datasets import BUILT_IN
from tests.shared import ROOT

DOWNWARDS = ["cli", "interop", "hub", "building", "store", "sources", "plan", "datasets", "corruptions"]
SOURCES = {path: ast.parse(path.read_bytes()) for path in (ROOT / "streams").glob("*/**/*.py")}

# Runs a script or the command line as if only the base install were there.
BASE_INSTALL = """
import runpy, sys
absent = "boltons datasets filelock huggingface_hub joblib numba platformdirs pyarrow rich tenacity torch typer"
sys.modules.update(dict.fromkeys(absent.split()))
runpy.run_path(sys.argv[1]) if sys.argv[1:] else __import__("streams.cli").cli.main()
"""


def test_a_folder_imports_only_from_those_below_it():
    for path, tree in SOURCES.items():
        above = DOWNWARDS[: DOWNWARDS.index(path.relative_to(ROOT).parts[1])]
        modules = [node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
        assert not [
            name for name in modules if name == "streams" or name.startswith(tuple(f"streams.{a}" for a in above))
        ], path


def test_only_its_own_record_names_a_dataset():
    for path, tree in SOURCES.items():
        texts = {node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)}
        assert texts & BUILT_IN.keys() <= {path.stem}, path


def test_the_base_install_reads_and_says_how_to_get_the_rest():
    subprocess.run([sys.executable, "-c", BASE_INSTALL, ROOT / "tests" / "reading.py"], check=True)
    done = subprocess.run([sys.executable, "-c", BASE_INSTALL], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert done.stderr.endswith('-m pip install "tta-streams[build]"\n')
