"""What CIFAR-10-C and CIFAR-100-C share."""

from collections.abc import Mapping, Sequence

from streams.datasets.definition import Dataset

CIFAR = Dataset(
    "cifar", size=32, fit="exact", upright=False, released="arrays", family="cifar", sample_bytes=6_200, since=1
)


def row_order(first_labels: Sequence[int], catalogue: Mapping[str, int]) -> list[str]:
    official = [catalogue.get(f"{row:05d}") for row in range(len(first_labels))] == first_labels
    return [] if official else ["the rows are not in the order of the official test set"]
