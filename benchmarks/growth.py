"""Whether each method's resident memory levels off in a plain loop on one CPU thread. It needs glibc 2.33.

    python benchmarks/growth.py [--steps 2000] [--batch-size 16] [--ragged] [--options JSON] [METHOD]...
    python benchmarks/growth.py --model resnet26_gn --images cifar10_test.npz --batch-size 200 --steps 750 roid

The stream is real images under noise whose strength changes, so that filters pass another number in each step. A method
that needs a ViT gets a tiny one with random weights. `Sizes` counts the batch sizes that the model was given, and each
peak in MB is the most that was resident after any step so far. A peak also rises where memory only swings, so the last
columns compare the means of the second and the last quarter: of what is resident, and of what `malloc` has given out.
"""

import argparse
import ctypes
import json
import multiprocessing
import tempfile
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch
from measure import heading, row
from torch import Tensor

import adapters
import streams
from adapters.guard.checks import small_vit

NOISE = (0.05, 0.2, 0.1, 0.4)  # deviations, which take turns
TURN = 50  # batches
EARLY = 10  # batches, by which all that a step needs has been loaded
SOURCE_BATCHES = 10

# Options that cut repetitions of equal cost, and that need no download.
SHORTENED: dict[str, dict[str, Any]] = {
    "memo": {"n_views": 2, "batch_size": 1},
    "zero": {"n_views": 3, "batch_size": 2},
    "cotta": {"n_views": 2},
    "adacontrast": {"queue_size": 256, "vote_after": 64},
    "petta": {"memory_size": 16},
    "rmt": {"warmup_images": 0},
    "foa": {"population": 4},
    "dpcore": {"new_steps": 2, "e0": 3},
    "reservoir": {"style": "model"},
}


class Heap(ctypes.Structure):
    """glibc's `struct mallinfo2`."""

    _fields_ = [("counts", ctypes.c_size_t * 10)]


mallinfo2 = ctypes.CFUNCTYPE(Heap)(("mallinfo2", ctypes.CDLL(None)))


def batches(pixels: np.ndarray, labels: np.ndarray, size: int) -> Iterator[tuple[Tensor, Tensor]]:
    while True:
        rows = torch.randint(len(pixels), (size,)).numpy()
        yield torch.from_numpy(pixels[rows]).permute(0, 3, 1, 2) / 255, torch.from_numpy(labels[rows]).long()


def allocated_bytes() -> int:
    counts = mallinfo2().counts
    return counts[4] + counts[7]  # in mappings of their own, and in the heap


def report(method: str, arguments: argparse.Namespace) -> None:
    torch.manual_seed(0)
    if arguments.images:
        pixels, labels = (np.load(arguments.images)[name] for name in ("images", "labels"))
    else:
        pixels, labels = streams.training_digits()
    needs_vit = "ViT" in adapters.METHODS[method].needs
    model = small_vit(pixels.shape[1]) if needs_vit else adapters.load_model(arguments.model, arguments.weights)
    options = {"batch_size": arguments.batch_size} | SHORTENED.get(method, {}) | arguments.options
    adapter, clean = adapters.create(method, model, **options), batches(pixels, labels, options["batch_size"])
    if "source images" in adapter.needs:
        adapter.calibrate(islice(clean, SOURCE_BATCHES))
    adapter.prepare(next(clean)[0].shape)

    sizes, (resident, allocated), process = set(), np.zeros((2, arguments.steps)), psutil.Process()
    for network in adapter.assembly.networks:
        network.model.register_forward_pre_hook(lambda _, inputs: sizes.add(len(inputs[0])))
    for step, (images, _) in enumerate(islice(clean, arguments.steps)):
        if arguments.ragged and step:
            images = images[torch.randint(len(images), ()) :]
        adapter((images + NOISE[step // TURN % len(NOISE)] * torch.randn_like(images)).clamp(0, 1))
        resident[step], allocated[step] = process.memory_info().rss / 1e6, allocated_bytes() / 1e6
    early, quarter, end = (resident[:steps].max() for steps in (EARLY, arguments.steps // 4, arguments.steps))
    gains = (
        last.mean() - second.mean() for _, second, _, last in (np.array_split(x, 4) for x in (resident, allocated))
    )
    row(method, len(sizes), int(getattr(adapter, "updates", 0)), early, quarter, end, *gains)


def save_digits_model(file: Path) -> None:
    torch.save(adapters.load_model("digits").state_dict(), file)


def forked(work: Callable[..., None], *arguments: Any) -> None:
    """PyTorch is imported once, and yet no work finds the kernels or the holes in the heap that another has left."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        pool.submit(work, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("methods", nargs="*", default=list(adapters.METHODS), metavar="METHOD")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--ragged", action="store_true", help="give batches of any size up to that")
    parser.add_argument("--options", type=json.loads, default={}, help='for each method, as in {"monitor": true}')
    parser.add_argument("--model", default="digits")
    parser.add_argument("--weights", type=Path)
    parser.add_argument("--images", type=Path, help="an .npz of N×H×W×3 `images` and `labels`, in place of the digits")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", adapters.AdaptersWarning)
    with tempfile.TemporaryDirectory() as folder:
        if arguments.model == "digits" and not arguments.weights:
            arguments.weights = Path(folder) / "digits.pt"
            forked(save_digits_model, arguments.weights)
        peaks = f"Peak after {EARLY}, MB", "At a quarter", "At the end"
        heading("Method", "Sizes", "Updates", *peaks, "Gain, resident", "Gain, allocated")
        for method in arguments.methods:
            forked(report, method, arguments)


if __name__ == "__main__":
    main()
