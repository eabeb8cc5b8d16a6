"""CPU time of the 15 benchmark corruptions at severity 5, beside imagecorruptions-imaug and the JPEG-85 save.

    python benchmarks/corruptions.py PHOTO... --peer-python PEER/bin/python

The peer needs an environment of its own, as it shares its import name with the package that has our frost textures.
It runs this same file there, and the two take turns, so that a busy machine slows both alike.
"""

import argparse
import io
import json
import os
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from statistics import median

import numpy as np
from PIL import Image, ImageOps

SIDES = (224, 32)
ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1"
)


def load(path: str, side: int) -> np.ndarray:
    with Image.open(path) as photo:
        return np.array(ImageOps.fit(photo.convert("RGB"), (side, side)))


def milliseconds(work: Callable[[], object]) -> float:
    """CPU time for one call, after an untimed one that compiles and fills caches."""
    work()
    calls, start = 0, time.process_time()
    while (spent := time.process_time() - start) < 0.01:
        work()
        calls += 1
    return 1000 * spent / calls


def save(image: np.ndarray) -> None:
    Image.fromarray(image).save(io.BytesIO(), "JPEG", quality=85)


def answer_as_peer() -> None:
    from imagecorruptions import corrupt

    for request in sys.stdin:
        path, side, name = json.loads(request)
        print(milliseconds(partial(corrupt, load(path, side), corruption_name=name, severity=5)), flush=True)


def compare(photos: list[str], peer_python: str, rounds: int) -> None:
    from streams.corruptions import BENCHMARK, corrupt

    command = [peer_python, __file__, "--as-peer"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=os.environ | ONE_THREAD
    ) as peer:
        assert peer.stdin
        assert peer.stdout
        for side in SIDES:
            samples = defaultdict(list)
            for path in photos * rounds:
                image = load(path, side)
                for name in BENCHMARK:
                    ours = milliseconds(partial(corrupt, image, name))
                    saving = milliseconds(partial(save, corrupt(image, name)))
                    print(json.dumps([path, side, name]), file=peer.stdin, flush=True)
                    samples[name].append((ours, float(peer.stdout.readline()), saving))
            report(
                side, {name: [median(column) for column in zip(*rows, strict=True)] for name, rows in samples.items()}
            )


def report(side: int, medians: dict[str, list[float]]) -> None:
    print(f"\n| {side}×{side} | Ours, ms | Peer, ms | Speed-up | JPEG-85 save, ms |\n|---|--:|--:|--:|--:|")
    total = [sum(column) for column in zip(*medians.values(), strict=True)]
    for name, (ours, peer, saving) in (medians | {"**Sum**": total}).items():
        print(f"| {name} | {ours:.3f} | {peer:.3f} | {peer / ours:.1f}× | {saving:.3f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", nargs="+", metavar="PHOTO")
    parser.add_argument("--peer-python", required=True, metavar="PATH", help="a Python that has imagecorruptions-imaug")
    parser.add_argument("--rounds", type=int, default=3, help="timings of each photo; the median is reported")
    arguments = parser.parse_args()
    compare(arguments.photos, arguments.peer_python, arguments.rounds)


if __name__ == "__main__":
    if sys.argv[1:] == ["--as-peer"]:
        answer_as_peer()
    else:
        main()
