"""Partial-class, oversampled corruption streams for test-time adaptation."""

from streams.benchmark import Benchmark, load
from streams.builder import build, estimate_size
from streams.corruptions import corrupt
from streams.errors import StreamsError
from streams.metrics import all_acc, evaluation_steps, pear
from streams.samples import Samples
from streams.settings import Settings
from streams.sources.arrays import training_digits

__all__ = [
    "Benchmark",
    "Samples",
    "Settings",
    "StreamsError",
    "all_acc",
    "build",
    "corrupt",
    "estimate_size",
    "evaluation_steps",
    "load",
    "pear",
    "training_digits",
]
