"""A benchmark in other codebases: a dataset for their loops, a check of their loaders, and exports."""

from streams.interop.check import check_loader
from streams.interop.dataset import PeerDataset
from streams.interop.exporting import export

__all__ = ["PeerDataset", "check_loader", "export"]
