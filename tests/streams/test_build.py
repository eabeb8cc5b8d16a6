"""Writing benchmarks: the bytes, stock readers, and what happens to the output folder."""

import json
import os
import shutil
import signal
import subprocess
import tarfile

import numpy as np
import pytest
import webdataset
from PIL import Image

import streams
from streams import StreamsError
from streams.building import staging
from streams.plan.scenarios import SCENARIOS
from streams.store import shards
from tests.samples import HELD_OUT_SCENARIOS, arrays, command, command_line, hashes, small_benchmark, write_npz
from tests.shared import ROOT


@pytest.fixture
def many_shards(monkeypatch):
    monkeypatch.setattr(shards, "SHARD_SAMPLES", 17)


@pytest.mark.usefixtures("many_shards")
def test_stock_readers_see_our_order_labels_and_pixels(tmp_path):
    import datasets

    benchmark = small_benchmark(tmp_path)
    for split, samples in [("stream", benchmark.stream("contrast")), ("holdout", benchmark.holdout("contrast"))]:
        files = sorted(map(str, (benchmark.path / "contrast").glob(f"{split}-*.tar")))
        assert len(files) > 1
        readers = [webdataset.WebDataset(files, shardshuffle=False).decode("pil")] + [
            datasets.load_dataset(
                str(benchmark.path), "contrast", split=split, streaming=s, cache_dir=tmp_path / "cache"
            )
            for s in (False, True)
        ]
        for reader in readers:
            for position, (theirs, (image, label)) in enumerate(zip(reader, samples, strict=True)):
                assert (int(theirs["__key__"]), theirs["cls"]) == (position, label)
                assert theirs["json"]["source_id"] == samples.source_ids[position]
                assert theirs["json"]["visible"] == (label in benchmark.visible_classes)
                assert np.array_equal(theirs["png"], image)


def test_datasets_does_not_serve_a_rebuilt_folder_from_its_cache(tmp_path):
    import datasets

    for holdout in (0.2, 0.3):
        benchmark = small_benchmark(tmp_path, holdout=holdout, overwrite=True)
        loaded = datasets.load_dataset(str(benchmark.path), "contrast", split="holdout", cache_dir=tmp_path / "cache")
        assert list(loaded["cls"]) == benchmark.holdout("contrast").labels.tolist()


def test_shards_are_what_tarfile_would_write(tmp_path):
    shard = small_benchmark(tmp_path).path / "contrast" / "stream-000000.tar"
    content = shard.read_bytes()
    with tarfile.open(shard) as archive:
        members = archive.getmembers()
    assert [member.name for member in members[:4]] == [
        "000000000.png",
        "000000000.cls",
        "000000000.json",
        "000000001.png",
    ]
    assert all(content[m.offset : m.offset + 512] == m.tobuf(tarfile.USTAR_FORMAT) for m in members)
    assert len(subprocess.run(["tar", "tf", shard], capture_output=True, check=True).stdout.splitlines()) == 600


def test_each_position_has_its_source_images_pixels_and_label(tmp_path):
    images, labels = arrays()
    benchmark = small_benchmark(tmp_path, domains=["clean", "contrast"])
    for split in (benchmark.stream, benchmark.holdout):
        for source_id, (clean, label), (faded, _) in zip(
            split("clean").source_ids, split("clean"), split("contrast"), strict=True
        ):
            assert label == labels[int(source_id)]
            assert np.array_equal(clean, images[int(source_id)])
            assert np.array_equal(faded, streams.corrupt(images[int(source_id)], "contrast", 2))


def test_noise_depends_on_the_image_and_seed_but_not_on_the_plan(tmp_path):
    np.savez(tmp_path / "source.npz", images=np.full((20, 16, 16, 3), 128, np.uint8), labels=np.arange(20) % 2)

    def pixels(name, **settings):
        benchmark = small_benchmark(tmp_path, name, cir=1, **settings)
        splits = benchmark.stream("gaussian_noise"), benchmark.holdout("gaussian_noise")
        return {i: image.tobytes() for split in splits for i, (image, _) in zip(split.source_ids, split, strict=True)}

    first = pixels("a")
    assert len(set(first.values())) == 20
    assert pixels("b", holdout=0.5, domains=["gaussian_noise"]) == first
    assert not set(pixels("c", seed=1).values()) & set(first.values())


