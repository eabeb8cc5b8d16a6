import json
import shutil
import signal
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from PIL import Image

import streams
from streams import StreamsError, check_loader, export
from streams.interop.exporting import FORMATS
from tests.samples import hashes, small_benchmark

DOMAIN = "gaussian_noise"


def read_block(part, severity):
    """The slices that RobustBench's loader takes."""
    images = np.load(part / "CIFAR-10-C" / f"{DOMAIN}.npy")[(severity - 1) * 10_000 : severity * 10_000]
    return images, np.load(part / "CIFAR-10-C" / "labels.npy")[:10_000]


def test_either_layout_exports_to_the_other_byte_for_byte(built, compact, tmp_path):
    assert hashes(export(compact, tmp_path / "sequence", format="sequence")) == hashes(built.path)
    assert hashes(export(built.path, tmp_path / "compact", format="compact")) == hashes(compact.path)


def test_the_command_exports_one_domain_as_a_direct_build_would(built, cli, tmp_path):
    direct = small_benchmark(tmp_path, domains=["contrast"], layout="compact", workers=1)
    done = cli("export", built.path, "--format=compact", "--out", tmp_path / "out", "--domain=contrast")
    assert direct.fingerprint in done.stdout
    assert hashes(tmp_path / "out") == hashes(direct.path)


def test_a_continual_benchmark_is_not_cut_into_another(tmp_path):
    continual = small_benchmark(tmp_path, scenario="continual", workers=1)
    with pytest.raises(StreamsError, match="one run"):
        export(continual, tmp_path / "out", format="compact", domains=["contrast"])


@pytest.mark.parametrize("split", ["stream", "holdout"])
def test_a_list_is_the_benchmark_with_each_image_stored_once(built, tmp_path, split):
    out = export(built, tmp_path, format="list", domains=[DOMAIN])
    lines = [line.split() for line in (out / DOMAIN / f"{split}.txt").read_text().splitlines()]
    check_loader(((Image.open(out / path), int(y)) for path, y in lines), built, DOMAIN, holdout=split == "holdout")
    stored = hashes(out / DOMAIN / split)
    assert len(stored) == len(set(stored.values())) == len({path for path, _ in lines})
    assert sorted(path.name for path in out.iterdir()) == ["export.json", DOMAIN]
    assert json.loads((out / "export.json").read_text())["fingerprint"] == built.fingerprint


def test_arrays_past_the_cap_read_whole_at_severity_1_and_empty_at_any_other(tmp_path):
    long = small_benchmark(tmp_path, domains=[DOMAIN], length=20_000, layout="compact", workers=1)
    tracemalloc.start()
    out = export(long, tmp_path / "out", format="cifar")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2_000_000  # one part is 7 MB
    for split, samples in [("stream", long.stream(DOMAIN)), ("holdout", long.holdout(DOMAIN))]:
        parts = sorted((out / DOMAIN).glob(f"{split}-*"))
        images, labels = zip(*(read_block(part, 1) for part in parts), strict=True)
        assert np.array_equal(np.concatenate(images), samples.decode()[samples.order])
        assert np.array_equal(np.concatenate(labels), samples.labels)
        assert all(len(part) % size == 0 for part in labels[:-1] for size in (64, 100, 128, 200))
        assert not any(len(read_block(part, severity)[0]) for part in parts for severity in range(2, 6))


@pytest.mark.parametrize("format", FORMATS)
def test_nothing_is_overwritten(built, compact, tmp_path, format):
    (tmp_path / "notes.txt").write_text("mine")
    for out, kept in [(tmp_path, tmp_path), (tmp_path / "notes.txt", tmp_path), (compact.path, compact.path)]:
        before = hashes(kept)
        with pytest.raises(StreamsError, match="--out"):
            export(built, out, format=format)
        assert hashes(kept) == before


@pytest.mark.parametrize("format", FORMATS)
def test_a_disk_that_is_slightly_too_small_is_refused(built, tmp_path, monkeypatch, format):
    size = sum(path.stat().st_size for path in export(built, tmp_path / "a", format=format).rglob("*.*"))
    usage = shutil.disk_usage(tmp_path)._replace(free=int(0.9 * size))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(StreamsError, match="is free"):
        export(built, tmp_path / "b", format=format)
    assert not (tmp_path / "b").exists()


@pytest.mark.parametrize("format", ["compact", "list", "cifar"])
def test_a_killed_export_shows_nothing_and_can_be_run_again(built, tmp_path, format):
    code = """
import os, signal, sys
from streams import Samples
from streams import export
encoded = Samples.encoded
def die_in_the_last_domain(self, index):
    if self._folder.name == "contrast":
        os.kill(os.getpid(), signal.SIGKILL)
    return encoded(self, index)
Samples.encoded = die_in_the_last_domain
export(sys.argv[1], sys.argv[2], format=sys.argv[3])
"""
    out = tmp_path / "out"
    assert subprocess.run([sys.executable, "-c", code, built.path, out, format]).returncode == -signal.SIGKILL
    assert [path.name for path in out.iterdir()] == [".unfinished"]
    with pytest.raises(StreamsError, match="unfinished"):
        streams.load(out)
    assert hashes(export(built, out, format=format)) == hashes(export(built, tmp_path / "whole", format=format))


@pytest.mark.parametrize(
    ("options", "hint"), [({"format": "lists"}, "'list'"), ({"format": "list", "domains": "contrst"}, "'contrast'")]
)
def test_a_misspelt_name_gets_a_hint(built, tmp_path, options, hint):
    with pytest.raises(StreamsError, match=f"Did you mean {hint}"):
        export(built, tmp_path / "out", **options)
