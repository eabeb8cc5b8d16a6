from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from streams.datasets.cifar import CIFAR, row_order
from streams.datasets.definition import Archive, Authors, packaged, packaged_lists
from streams.errors import StreamsError

_HOME = "https://zenodo.org/records/3555552/files"


def _oddities(catalogue: Mapping[str, int]) -> list[str]:
    counts = Counter(catalogue.values())
    if set(counts) == set(range(10)) and min(counts.values()) > 100:
        raise StreamsError("The source has only labels 0 to 9, so it looks like CIFAR-10. Build cifar10_c from it.")
    return row_order([49, 33, 72, 51, 71, 92, 15, 14, 23, 0], catalogue)


DATASET = replace(
    CIFAR,
    name="cifar100_c",
    title="CIFAR-100-C",
    terms="The images derive from CIFAR-100 (Krizhevsky 2009), with the corruptions of Hendrycks and "
    "Dietterich (2019). No licence is known to cover the underlying photos.",
    classes=packaged("cifar100.txt"),
    hierarchy=packaged_lists("cifar100_groups.txt"),
    class_sets={"vehicles_10": [8, 13, 41, 48, 58, 69, 81, 85, 89, 90]},
    per_class=100,
    oddities=_oddities,
    pickled="cifar-100-python/test",
    archives=[Archive(f"{_HOME}/CIFAR-100-C.tar", "11f0ed0f1191edbf9fa23466ae6021d3", 2918473216)],
    default_model="resnext29",
    authors=Authors(5 * 200, {0.1: "vehicles_10"}),
)
