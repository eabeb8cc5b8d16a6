from dataclasses import replace

from streams.datasets.definition import Archive, packaged
from streams.datasets.imagenet import IMAGENET

DATASET = replace(
    IMAGENET,
    name="imagenet_a",
    title="ImageNet-A",
    terms="The images come from ImageNet-A (Hendrycks et al. 2021). They were collected from the web, and no "
    "licence to republish them is known.",
    subset=packaged("imagenet_a.txt"),
    class_sets={},
    domains=["adversarial"],
    folders={"adversarial": "imagenet-a"},
    counts={"adversarial": 7_500},
    archives=[
        Archive(
            "https://people.eecs.berkeley.edu/~hendrycks/imagenet-a.tar",
            "3bb3632277e6ba6392ea64c02ddbf4dd2266c9caffd6bc09c9656d28f012589e",
            687552512,
        )
    ],
)
