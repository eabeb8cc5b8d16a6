"""What may import what."""

import ast
import re

import pytest

import adapters
import streams
from tests.shared import ROOT

DOWNWARDS = ["cli", "report", "studies", "runs", "guard", "results", "methods", "parts", "core", "models"]


def imports(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), path
            yield from (".".join(filter(None, [getattr(node, "module", None), name.name])) for name in node.names)


def home(name):
    """Where one of the package's own names is defined."""
    return f"adapters.{adapters._HOMES[own]}" if (own := name.removeprefix("adapters.")) in adapters._HOMES else name


@pytest.mark.parametrize("folder", DOWNWARDS[1:])
def test_a_folder_imports_only_from_those_below_it(folder):
    above = tuple(f"adapters.{name}" for name in DOWNWARDS[: DOWNWARDS.index(folder)])
    files = set((ROOT / "adapters" / folder).rglob("*.py"))
    assert files
    assert not [(file.name, name) for file in files for name in imports(file) if home(name).startswith(above)]


def test_adapters_uses_only_the_public_names_of_streams():
    for file in (ROOT / "adapters").rglob("*.py"):
        nodes = [node for node in ast.walk(ast.parse(file.read_bytes())) if isinstance(node, ast.Attribute)]
        used = {node.attr for node in nodes if getattr(node.value, "id", "") == "streams"}
        used |= {name.removeprefix("streams.") for name in imports(file) if name.startswith("streams.")}
        assert used <= {*streams.__all__, "__file__"}, file


def test_streams_never_imports_adapters():
    assert not [f for f in (ROOT / "streams").rglob("*.py") if any(n.startswith("adapters") for n in imports(f))]


def test_methods_and_parts_get_the_seed_only_from_the_assembly():
    """Or a sweep would take their runs for ones that ignore it, and copy them from seed to seed."""
    files = [file for folder in ("methods", "parts") for file in (ROOT / "adapters" / folder).rglob("*.py")]
    assert not [file.name for file in files if re.search(r"\.seed\b(?!\()", file.read_text(encoding="utf-8"))]


def test_t3a_is_short_and_needs_only_public_names():
    file = ROOT / "adapters" / "methods" / "t3a.py"
    assert len(file.read_bytes().splitlines()) < 50
    assert not re.findall(r"\.(_\w+)", file.read_text(encoding="utf-8"))
