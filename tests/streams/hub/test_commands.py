"""The installed command and the stock `datasets` reader, each in a process of its own."""

import json
import subprocess
import sys
import threading

import pytest

import streams
from streams import pull
from tests.samples import command, command_line, hashes, write_npz
from tests.streams.hub.stand_in import DROP, TOKEN

READ_WITH_DATASETS = """
import json, sys
import datasets

datasets.config.USE_PARQUET_EXPORT = False  # which would ask another host

def rows(split, streaming):
    loaded = datasets.load_dataset("lab/bench", "contrast", split=split, streaming=streaming)
    return [[row["png"].tobytes().hex(), row["cls"]] for row in loaded]

def loads(revision):
    try:
        return bool(datasets.load_dataset("lab/bench", revision=revision))
    except FileNotFoundError:
        return False

unfinished = loads(sys.argv[1])  # first, or `datasets` falls back on its cache
read = [[rows(split, streaming) for split in ("stream", "holdout")] for streaming in (False, True)]
print(json.dumps([read, unfinished]))
"""


def test_publish_pull_and_rebuild_give_the_same_files(hub, local, tmp_path):
    runs = [
        command("streams", "publish", local.path, "lab/bench", "--gated", "--public"),
        command("streams", "pull", "lab/bench", "--out", tmp_path / "pulled"),
        command("streams", "publish", local.path, "lab/plan", "--manifest-only"),
    ]
    source = write_npz(tmp_path / "mine.npz")
    runs.append(
        command("streams", "rebuild", runs[-1].stdout.split()[-1], "--source", source, "--out", tmp_path / "re")
    )
    assert [run.returncode for run in runs] == [0] * 4, [run.stderr for run in runs]
    assert hashes(tmp_path / "pulled") == hashes(tmp_path / "re") == hashes(local.path)
    assert [(repo.private, repo.gated) for repo in hub.repos.values()] == [(False, "manual"), (True, False)]
    assert not any(TOKEN in run.stdout + run.stderr for run in runs)
    written = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert not any(TOKEN.encode() in data for data in [*written, *hub.repos["lab/bench"].files.values()])


def test_a_killed_pull_is_no_benchmark_and_resumes(hub, repo, local, tmp_path):
    out, reached, killed = tmp_path / "out", threading.Event(), threading.Event()

    def hang():
        reached.set()
        killed.wait(60)
        return DROP

    hub.fail(r"GET .*/contrast/order\.parquet", hang)  # the last of eight files, so four threads have finished four
    with subprocess.Popen(command_line("streams", "pull", "lab/bench", "--out", out)) as process:
        assert reached.wait(60)
        process.kill()
    killed.set()
    with pytest.raises(streams.StreamsError, match="unfinished"):
        streams.load(out)
    hub.requests.clear()
    pull("lab/bench", out)
    assert hashes(out) == hashes(local.path)
    assert 1 <= len(hub.seen("GET .*/resolve/")) <= 4


def test_datasets_reads_a_finished_repository_and_no_other(repo, local):
    unfinished = list(repo.commits)[-2]
    run = subprocess.run([sys.executable, "-c", READ_WITH_DATASETS, unfinished], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    splits = local.stream("contrast"), local.holdout("contrast")
    expected = [[[image.tobytes().hex(), label] for image, label in split] for split in splits]
    assert json.loads(run.stdout) == [[expected, expected], False]
