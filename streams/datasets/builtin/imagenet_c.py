from collections.abc import Mapping
from dataclasses import replace

from streams.corruptions import CORRUPTIONS
from streams.datasets.definition import Archive, Authors
from streams.datasets.imagenet import DEVKIT, IMAGENET

_HOME = "https://zenodo.org/records/2235448/files"


def _file_names(catalogue: Mapping[str, int]) -> list[str]:
    standard = all(f"ILSVRC2012_val_{number:08d}" in catalogue for number in range(1, len(catalogue) + 1))
    return [] if standard else ["the files are not named as the ILSVRC 2012 validation images are"]


DATASET = replace(
    IMAGENET,
    name="imagenet_c",
    title="ImageNet-C",
    terms="The images derive from ImageNet (Russakovsky et al. 2015), with the corruptions of Hendrycks and "
    "Dietterich (2019). ImageNet is for non-commercial research and teaching, and may be shared only with "
    "colleagues who first accept its terms.",
    per_class=50,
    oddities=_file_names,
    devkit=DEVKIT,
    archives=[
        Archive(f"{_HOME}/noise.tar", "e80562d7f6c3f8834afb1ecf27252745", 22565673785, CORRUPTIONS[:3]),
        Archive(f"{_HOME}/blur.tar", "2d8e81fdd8e07fef67b9334fa635e45c", 7112704951, CORRUPTIONS[3:7]),
        Archive(f"{_HOME}/weather.tar", "33ffea4db4d93fe4a428c40a6ce0c25d", 12797438995, CORRUPTIONS[7:11]),
        Archive(f"{_HOME}/digital.tar", "89157860d7b10d5797849337ca2e5c03", 7757510705, CORRUPTIONS[11:15]),
        Archive(f"{_HOME}/extra.tar", "d492dfba5fc162d8ec2c3cd8ee672984", 15789490144, CORRUPTIONS[15:]),
    ],
    authors=Authors(50 * 64, {0.1: "dogs_100", 0.3: "sweep_0.3", 0.5: "sweep_0.5", 0.8: "sweep_0.8"}),
    sample_bytes=22_000,
    since=1,
)
