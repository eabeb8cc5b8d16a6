import shutil

import numpy as np
import pytest
from PIL import Image

import streams
from streams import Settings, StreamsError
from streams.datasets import BUILT_IN
from streams.plan import make_plan
from streams.sources.domains.listed import _label
from streams.sources.ids import catalogue_of
from streams.sources.labels.rows import read_rows
from streams.sources.labels.spaces import fixed_space
from streams.sources.labels.tables import read_table
from tests.samples import hashes, picture, save
from tests.shared import SHARED, needs_shared

CLASSES = {"rabbit": 91, "teapot": 112, "teddy-bear": 113, "bird": 11}


@pytest.fixture
def root(tmp_path):
    for domain, count in [("sketch", 3), ("clipart", 5)]:
        lines = {
            f"{domain}/{name}/{domain}_{label}_{n}.jpg": label for name, label in CLASSES.items() for n in range(count)
        }
        for path, label in lines.items():
            save(tmp_path / "net" / path, picture(label, len(path), (90, 300)))
        (tmp_path / "net" / f"{domain}_list.txt").write_text("".join(f"{p} {label}\n" for p, label in lines.items()))
    return tmp_path / "net"


def build(root, name="out"):
    return streams.build("domainnet126", root.parent / name, source=root, domains=["sketch", "clipart"], cir=0.5)


def test_labels_follow_the_lists_and_pixels_the_models_preprocessing(root):
    from torchvision import transforms

    benchmark = build(root)
    streams.verify(benchmark)
    assert [len(benchmark.stream(domain)) for domain in benchmark.domains] == [36, 60]
    assert set(benchmark.stream("sketch").labels) == set(benchmark.stream("clipart").labels)
    holdout = benchmark.holdout("sketch")
    for source_id, (image, label) in zip(holdout.source_ids, holdout, strict=True):
        (file,) = root.glob(f"sketch/*/{source_id}.jpg")
        assert (label, benchmark.classes[label]) == (CLASSES[file.parent.name], file.parent.name)
        assert np.array_equal(image, transforms.CenterCrop(224)(transforms.Resize((256, 256))(Image.open(file))))


def test_zips_give_the_same_bytes(root):
    expected = hashes(build(root).path)
    shutil.make_archive(root / "sketch", "zip", root, "sketch")
    shutil.rmtree(root / "sketch")
    assert hashes(build(root, "zipped").path) == expected


def test_other_label_orders_and_missing_images_are_refused(root):
    (root / "clipart/bird/clipart_11_0.jpg").unlink()
    with pytest.raises(StreamsError, match=r"clipart_11_0\.jpg"):
        build(root)
    listed = root / "sketch_list.txt"
    listed.write_text(listed.read_text().replace(" 91\n", " 236\n"))
    with pytest.raises(StreamsError, match="label 236 to 'rabbit', which is DomainNet-126's class 91"):
        build(root)


@needs_shared
def test_the_real_lists():
    dataset = BUILT_IN["domainnet126"]
    space, catalogues = fixed_space(dataset), {}
    for (domain, size), listed in zip(dataset.counts.items(), dataset.lists, strict=True):
        file = SHARED / "data" / "domainnet126_lists" / f"{domain}_list.txt"
        rows = read_rows(read_table(file)).rows
        labels = [_label(row, file, space) for row in rows]
        catalogues[domain] = catalogue_of([row.path for row in rows], labels)
        assert (len(catalogues[domain]), file.stat().st_size) == (size, listed.size)
    plan = make_plan(Settings.parse(dataset="domainnet126", cir=1), catalogues)
    assert [len(domain.order) for domain in plan] == [72_441, 90_126, 55_569]
    assert all(len(domain.visible) == len({item.label for item in domain.holdout}) == 126 for domain in plan)
