"""A dataset of a user's own: in a file, or registered by a package."""

import json
import os
import re

import pytest

import streams
from streams import StreamsError
from tests.samples import command, hashes, picture, save
from tests.shared import ROOT

MANUAL = (ROOT / "docs/how-to/own-data.md").read_text("utf-8")
DEFINITION = re.search(r"```python\n(# birds\.py.*?)```", MANUAL, re.DOTALL)[1]


@pytest.fixture
def source(tmp_path):
    (tmp_path / "birds.py").write_text(DEFINITION)
    for domain in ("day", "night"):
        for label, name in enumerate(["robin", "wren", "barn_owl", "tawny_owl"]):
            for number in range(2):
                save(tmp_path / "photos" / domain / name / f"{number}.png", picture(label, number))
    return tmp_path / "photos"


def test_the_manuals_dataset_builds_and_readers_do_without_it(source, tmp_path):
    flags = ["--source", source, "--cir", 0.5, "--select", "related", "--out", "b"]
    assert command("streams", "build", "birds.py:DATASET", *flags, cwd=tmp_path).returncode == 0
    with pytest.raises(StreamsError, match=r"--dataset file\.py:DATASET"):
        streams.rebuild(tmp_path / "b", tmp_path / "again", source=source)
    streams.rebuild(tmp_path / "b", tmp_path / "again", source=source, dataset=f"{tmp_path}/birds.py:DATASET")
    assert hashes(tmp_path / "again") == hashes(tmp_path / "b")

    (tmp_path / "birds.py").unlink()
    benchmark = streams.load(tmp_path / "b")
    streams.verify(benchmark)
    assert (benchmark.domains, benchmark.class_names) == (["day", "night"], ["robin", "wren", "barn owl", "tawny owl"])
    assert benchmark.visible_classes in ([0, 1], [2, 3])
    streams.verify(streams.load(streams.export(benchmark, tmp_path / "night", format="compact", domains="night")))


@pytest.mark.parametrize("field", [("settings", "dataset"), ("facts", "default_model")])
def test_a_manifest_cannot_name_code(source, tmp_path, field):
    path = streams.build(f"{tmp_path}/birds.py:DATASET", tmp_path / "b", source=source).path / "manifest.json"
    (tmp_path / "trap.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    fields = json.loads(path.read_bytes())
    fields[field[0]][field[1]] = f"{tmp_path}/trap.py:DATASET"
    path.write_text(json.dumps(fields))
    with pytest.raises(StreamsError, match="Invalid manifest"):
        streams.rebuild(path, tmp_path / "again", source=source)
    assert not (tmp_path / "ran").exists()


def test_terms_stay_text_in_the_card(source, tmp_path):
    from markdown_it import MarkdownIt

    terms = "Mine.\n# <img src=x> [a](b) `c` *d*"
    (tmp_path / "own.py").write_text(f"import streams\nD = streams.Dataset('own', terms={terms!r})")
    built = streams.build(f"{tmp_path}/own.py:D", tmp_path / "b", source=source / "day", domains=["clean"])
    page = MarkdownIt().render((built.path / "README.md").read_text("utf-8"))
    assert "<p>Mine. # &lt;img src=x&gt; [a](b) `c` *d*</p>" in page


def test_an_installed_package_registers_a_dataset(source, tmp_path):
    (tmp_path / "birds-1.dist-info").mkdir()
    (tmp_path / "birds-1.dist-info" / "METADATA").write_text("Name: birds\nVersion: 1\n")
    entries = "[tta_streams.datasets]\nbirds = birds:DATASET\nbroken = absent:DATASET\n"
    (tmp_path / "birds-1.dist-info" / "entry_points.txt").write_text(entries)
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *filter(None, [os.getenv("PYTHONPATH")])])}
    listed = command("streams", "list", env=env).stdout
    assert all(re.search(line, listed) for line in [r"birds +.*4 classes", "broken +Cannot load", "pacs +PACS: 7"])
    assert command("streams", "build", "birds", "--source", source, "--out", tmp_path / "b", env=env).returncode == 0
    assert (
        command("streams", "rebuild", tmp_path / "b", "--source", source, "--out", tmp_path / "c", env=env).returncode
        == 0
    )


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("D = 1", "no streams.Dataset named D"),
        ("D = nothing", "NameError"),
        ("D = Dataset('pacs')", "built-in"),
        ("D = Dataset('x', domains='day')", "domains = day: 'str' instances are not allowed"),
        ("D = Dataset('x', classes={'a', 'b'})", "classes = .*Sequence"),  # its order would differ between processes
        ("D = Dataset('x', domains=['Day'])", "'Day' may hold only"),
        ("D = Dataset('x', size=4)", "size = 4"),
        ("D = Dataset('x', default_model='own.py:model')", "default_model = own.py"),
        ("D = Dataset('x', classes=['a', 'b'], hierarchy={'g': ['a']})", "every class"),
        ("D = Dataset('x', colour=1)", "colour = 1: Unexpected keyword"),
    ],
)
def test_a_faulty_definition_is_named(tmp_path, code, message):
    (tmp_path / "own.py").write_text(f"from streams import Dataset\n{code}")
    with pytest.raises(StreamsError, match=message):
        streams.Settings.parse(dataset=f"{tmp_path}/own.py:D")
