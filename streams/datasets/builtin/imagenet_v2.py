from dataclasses import replace

from streams.datasets.definition import Archive
from streams.datasets.imagenet import IMAGENET

_HOME = "https://huggingface.co/datasets/vaishaal/ImageNetV2/resolve/main"
_FILES = {"matched_frequency": "matched-frequency", "threshold": "threshold0.7", "top_images": "top-images"}
_CHECKSUMS_AND_SIZES = {
    "matched_frequency": ("f0c37fdf925916b19ea1323cd9a2208cdb6959ba2c32eef2a7fc393835c9ca7c", 1264079360),
    "threshold": ("32142bfe998f9cfa4141be691f6a80eeb1e27b24bd532a668eb08c26d98897a2", None),
    "top_images": ("85e4ace30f3f0d660152062254b8759dda66267b27f7ec0fd8d5768f1073a04b", None),
}

DATASET = replace(
    IMAGENET,
    name="imagenet_v2",
    title="ImageNet-V2",
    terms="The images come from ImageNet-V2 (Recht et al. 2019). They are Flickr photos, which keep their own terms.",
    domains=list(_FILES),
    default_domains=["matched_frequency"],
    folders={domain: f"imagenetv2-{name}-format-val" for domain, name in _FILES.items()},
    counts=dict.fromkeys(_FILES, 10_000),
    numbered=True,
    archives=[
        Archive(f"{_HOME}/imagenetv2-{_FILES[domain]}.tar.gz", checksum, size, [domain])
        for domain, (checksum, size) in _CHECKSUMS_AND_SIZES.items()
    ],
)
