"""A run is a guest in its --out."""

import pytest
from safetensors.torch import save_file

from adapters import AdaptersError
from tests.adapters.test_record import interrupted
from tests.adapters.tiny import tiny_model
from tests.samples import hashes

OWN = ["checkpoint.safetensors", ".lock", "model-best.safetensors", ".record/notes.txt", "class-statistics.safetensors"]


def test_the_users_files_outlast_runs_that_are_killed_and_replaced(run, tmp_path, monkeypatch):
    (out := tmp_path / "r" / ".record").mkdir(parents=True)
    for name in OWN:
        save_file(tiny_model().state_dict(), out.parent / name)
    before, settings = hashes(out.parent), {"out": out.parent, "weights": out.parent / "checkpoint.safetensors"}
    interrupted(run, monkeypatch, 6, **settings)
    run(**settings)
    run(**settings, lr=0.1, overwrite=True)
    assert before.items() <= hashes(out.parent).items()


@pytest.mark.parametrize("name", ["predictions.parquet", "trajectory.parquet", "model-contrast.safetensors"])
def test_a_users_file_in_the_way_is_refused_before_any_work(name, run, tmp_path):
    (tmp_path / "r").mkdir()
    (tmp_path / "r" / name).write_text("mine")
    with pytest.raises(AdaptersError, match=f"{name} was not written by a run"):
        run(out=tmp_path / "r", save_model=True, overwrite=True)
    assert [(path.name, path.read_text()) for path in (tmp_path / "r").glob("[!.]*")] == [(name, "mine")]


def test_a_saved_model_is_not_moved_from_under_the_run_that_reads_it(run, tmp_path):
    run(out=tmp_path / "r", save_model=True)
    before = hashes(tmp_path / "r")
    with pytest.raises(AdaptersError, match="This run reads"):
        run(out=tmp_path / "r", weights=tmp_path / "r/model-contrast.safetensors", overwrite=True)
    assert hashes(tmp_path / "r") == before


def test_la_that_would_never_begin_is_refused(run):
    with pytest.raises(AdaptersError, match="ends after 13 steps, within the warm-up of 300"):
        run(la=True, warmup=None)
    adjusted, plain = (
        run(la=la, warmup=12, drift=True).domains["contrast"].drift["stem.1"].beta for la in (True, False)
    )
    assert (adjusted[:-1] == plain[:-1], adjusted[-1] == plain[-1]) == (True, False)
