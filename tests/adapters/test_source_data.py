"""What a run takes from its dataset's record and from --clean-images, and what its result then claims."""

import adapters
import streams
from tests.adapters.tiny import MODEL
from tests.samples import small_benchmark, write_npz


def test_a_records_family_decides_the_published_settings(tmp_path):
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
