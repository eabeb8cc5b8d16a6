"""Partial-class, oversampled corruption streams for test-time adaptation."""

from streams.benchmark import Benchmark, load
from streams.builder import build, estimate_size
from streams.calibration import clean_images
from streams.console import progress, run_command
from streams.corruptions import corrupt
from streams.errors import StreamsError
from streams.hub import publish, pull
from streams.interop import PeerDataset, check_loader, export
from streams.metrics import all_acc, evaluation_steps, pear
from streams.rebuilding import rebuild
from streams.samples import Samples
from streams.settings import Settings
from streams.sources.arrays import training_digits
from streams.verification import verify

__all__ = [
    "Benchmark",
    "PeerDataset",
    "Samples",
    "Settings",
    "StreamsError",
    "all_acc",
    "build",
    "check_loader",
    "clean_images",
    "corrupt",
    "estimate_size",
    "evaluation_steps",
    "export",
    "load",
    "pear",
    "progress",
    "publish",
    "pull",
    "rebuild",
    "run_command",
    "training_digits",
    "verify",
]
