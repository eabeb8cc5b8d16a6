"""One definition for each dataset. Nothing outside its file tests its name."""

from streams.datasets.definition import Archive, Authors, Dataset
from streams.datasets.registry import BUILT_IN, installed, locate, open_dataset

__all__ = ["BUILT_IN", "Archive", "Authors", "Dataset", "installed", "locate", "open_dataset"]