@pytest.mark.parametrize("scenario", HELD_OUT_SCENARIOS)
def test_both_layouts_verify_and_serve_the_same(tmp_path, scenario):
    sequence, compact = (
        small_benchmark(tmp_path, kind, layout=kind, scenario=scenario) for kind in ("sequence", "compact")
    )
    assert (sequence.fingerprint, sequence.manifest.content) == (compact.fingerprint, compact.manifest.content)
    for benchmark in (sequence, compact):
        streams.verify(benchmark)
    for domain in sequence.domains:
        first, second = ([(image.tobytes(), label) for image, label in b.stream(domain)] for b in (sequence, compact))
        assert first == second


# Worker processes render the images, and the build is killed as it first calls the function that is named.
KILLED = """
import os, pathlib, signal, sys
from unittest import mock
from streams.building import staging
from tests.samples import small_benchmark

staging.PROCESS_WORTHY_PIXELS, staging.CHUNK_IMAGES = 0, 16
with mock.patch(sys.argv[2], lambda *_: os.kill(os.getpid(), signal.SIGKILL)):
    small_benchmark(pathlib.Path(sys.argv[1]), workers=2)
"""


@pytest.mark.parametrize("moment", ["streams.building.staging.StagedImages.add", "streams.store.write._write_index"])
def test_a_killed_build_looks_unfinished_and_the_same_call_gives_the_same_bytes(tmp_path, monkeypatch, moment):
    expected, out = hashes(small_benchmark(tmp_path, "expected", workers=1).path), tmp_path / "benchmark"
    # The workers hold the captured pipes, so this returns only once they have ended too.
    killed = command("python", "-c", KILLED, tmp_path, moment, cwd=ROOT, env=os.environ | {"PYTHONHASHSEED": "1"})
    assert killed.returncode == -signal.SIGKILL, killed.stderr

    assert [path.name for path in out.iterdir()] == [".unfinished"]
    assert any(out.rglob("*.images"))
    with pytest.raises(StreamsError, match="unfinished"):
        streams.load(out)
    monkeypatch.setattr(staging, "CHUNK_IMAGES", 16)  # so that what the workers rendered is used
    assert hashes(small_benchmark(tmp_path).path) == expected


@pytest.mark.parametrize("overwriting", [False, True])
def test_dying_at_any_rename_leaves_a_whole_benchmark_or_none(tmp_path, monkeypatch, overwriting):
    expected, real_replace = hashes(small_benchmark(tmp_path, "expected").path), os.replace
    for fatal in range(100):
        out, renames = tmp_path / f"out{fatal}", iter(range(fatal))
        if overwriting:
            small_benchmark(tmp_path, out.name, domains=["clean", "contrast"], layout="compact")

        def replace(*paths, renames=renames):
            if next(renames, None) is None:
                raise KeyboardInterrupt
            real_replace(*paths)

        with monkeypatch.context() as patched:
            patched.setattr(os, "replace", replace)
            patched.setattr(os, "rename", replace)
            try:
                small_benchmark(tmp_path, out.name, overwrite=overwriting)
                break
            except KeyboardInterrupt:
                pass
        if (out / "manifest.json").exists():
            streams.verify(streams.load(out))
        assert hashes(small_benchmark(tmp_path, out.name, overwrite=overwriting).path) == expected
    assert 10 < fatal < 99


def test_every_file_is_on_the_disk_before_the_manifest_appears(tmp_path, monkeypatch):
    manifest, flushed = tmp_path / "benchmark" / "manifest.json", []

    def fsync(descriptor):
        flushed.append((os.fstat(descriptor).st_ino, os.fstat(descriptor).st_size, manifest.exists()))

    monkeypatch.setattr(os, "fsync", fsync)
    out = small_benchmark(tmp_path).path
    assert all((path.stat().st_ino, path.stat().st_size, False) in flushed for path in out.rglob("*"))
    assert (out.stat().st_ino, True) in [(inode, finished) for inode, _, finished in flushed]


def test_building_again_changes_nothing_but_mends_damage(tmp_path):
    out = small_benchmark(tmp_path).path
    before, shard = hashes(out), out / "contrast" / "stream-000000.tar"
    written = shard.stat().st_mtime_ns
    small_benchmark(tmp_path)
    assert shard.stat().st_mtime_ns == written
    shard.write_bytes(b"")
    small_benchmark(tmp_path)
    assert hashes(out) == before


