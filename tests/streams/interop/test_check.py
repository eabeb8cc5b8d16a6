import io
import re
from ast import literal_eval
from itertools import chain, cycle, islice

import numpy as np
import pytest
import torch
import webdataset
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import transforms as T

from streams import StreamsError, check_loader

DOMAIN = "gaussian_noise"
IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
NORMALISED = T.Compose([T.ToTensor(), T.Normalize(**IMAGENET)])


def stock(benchmark, split="stream", **options):
    shards = sorted(map(str, (benchmark.path / DOMAIN).glob(f"{split}-*.tar")))
    return webdataset.WebDataset(shards, shardshuffle=False, **options)


def batched(benchmark, transform=np.array, **options):
    return DataLoader(benchmark.stream(DOMAIN, transform), 64, **options)


def complaint(loader, benchmark, **options):
    with pytest.raises(StreamsError) as caught:
        check_loader(loader, benchmark, DOMAIN, **options)
    assert len(str(caught.value).splitlines()) <= 2
    return str(caught.value)


def jpeg(image):
    file = io.BytesIO()
    image.save(file, "JPEG", quality=95)
    return Image.open(file)


FAITHFUL = {
    "PIL samples": lambda b: b.stream(DOMAIN),
    "PIL batches": lambda b: batched(b, None, collate_fn=lambda samples: list(zip(*samples, strict=True))),
    "uint8 NHWC": batched,
    "uint8 NCHW": lambda b: batched(b, T.PILToTensor()),
    "float NCHW": lambda b: batched(b, T.ToTensor()),
    "bfloat16": lambda b: ((x.bfloat16(), y) for x, y in batched(b, T.ToTensor())),
    "batches of one": lambda b: DataLoader(b.stream(DOMAIN, T.ToTensor())),
    "views and a domain": lambda b: (([x, 0 * x], y, DOMAIN) for x, y in batched(b)),
    "webdataset undecoded": stock,
    "webdataset float HWC": lambda b: stock(b).decode("rgb").to_tuple("png", "cls"),
    "webdataset dict batches": lambda b: DataLoader(stock(b).decode("torchrgb"), 64),
}


@pytest.mark.parametrize("make", FAITHFUL.values(), ids=FAITHFUL)
def test_a_faithful_loader_passes(built, make):
    assert check_loader(make(built), built, DOMAIN) == 200


def test_the_holdout_is_checked_on_request(built):
    assert check_loader(stock(built, "holdout"), built, DOMAIN, holdout=True) == 20


def shuffled(benchmark, transform):
    return batched(benchmark, transform, shuffle=True, generator=torch.Generator().manual_seed(0))


def interleaved(benchmark, **options):
    return DataLoader(stock(benchmark, **options).decode("rgb8").to_tuple("png", "cls"), 32, num_workers=2)


FAULTY = {
    "shuffled": (lambda b: shuffled(b, np.array), 0, "shuffled"),
    "shuffled and normalised": (lambda b: shuffled(b, NORMALISED), 0, "shuffled"),
    "interleaved": (interleaved, 32, "workers interleave"),
    "read by every worker": (lambda b: interleaved(b, workersplitter=None), 32, "each reads them all"),
    "other labels": (lambda b: ((x, y + 50) for x, y in batched(b)), 0, "another class list"),
    "other size": (lambda b: b.stream(DOMAIN, T.Resize(32)), 0, "32×32, not 16×16.*resized"),
    "resized and cropped": (lambda b: b.stream(DOMAIN, T.Compose([T.Resize(18), T.CenterCrop(16)])), 0, "resized"),
    "resized and back": (lambda b: b.stream(DOMAIN, T.Compose([T.Resize(24), T.Resize(16)])), 0, "resized"),
    "re-encoded": (lambda b: b.stream(DOMAIN, jpeg), 0, "re-encoded"),
    "BGR": (lambda b: ((x.flip(3), y) for x, y in batched(b)), 0, "BGR"),
    "mirrored": (lambda b: ((x.flip(2), y) for x, y in batched(b)), 0, "mirrored"),
    "NaN": (lambda b: ((x * np.nan, y) for x, y in batched(b)), 0, "NaN"),
    "wrong domain": (lambda b: b.stream("contrast"), 0, "contrast/stream.*wrong domain"),
    "wrong split": (lambda b: b.holdout(DOMAIN), 0, "holdout.*wrong domain or split"),
    "drop_last": (lambda b: batched(b, drop_last=True), 192, "8 short.*drop_last"),
    "capped": (lambda b: islice(batched(b), 2), 128, "a cap"),
    "empty": (lambda b: [], 0, "already used"),
    "endless": (lambda b: cycle(batched(b)), 200, "runs on"),
    "two domains": (lambda b: chain(b.stream(DOMAIN), b.stream("contrast")), 200, "runs on"),
}


@pytest.mark.parametrize(("make", "position", "cause"), FAULTY.values(), ids=FAULTY)
def test_a_fault_is_placed_and_explained(built, make, position, cause):
    assert re.match(f"At position {position} .*{cause}", complaint(make(built), built), re.DOTALL)


def test_renumbered_classes_are_found_at_the_first_label_that_changes(built):
    stream, visible = built.stream(DOMAIN), built.visible_classes
    first = next(position for position, label in enumerate(stream.labels) if visible.index(label) != label)
    loader = ((image, visible.index(label)) for image, label in stream)
    assert re.match(f"At position {first} the label.*renumbered", complaint(loader, built), re.DOTALL)


def test_one_level_of_one_pixel_is_found(built):
    samples = list(built.stream(DOMAIN, np.array))
    samples[137][0][3, 4, 1] ^= 1
    assert complaint(samples, built).startswith("At position 137 the pixels differ by up to 1 of 255")


@pytest.mark.parametrize("transform", [NORMALISED, lambda image: np.asarray(image, np.float32)])
def test_the_suggested_normalisation_makes_the_check_pass(built, transform):
    loader = batched(built, transform)
    mean, std = map(literal_eval, re.search(r"mean=(\(.*?\)), std=(\(.*?\))", complaint(loader, built)).groups())
    assert check_loader(loader, built, DOMAIN, mean=mean, std=std) == 200


def test_a_compact_pool_is_not_the_stream(compact):
    assert "--format sequence" in complaint(stock(compact, "pool"), compact)


@pytest.mark.parametrize("item", [3, {"x": 1}, (np.zeros((2, 16, 16, 3)), [1, 2, 3]), (np.zeros((16, 16)), 1)])
def test_what_is_no_batch_is_explained(built, item):
    assert re.match("Cannot read|Expected an RGB image", complaint([item], built))
