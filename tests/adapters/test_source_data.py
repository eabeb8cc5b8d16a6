"""What a run takes from its dataset's definition and from --clean-images, and what its result then claims."""

import numpy as np

import adapters
import streams
from tests.adapters.tiny import MODEL
from tests.samples import arrays, small_benchmark, write_npz


def test_a_datasets_family_decides_the_published_settings(tmp_path):
    source, results = write_npz(tmp_path / "source.npz"), {}
    for family in ("imagenet", "cifar"):
        (tmp_path / f"{family}.py").write_text(f"import streams\nD = streams.Dataset('own', family='{family}')")
        built = streams.build(
            f"{tmp_path}/{family}.py:D", tmp_path / family, source=source, domains=["clean"], length=8
        )
        options = adapters.run(built.path, out=built.path / "run", model=MODEL, method="tent", eval_points=1).options
        results[family] = options["family"], options["optimizer"], options["batch_size"]
    assert results == {"imagenet": ("imagenet", "sgd", 64), "cifar": ("cifar", "adam", 200)}


def test_a_result_admits_that_it_was_calibrated_on_scored_images(tmp_path):
    built = small_benchmark(tmp_path, domains=["clean"], protocol="authors", length=16)
    options = {"model": MODEL, "method": "eata", "batch_size": 16, "clean_images": tmp_path / "source.npz"}
    result = adapters.run(built.path, out=tmp_path / "run", **options)
    assert result.calibration == "up to 100 clean images, which are among the scored images"


def test_runs_on_other_source_images_are_not_seeds_of_one_row(run, tmp_path):
    images, labels = arrays(per_class=14)
    for seed, pixels in enumerate([images[100:], images[100:], images[100:] // 2]):
        np.savez(tmp_path / f"{seed}.npz", images=pixels, labels=labels[100:])
        run(
            method="eata",
            clean_images=tmp_path / f"{seed}.npz",
            seed=seed,
            eval_points=1,
            out=tmp_path / "r" / str(seed),
        )
    assert sorted(adapters.read_scores(tmp_path / "r", "all_acc").groupby("label").seed.nunique()) == [1, 2]


def test_an_option_that_the_method_cannot_use_is_named(run):
    assert "norm has no use for lr, so the run is the same without." in run(method="norm", lr=0.1).notes
