"""The user's files and process stay as they were."""

import subprocess
import sys

import pytest

from streams import StreamsError
from streams.interop.preview import preview
from tests.samples import hashes, picture, save, small_benchmark, write_npz
from tests.shared import ROOT

# The caller has joblib workers of its own at work, and the build is made to use processes.
CALLER = """
import os, sys, threading, warnings
import joblib, numpy, psutil, PIL.Image, PIL.ImageFile

def state():
    limits = PIL.Image.MAX_IMAGE_PIXELS, PIL.ImageFile.LOAD_TRUNCATED_IMAGES, numpy.geterr()
    children = {child.pid for child in psutil.Process().children()}
    return dict(os.environ), sys.meta_path[:], sys.path[:], warnings.filters[:], limits, children

def workers():
    return set(joblib.Parallel(2)(joblib.delayed(os.getpid)() for _ in range(2)))

workers()
before = state()
import streams
from streams.building import staging

staging.PROCESS_WORTHY_PIXELS = 0
built = streams.build("folder", sys.argv[2], source=sys.argv[1], domains=["clean"], workers=2)
streams.export(built, sys.argv[2] + "-export", format="compact")
assert workers() <= before[-1]
changed = [(old, new) for old, new in zip(before, state()) if old != new]
assert not changed, changed
"""


def test_importing_and_building_leave_the_process_as_it_was(tmp_path):
    subprocess.run([sys.executable, "-c", CALLER, write_npz(tmp_path / "a.npz"), tmp_path / "b"], check=True)


def test_nor_do_the_libraries_that_it_loads_change_the_environment():
    code = "import os; before = dict(os.environ); from streams import build; assert os.environ == before"
    subprocess.run([sys.executable, "-c", code], check=True, env={"PYTHONPATH": str(ROOT)})


def test_an_edited_card_outlasts_mending_and_stops_a_replacement(tmp_path):
    out = small_benchmark(tmp_path, domains=["clean"]).path
    (out / "README.md").write_text("my notes")
    (out / ".unfinished").mkdir()
    (out / ".unfinished" / "draft.txt").write_text("mine")
    before = hashes(out)
    (out / "clean" / "stream-000000.tar").unlink()
    small_benchmark(tmp_path, domains=["clean"])
    with pytest.raises(StreamsError, match=r"README\.md has been edited"):
        small_benchmark(tmp_path, domains=["clean"], seed=1, overwrite=True)
    assert hashes(out) == before


def test_a_file_where_a_new_shard_would_go_is_not_replaced(tmp_path):
    out = small_benchmark(tmp_path, domains=["clean"]).path
    (out / "clean" / "pool-000000.tar").write_text("mine")
    before = hashes(out)
    with pytest.raises(StreamsError, match=r"pool-000000\.tar is not the benchmark's"):
        small_benchmark(tmp_path, domains=["clean"], layout="compact", overwrite=True)
    assert hashes(out).items() >= before.items()


def test_a_preview_replaces_only_a_preview(tmp_path):
    benchmark = small_benchmark(tmp_path, domains=["clean"])
    for _ in range(2):
        preview(benchmark, tmp_path / "preview.png")
    save(tmp_path / "photo.png", picture(0, 0))
    before = hashes(tmp_path)
    with pytest.raises(StreamsError, match="not an earlier preview"):
        preview(benchmark, tmp_path / "photo.png")
    assert hashes(tmp_path) == before
