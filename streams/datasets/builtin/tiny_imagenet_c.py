from streams.corruptions import BENCHMARK, EXTRA
from streams.datasets.definition import Archive, Dataset, packaged
from streams.datasets.imagenet import IMAGENET

_HOME = "https://zenodo.org/records/8206060/files"  # torch-uncertainty's copy: the official frost has 1,000 classes

DATASET = Dataset(
    "tiny_imagenet_c",
    title="Tiny-ImageNet-C",
    terms="The images derive from ImageNet (Russakovsky et al. 2015), with the corruptions of Hendrycks and "
    "Dietterich (2019). ImageNet is for non-commercial research and teaching.",
    classes=packaged("tiny_imagenet.txt"),
    readable=IMAGENET.readable,
    hierarchy=IMAGENET.hierarchy,
    per_class=50,
    size=64,
    upright=False,
    fit="exact",
    constants="tiny_imagenet",
    archives=[
        Archive(f"{_HOME}/Tiny-ImageNet-C.tar", "f9c9a9dbdc11469f0b850190f7ad8be1", holds=BENCHMARK),
        Archive(f"{_HOME}/Tiny-ImageNet-C-extra.tar", "0db0588d243cf403ef93449ec52b70eb", holds=EXTRA),
    ],
    sample_bytes=4_600,
)
