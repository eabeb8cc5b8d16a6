"""The demo, and the example in docs/methods.md."""

import re
import shlex

from PIL import Image

from adapters.results.result import Result
from tests.adapters.tiny import MODEL
from tests.samples import command
from tests.shared import ROOT


def test_your_own_method(benchmark, run, tmp_path):
    manual = (ROOT / "docs" / "methods.md").read_text(encoding="utf-8")
    source, line = (re.search(f"```{language}\n(.*?)```", manual, re.DOTALL)[1] for language in ("python", "sh"))
    (tmp_path / "confident.py").write_text(source, encoding="utf-8")
    (tmp_path / "b").symlink_to(benchmark.path)
    words = [MODEL if word == "resnet50" else word for word in shlex.split(line)]
    done = command(*words, "--batch-size", 16, "--warmup", 0, "--drift", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    result = Result.read(tmp_path / "r" / "result.json")
    assert (result.options["smoothing"], result.options["logit_adjustment"]) == (0.5, True)
    assert result.updated > 0
    plain = run(method=f"{tmp_path / 'confident.py'}:Confident", smoothing=0.5, drift=True)
    assert plain.domains["contrast"].drift["stem.1"].beta[-1] != result.domains["contrast"].drift["stem.1"].beta[-1]


def test_the_demo_shows_forgetting_and_prints_what_it_stored(tmp_path):
    done = command("adapters", "demo", "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    results = {path.parent.name: Result.read(path) for path in tmp_path.glob("runs/*/result.json")}
    assert len(results) == 5
    assert all(f"{result.all_acc:8.1f}{result.pear:8.1f}" in done.stdout for result in results.values())
    forgetful, adjusted, balanced = (results[name] for name in ("one_class-tent", "one_class-tent+la", "balanced-tent"))
    assert forgetful.all_acc < adjusted.all_acc < balanced.all_acc
    assert Image.open(tmp_path / "figure1.png").width > 1000
