"""Locks, on mounts as Linux lists those of NFS and Lustre."""

import errno
import os

import psutil
import pytest

import streams
from tests.samples import small_benchmark

fcntl = pytest.importorskip("fcntl")
pytestmark = pytest.mark.skipif(not psutil.LINUX, reason="the mounts are listed as Linux lists them")


@pytest.fixture
def mount(tmp_path, monkeypatch):
    """Lists a new folder as mounted with these options, below another mount that cannot lock."""

    def mount(kind, options):
        (folder := tmp_path.resolve() / "my disk").mkdir()
        listed = str(folder).replace(" ", "\\040")
        (tmp_path / "self").mkdir()
        (tmp_path / "self" / "mounts").write_text(f"a:/ / nfs rw,nolock 0 0\nb:/ {listed} {kind} {options} 0 0\n")
        monkeypatch.setattr(psutil, "PROCFS_PATH", str(tmp_path))
        return folder

    return mount


@pytest.mark.parametrize(
    ("kind", "options", "local"),
    [
        ("nfs4", "rw,vers=4.2,hard,local_lock=none", None),
        ("nfs", "rw,vers=3,local_lock=posix", None),
        ("lustre", "rw,flock,lazystatfs", None),
        ("nfs", "rw,vers=3,nolock", "nolock"),
        ("nfs4", "rw,local_lock=all", "local_lock=all"),
        ("nfs4", "rw,local_lock=flock", "local_lock=flock"),
        ("lustre", "rw,localflock", "localflock"),
    ],
)
def test_a_lock_holds_and_says_if_only_on_this_machine(mount, capsys, kind, options, local):
    folder = mount(kind, options)
    with (
        streams.locked(folder / "lock"),
        pytest.raises(streams.StreamsError, match="Another process"),
        streams.locked(folder / "lock", timeout=0),
    ):
        pass
    said = capsys.readouterr().err
    assert said.count(f"{folder} is mounted with {local},") == len(said.splitlines()) == bool(local)


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS], ids=errno.errorcode.get)
def test_without_locks_a_build_says_so_and_goes_on(mount, capsys, monkeypatch, code):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", refuse)
    folder = mount("lustre", "rw,noflock")
    streams.verify(small_benchmark(folder))
    assert f"{folder} has no locks" in capsys.readouterr().err


def test_a_build_leaves_alone_the_folder_that_another_is_writing(tmp_path):
    (unfinished := tmp_path / "benchmark" / ".unfinished" / "work").mkdir(parents=True)
    with streams.locked(unfinished.parent / "lock"), pytest.raises(streams.StreamsError, match="Another process"):
        small_benchmark(tmp_path)
    assert unfinished.exists()
