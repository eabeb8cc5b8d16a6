"""Datasets in the forms people have them, each reduced to ids, labels and a way to get at a picture."""

from streams.sources import cifar_c, clean, domainnet, imagenet_c
from streams.sources.source import Request, Source

__all__ = ["Request", "Source", "open_source"]


def open_source(request: Request) -> Source:
    match request.settings.dataset:
        case "domainnet126":
            return domainnet.open_domainnet(request)
        case "imagenet_c":
            released = imagenet_c.open_released(request)
        case "cifar10_c" | "cifar100_c":
            released = cifar_c.open_released(request)
        case _:
            released = None
    return released or clean.open_clean(request)
