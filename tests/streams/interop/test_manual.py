"""The code blocks of docs/other-codebases.md. A block that begins with a comment belongs in that codebase."""

import re
import shlex
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import streams
from tests.samples import command

MANUAL = (Path(__file__).parents[3] / "docs" / "other-codebases.md").read_text(encoding="utf-8")
DOMAIN = "gaussian_noise"


def blocks(language):
    return re.findall(f"```{language}\n(.*?)```", MANUAL, re.DOTALL)


@pytest.fixture(autouse=True)
def in_a_folder_with_my_benchmark(built, tmp_path, monkeypatch):
    (tmp_path / "my-benchmark").symlink_to(built.path)
    monkeypatch.chdir(tmp_path)


def test_the_blocks_that_need_no_peer(capsys):
    seen = []
    names = {"adapt": seen.extend, "predict": lambda images: torch.zeros(len(images), 10)}
    exec("\n".join(block for block in blocks("python") if not block.startswith("#")), names)
    assert (len(seen), names["curve"]) == (200, [10.0] * 4)
    assert capsys.readouterr().out == "10.0 0.0\n"


@pytest.mark.parametrize(
    ("peer", "loader", "normalisation"),
    [
        ("mariodoebler", "test_data_loader", {}),
        ("SAR", "val_loader", {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}),
    ],
)
def test_the_lines_that_need_only_a_peers_settings(built, peer, loader, normalisation):
    names = {"streams": streams, "torch": torch, "benchmark": built, "domain_name": DOMAIN}
    names["cfg"] = SimpleNamespace(TEST=SimpleNamespace(BATCH_SIZE=64, NUM_WORKERS=0))
    names["args"] = SimpleNamespace(corruption=DOMAIN, test_batch_size=64, workers=0)
    exec(next(block for block in blocks("python") if block.startswith(f"# {peer}\n")), names)
    assert streams.check_loader(names[loader], built, DOMAIN, **normalisation) == 200


def test_the_export_command():
    (line,) = blocks("sh")
    assert command(*shlex.split(line)).returncode == 0
    assert len(Path("my-lists", DOMAIN, "stream.txt").read_text().splitlines()) == 200
