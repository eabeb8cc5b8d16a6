from dataclasses import replace
from functools import partial

from streams.datasets.cifar import CIFAR, row_order
from streams.datasets.definition import Archive

_HOME = "https://zenodo.org/records/2535967/files"


DATASET = replace(
    CIFAR,
    name="cifar10_c",
    title="CIFAR-10-C",
    terms="The images derive from CIFAR-10 (Krizhevsky 2009), with the corruptions of Hendrycks and Dietterich "
    "(2019). CIFAR-10-C is reported as CC BY 4.0, which may not cover the underlying photos.",
    classes=["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"],
    class_sets={"bird_1": [2]},
    per_class=1000,
    oddities=partial(row_order, [3, 8, 8, 0, 6, 6, 1, 6, 3, 1]),
    pickled="cifar-10-batches-py/test_batch",
    archives=[Archive(f"{_HOME}/CIFAR-10-C.tar", "56bf5dcef84df0e2308c6dcbcbbd8499", 2918471680)],
)
