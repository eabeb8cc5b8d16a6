from dataclasses import replace

from streams.datasets.definition import Archive, packaged
from streams.datasets.imagenet import IMAGENET

DATASET = replace(
    IMAGENET,
    name="imagenet_r",
    title="ImageNet-R",
    terms="The images come from ImageNet-R (Hendrycks et al. 2021). They were collected from the web, and no "
    "licence to republish them is known.",
    subset=packaged("imagenet_r.txt"),
    class_sets={},
    domains=["rendition"],
    folders={"rendition": "imagenet-r"},
    counts={"rendition": 30_000},
    archives=[
        Archive(
            "https://people.eecs.berkeley.edu/~hendrycks/imagenet-r.tar",
            "18c6bf493b39a0d975d48e587437f562caab9c52ae6327dcfa9dd8eb54aa1b52",
            2191079936,
        )
    ],
)
