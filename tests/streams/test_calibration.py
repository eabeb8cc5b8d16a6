"""Clean source images for the methods that want some."""

import numpy as np
import pytest
from PIL import Image

import streams
from streams import StreamsError
from streams.building import calibration
from streams.sources.pictures import Picture
from tests.samples import arrays, picture, save, small_benchmark
from tests.shared import SHARED, needs_shared


@pytest.fixture
def training(tmp_path):
    """Its rows are numbered as the test set's are."""
    labels = np.random.default_rng(0).integers(0, 10, 100)
    np.savez(tmp_path / "train.npz", images=[picture(label, 1000) for label in labels], labels=labels)
    return tmp_path / "train.npz"


@pytest.mark.parametrize("protocol", ["strict", "authors"])
def test_a_training_array_is_not_taken_for_the_scored_one(tmp_path, training, protocol):
    benchmark = small_benchmark(tmp_path, domains=["clean"], protocol=protocol)
    images, labels = streams.labelled_images(benchmark, training, 500)
    assert np.array_equal(images, [picture(label, 1000) for label in labels])
    assert np.array_equal(images, streams.clean_images(benchmark, training, 500))
    assert len(images) == 100


def test_scored_images_never_come_with_their_labels(tmp_path):
    strict, authors = (
        small_benchmark(tmp_path, name, domains=["clean"], protocol=name) for name in ("strict", "authors")
    )
    images, _ = streams.labelled_images(strict, tmp_path / "source.npz", 500)
    scored = strict.holdout("clean").decode()
    assert {image.tobytes() for image in images} == {image.tobytes() for image in arrays()[0]} - {
        i.tobytes() for i in scored
    }
    assert len(streams.clean_images(authors, tmp_path / "source.npz", 500)) == 100
    with pytest.raises(StreamsError, match="Supply training images"):
        streams.labelled_images(authors, tmp_path / "source.npz", 500)


def test_folders_of_some_classes_keep_the_benchmarks_labels(tmp_path):
    benchmark = small_benchmark(tmp_path, domains=["clean"])
    for label in (4, 7):
        save(tmp_path / "some" / str(label) / f"x{label}.png", picture(label, 0))
    images, labels = streams.labelled_images(benchmark, tmp_path / "some", 9)
    assert np.array_equal(images, [picture(label, 0) for label in labels])
    with pytest.raises(StreamsError, match="Labelled images are needed"):
        streams.labelled_images(benchmark, tmp_path / "some" / "4", 9)


def test_folders_of_classes_that_the_benchmark_lacks_are_left_out(tmp_path):
    benchmark = small_benchmark(tmp_path, domains=["clean"])
    for label in range(13):
        save(tmp_path / "more" / str(label) / f"x{label}.png", picture(label, 1000))
    taken = {image.tobytes() for image in streams.clean_images(benchmark, tmp_path / "more", 99)}
    assert taken == {picture(label, 1000).tobytes() for label in range(10)}


def test_classes_whose_outputs_are_masked_are_left_out(tmp_path):
    for folder, wnids in [("r", ["n01443537"]), ("train", ["n01440764", "n01443537"])]:
        for wnid in wnids:
            for number in range(2):
                save(tmp_path / folder / wnid / f"{folder}{number}.png", picture(len(folder), number))
    benchmark = streams.build("imagenet_r", tmp_path / "b", source=tmp_path / "r")
    assert streams.labelled_images(benchmark, tmp_path / "train", 9)[1].tolist() == [1, 1]


def test_names_decide_nothing(tmp_path):
    for folder, offset in [("test", 0), ("train", 100)]:
        for label, number in np.ndindex(3, 10):
            save(tmp_path / folder / str(label) / f"{number}.png", picture(label, number + offset))
    benchmark = streams.build("folder", tmp_path / "b", source=tmp_path / "test", domains=["clean"])
    assert len(streams.clean_images(benchmark, tmp_path / "train", 99)) == 30
    flat = np.full((16, 16, 3), 7, np.uint8)
    for number, image in enumerate([*benchmark.holdout("clean").decode(), flat]):
        save(tmp_path / "train" / "0" / f"new{number}.bmp", image)
    found = streams.source_images(benchmark, tmp_path / "train", 99, labelled=True)
    assert (len(found.images), found.offered, found.apart_from) == (31, 37, "clean")


def test_of_a_source_with_splits_the_training_images_are_taken(tmp_path):
    images, labels = arrays()
    np.savez(tmp_path / "both.npz", x_train=images[:30], y_train=labels[:30], x_test=images[30:], y_test=labels[30:])
    benchmark = streams.build("folder", tmp_path / "b", source=tmp_path / "both.npz", domains=["clean"])
    taken = streams.clean_images(benchmark, tmp_path / "both.npz", 99)
    assert sorted(image.tobytes() for image in taken) == sorted(image.tobytes() for image in images[:30])


@needs_shared
@pytest.mark.parametrize("domain", ["clean", "gaussian_noise", "elastic_transform"])
def test_resized_and_re_encoded_copies_of_photos_are_known_again(tmp_path, domain):
    photos = sorted((SHARED / "data" / "imagenet_photos").glob("*/n*_[a-z]*.JPEG"))[:60]
    for number, photo in enumerate(photos):
        image = Image.open(photo).convert("RGB")
        save(tmp_path / "source" / str(number % 2) / f"{number}.png", np.asarray(image))
        small = image.resize((100, 100) if number % 3 else (image.width // 2, image.height // 2))
        save(tmp_path / "copies" / f"{number:03}" / "copy.jpg", np.asarray(small), quality=50)
    benchmark = streams.build("folder", tmp_path / "b", source=tmp_path / "source", domains=[domain], length=4)
    scored = set(map(int, benchmark.holdout(domain).source_ids))
    found = streams.source_images(benchmark, tmp_path / "copies", 99)
    assert found.apart_from == ("clean" if domain == "clean" else "corrupted")
    taken = {image.tobytes() for image in found.images}
    every = [calibration._pixels(benchmark, Picture("", path)) for path in sorted(tmp_path.glob("copies/*/*"))]
    left_out = {number for number, image in enumerate(every) if image.tobytes() not in taken}
    assert scored <= left_out
    assert len(left_out - scored) <= 0.1 * len(photos)


def test_the_source_digest_ignores_the_seed_but_not_the_source(tmp_path, training):
    first, second = (small_benchmark(tmp_path, str(seed), domains=["clean"], seed=seed) for seed in (0, 1))
    other = streams.build("folder", tmp_path / "other", source=training, domains=["clean"])
    assert first.source_digest == second.source_digest != other.source_digest


@needs_shared
def test_lookalikes_stay_and_rough_copies_go(tmp_path):
    with np.load(SHARED / "data" / "cifar100_test.npz") as test:
        np.savez(tmp_path / "test.npz", images=test["images"][:1000], labels=test["labels"][:1000])
    benchmark = streams.build("folder", tmp_path / "b", source=tmp_path / "test.npz", domains=["clean"], length=128)
    for number, pixels in enumerate(benchmark.holdout("clean").decode()):
        save(tmp_path / "copies" / f"{number}.jpg", pixels, quality=50)
    with np.load(SHARED / "data" / "cifar100_train_sample.npz") as train:
        for number, pixels in enumerate(others := train["images"][:1000]):
            save(tmp_path / "copies" / f"other{number}.png", pixels)
    taken = streams.clean_images(benchmark, tmp_path / "copies", 2000)
    assert {image.tobytes() for image in taken} == {image.tobytes() for image in others}
