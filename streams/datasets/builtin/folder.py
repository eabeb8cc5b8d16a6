"""A user's own images: the source decides the classes, the domains and the size."""

from streams.datasets.definition import Dataset
from streams.datasets.imagenet import IMAGENET

DATASET = Dataset("folder", title="Own images", readable=IMAGENET.readable, since=1)