def test_a_different_benchmark_is_replaced_only_when_asked_and_other_files_never(tmp_path):
    out = small_benchmark(tmp_path).path
    (out / "notes.txt").write_text("mine")
    before = hashes(out)
    with pytest.raises(StreamsError, match="--overwrite"):
        small_benchmark(tmp_path, seed=1)
    images, labels = arrays()
    np.savez(tmp_path / "source.npz", images=255 - images, labels=labels)  # the same plan, other pixels
    with pytest.raises(StreamsError, match="--overwrite"):
        small_benchmark(tmp_path)
    assert hashes(out) == before

    small_benchmark(tmp_path, domains=["clean"], overwrite=True)
    assert sorted(path.name for path in out.iterdir()) == ["README.md", "clean", "manifest.json", "notes.txt"]


@pytest.mark.parametrize("name", ["README.md", "manifest.json"])
def test_someone_elses_folder_is_refused(tmp_path, name):
    (tmp_path / "benchmark").mkdir()
    (tmp_path / "benchmark" / name).write_text("{}")
    with pytest.raises(StreamsError, match="--out"):
        small_benchmark(tmp_path, overwrite=True)
    assert list(hashes(tmp_path / "benchmark")) == [name]


def test_a_small_disk_is_refused_before_anything_is_written(tmp_path, monkeypatch):
    real = shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: real._replace(free=100_000))
    with pytest.raises(StreamsError, match=r"only 100.0 kB is free"):
        small_benchmark(tmp_path)
    assert not (tmp_path / "benchmark").exists()


def test_the_estimate_is_close_to_the_size(tmp_path):
    benchmark = small_benchmark(tmp_path)
    estimate = streams.estimate_size(source=tmp_path / "source.npz", **benchmark.manifest.settings.model_dump())
    assert estimate == pytest.approx(sum(file.size for file in benchmark.manifest.files.values()), rel=0.03)


def test_the_commands_from_dry_run_to_preview(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    arguments = ["build", "folder", "--source", write_npz("s.npz"), "--classes", "3, 7", "--corruption", "clean"]
    assert "About" in cli(*arguments, "--dry-run").stdout
    assert [path.name for path in tmp_path.iterdir()] == ["s.npz"]
    assert cli(*arguments).stdout.startswith("Built folder-2classes-s5,")
    out = tmp_path / "folder-2classes-s5"
    described = json.loads(cli("inspect", out, "--json").stdout)
    assert (described["visible_classes"], described["domains"][0]["length"]) == ([3, 7], 300)
    lines = [line.split() for line in cli("inspect", out).stdout.splitlines()]
    assert (lines[0], lines[-1]) == (["fingerprint", described["fingerprint"]], ["clean", "300", "16", "20", "yes"])
    assert cli("preview", out, "--out", tmp_path / "p.png").returncode == 0
    first_tile = np.asarray(Image.open(tmp_path / "p.png"))[64 : 64 + 112 : 7, 130 : 130 + 112 : 7]
    assert np.array_equal(first_tile, streams.load(out).stream("clean")[0][0])

    assert cli("verify", out).stdout.startswith("OK")
    (out / "clean" / "holdout-000000.tar").unlink()
    failed = cli("verify", out)
    assert (failed.returncode, failed.stderr.count("\n")) == (1, 1)
    assert "holdout-000000.tar is missing" in failed.stderr


def test_a_scenarios_flags_and_help_follow_from_its_class(tmp_path, cli):
    flags = ["--source", write_npz(tmp_path / "s.npz"), "--corruption", "clean", "--out", tmp_path / "b"]
    assert "online_imbalance or long_tailed" in cli("build", "folder", *flags, "--imbalance", 9).stderr
    assert "imbalance = 0.5" in cli("build", "folder", *flags, "--scenario", "long-tailed", "--imbalance", 0.5).stderr
    cli("build", "folder", *flags, "--scenario", "long-tailed", "--imbalance", 9)
    assert streams.load(tmp_path / "b").manifest.settings.imbalance == 9
    helped, listed = (" ".join(cli(*words).stdout.split()) for words in (["build", "--help"], ["list"]))
    assert "For long_tailed: The largest count is this many times the smallest. [default: 100]" in helped
    assert "|".join(SCENARIOS) in helped
    assert all(f"{name} {kind.__doc__}" in listed for name, kind in SCENARIOS.items())


def test_importing_loads_no_heavy_package():
    heavy = "{'torch', 'datasets', 'numba', 'cv2', 'adapters', 'typer'}"
    check = f"import sys, streams.cli; streams.with_flags; sys.exit(sorted({heavy} & set(sys.modules)) or 0)"
    subprocess.run(command_line("python", "-c", check), check=True)
