"""What the datasets with ImageNet's classes share."""

import csv

from streams.datasets.definition import Dataset, packaged, packaged_lists

_ROWS = list(csv.DictReader(packaged("imagenet.csv")))

IMAGENET = Dataset(
    "imagenet",
    classes=[row["wnid"] for row in _ROWS],
    readable={row["wnid"]: row["name"] for row in _ROWS},
    hierarchy=packaged_lists("imagenet_groups.txt"),
    class_sets={name: list(map(int, labels)) for name, labels in packaged_lists("imagenet_sets.txt").items()},
    size=224,
    upright=False,
    default_model="resnet50",
    family="imagenet",
    sample_bytes=90_000,
)
DEVKIT = {row["devkit_id"]: row["wnid"] for row in _ROWS}
