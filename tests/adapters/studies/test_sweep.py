"""Sweeps on this machine."""

import shutil
import subprocess
from collections import OrderedDict
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import streams
from adapters.runs.speed import decoded
from adapters.studies import sweep as sweeps
from adapters.studies.workers import Site
from tests.adapters.mortal import METHOD
from tests.adapters.studies.sweeps import jobs_of, result_of, wait_until_gone
from tests.adapters.tiny import tiny_model
from tests.samples import command, command_line


def test_failures_are_reported_and_a_rerun_does_only_what_is_missing_or_stale(recipe, run, cli, tmp_path):
    torch.save(tiny_model(seed=1).state_dict(), tmp_path / "w.pt")
    path = recipe(
        f"""method = '{METHOD}'
        folder = '{tmp_path}'
        [[methods]]
        method = "norm"
        [[methods]]
        method = "sar"
        weights = "w.pt"
        [[methods]]
        method = "tent"
        weights = "late.pt"
        """
    )
    (tmp_path / "die").touch()
    first = command("adapters", "sweep", path, "--out", out := tmp_path / "out")
    assert (first.returncode, first.stdout[:28]) == (1, "2 done, 0 skipped, 2 failed.")
    assert "Its process died" in first.stderr
    assert "late.pt does not exist" in first.stderr
    assert "Traceback" not in first.stderr

    for name in ("w.pt", "late.pt"):
        torch.save(tiny_model(seed=2).state_dict(), tmp_path / name)
    second = cli("sweep", path, "--out", out, "--jobs", 2)
    assert (second.returncode, second.stdout[:28]) == (0, "3 done, 1 skipped, 0 failed.")
    assert result_of(out, "mortal").domains == run(drift=True).domains
    assert result_of(out, "sar").domains == run(method="sar", weights=tmp_path / "w.pt", drift=True).domains
    assert not list(out.rglob("error.txt"))


def test_a_killed_sweep_leaves_no_worker_and_goes_on(recipe, run, cli, tmp_path, in_process):
    arguments = ["sweep", recipe(f"method = '{METHOD}'\nfolder = '{tmp_path}'"), "--out", tmp_path / "out"]
    (tmp_path / "hang").touch()
    with subprocess.Popen(command_line("adapters", *arguments), stdout=subprocess.PIPE) as sweep:
        wait_until_gone(tmp_path / "hang", sweep)
        sweep.kill()
        sweep.communicate(timeout=300)  # its output ends only when the workers that share it have ended too
    assert cli(*arguments).returncode == 0
    assert len((tmp_path / "steps").read_text()) <= 26 + 3
    assert result_of(tmp_path / "out", "mortal").domains == run(drift=True).domains


def test_an_error_that_spoils_a_process_fails_one_run(recipe, tmp_path):
    (tmp_path / "spoil").touch()
    jobs = jobs_of(recipe(f"method = '{METHOD}'\nfolder = '{tmp_path}'\nla = [false, true]\nwarmup = 0"))
    assert [outcome.status for outcome in sweeps.sweep(jobs, Site(tmp_path / "out"))] == ["failed", "done"]


@pytest.mark.parametrize(("cache_bytes", "decodings"), [(10**9, 4), (0, 12)])
def test_each_domain_is_decoded_once_though_only_one_fits_the_device(
    cache_bytes, decodings, recipe, run, tmp_path, in_process, monkeypatch
):
    calls, decode = [], streams.Samples.decode
    monkeypatch.setattr(streams.Samples, "decode", lambda *arguments: calls.append(1) or decode(*arguments))
    monkeypatch.setattr(decoded, "_pools", OrderedDict())
    one_domain = (24 + 20) * 16 * 16 * 3 / 1e9
    jobs = jobs_of(recipe(f'method = ["source", "norm", "tent"]\nmemory = {one_domain}'))
    sweeps.sweep(jobs, Site(out := tmp_path / "out", cache_bytes=cache_bytes))
    assert len(calls) == decodings  # two domains, each with a stream and a hold-out
    assert result_of(out, "tent").domains == run(drift=True, memory=0).domains
    assert [path.name for path in out.iterdir()] == ["runs"]


def test_a_full_disk_or_a_cut_file_only_costs_a_decoding(benchmark, tmp_path, monkeypatch):
    samples = benchmark.holdout("contrast")

    def pixels(limit=10**9):
        monkeypatch.setattr(decoded, "_pools", OrderedDict())
        with decoded.cached_in(decoded.DiskCache(tmp_path, limit)):
            return decoded.decoded(samples, "key", torch.device("cpu"), 10**9).numpy()

    with monkeypatch.context() as nearly_full:
        nearly_full.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=decoded.decoded_bytes(samples) + 1))
        assert np.array_equal(pixels(), samples.decode())
    assert not list(tmp_path.glob("*.rgb"))
    pixels()
    (path,) = tmp_path.glob("*.rgb")
    path.write_bytes(path.read_bytes()[: 16 * 16 * 3])
    assert np.array_equal(pixels(), samples.decode())


def test_building_alone(recipe, cli, tmp_path):
    done = cli("sweep", recipe('method = "tent"'), "--out", tmp_path / "out", "--build-only")
    assert (done.returncode, [path.name for path in (tmp_path / "out").iterdir()]) == (0, ["benchmarks"])
    assert len(list(tmp_path.glob("out/benchmarks/*/manifest.json"))) == 1
