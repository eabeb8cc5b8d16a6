"""Building and reading shards, beside stock `webdataset`, on a made-up ImageNet-C tree of 50,000 files.

    python benchmarks/shards.py [--clean PHOTOS] [--building-only]

It needs 12 GB in the temporary folder. With a class-folder tree of clean photos, it also compares two workers with one.
"""

import argparse
import hashlib
import io
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import joblib
import numpy as np
import webdataset
from measure import heading, isolated, row, seconds
from PIL import Image

import streams
from streams.datasets import BUILT_IN
from streams.durable import flush
from streams.store.shards import WRITE_BYTES

DOMAIN, POSITIONS, BATCH_SIZE = "fog", 150_000, 64


class Time(NamedTuple):
    wall: float
    processor: float  # of all threads, and less swayed by other work on the machine


def timed(work: Callable[[], object]) -> Time:
    os.sync()  # or this contender would wait for the last one's writes
    start = time.process_time()
    return Time(seconds(work), time.process_time() - start)


def released_tree(root: Path, detail: int) -> Path:
    """224×224 JPEGs, enlarged from noise of side `detail`, which sets their size."""
    for label, wnid in enumerate(BUILT_IN["imagenet_c"].classes):
        noise, file = np.random.default_rng(label).integers(0, 256, (detail, detail, 3), np.uint8), io.BytesIO()
        Image.fromarray(noise).resize((224, 224)).save(file, "JPEG", quality=85)
        (folder := root / DOMAIN / "5" / wnid).mkdir(parents=True)
        for number in range(label + 1, 50_001, 1000):
            (folder / f"ILSVRC2012_val_{number:08d}.JPEG").write_bytes(file.getvalue())
    return root


def build(source: Path, out: Path, **settings: object) -> Time:
    return timed(partial(streams.build, "imagenet_c", out, source=source, **{"domains": [DOMAIN]} | settings))


def shard_writer(source: Path, built: Path, out: Path) -> Time:
    """The same samples, whose order it is given for free. It neither hashes them nor waits for the disk."""
    benchmark = streams.load(built)
    classes, visible = benchmark.classes, set(benchmark.visible_classes)
    splits = {"stream": benchmark.stream(DOMAIN), "holdout": benchmark.holdout(DOMAIN)}
    plans = {name: list(zip(s.source_ids, s.labels.tolist(), strict=True)) for name, s in splits.items()}

    def write() -> None:
        for name, plan in plans.items():
            with webdataset.ShardWriter(str(out / f"{name}-%06d.tar"), maxcount=10_000, verbose=0) as writer:
                for position, (source_id, label) in enumerate(plan):
                    image = (source / DOMAIN / "5" / classes[label] / f"{source_id}.JPEG").read_bytes()
                    about = {"source_id": source_id, "visible": label in visible}
                    writer.write({"__key__": f"{position:08d}", "jpg": image, "cls": label, "json": about})

    out.mkdir()
    return timed(write)


def bare_writes(built: Path, out: Path) -> Time:
    """What no build can do without: as many bytes as its shards hold, hashed, written and flushed."""
    piece, shards = os.urandom(WRITE_BYTES), list(built.rglob("*.tar"))

    def write(shard: Path) -> None:
        digest = hashlib.sha256()
        with (out / shard.name).open("wb") as file:
            for _ in range(round(shard.stat().st_size / len(piece))):
                digest.update(piece)
                file.write(piece)
        flush([out / shard.name])

    out.mkdir()
    with ThreadPoolExecutor(joblib.cpu_count()) as threads:
        return timed(lambda: list(threads.map(write, shards)))


def our_batches(built: Path) -> list[int]:
    return [int(labels.sum()) for _, labels in streams.load(built).stream(DOMAIN).batches(BATCH_SIZE)]


def stock_batches(built: Path) -> list[int]:
    shards = sorted(map(str, (built / DOMAIN).glob("stream-*.tar")))
    dataset = webdataset.WebDataset(shards, shardshuffle=False).decode("rgb8").to_tuple("jpg", "cls")
    return [int(labels.sum()) for _, labels in dataset.batched(BATCH_SIZE)]


def compare_building(scratch: Path) -> None:
    source, built, other = released_tree(scratch / "released", detail=56), scratch / "built", scratch / "other"
    ours, memory = isolated(build, source, built)
    bare = bare_writes(built, other)
    shutil.rmtree(other)
    stock, _ = isolated(shard_writer, source, built, other)
    shutil.rmtree(other)
    size = sum(path.stat().st_size for path in built.rglob("*.tar")) / 1e9
    heading(f"{POSITIONS:,} positions, {size:.1f} GB", "Seconds", "Speed-up", "Processor, s", "Speed-up")
    for name, own in {"ShardWriter": stock, f"ours, in {memory:.2f} GB": ours, "SHA-256 and disk alone": bare}.items():
        row(name, own.wall, stock.wall / own.wall, own.processor, stock.processor / own.processor)


def compare_reading(built: Path) -> None:
    sums: list[list[int]] = []
    ours, stock = (seconds(lambda read=read: sums.append(read(built))) for read in (our_batches, stock_batches))
    assert sums[0] == sums[1], "the two readers gave different batches"
    heading("The same stream", "Ours, s", "Stock, s", "Speed-up")
    row("reading", ours, stock, stock / ours)


def compare_lengths(scratch: Path) -> None:
    source = released_tree(scratch / "small", detail=1)  # real sizes would take 40 GB
    heading("Positions, of 1.4 kB images", "Seconds", "Peak memory, GB")
    for length in (POSITIONS, 10 * POSITIONS):
        taken, memory = isolated(partial(build, length=length), source, scratch / "built")
        row(f"{length:,}", taken.wall, memory)
        shutil.rmtree(scratch / "built")


def compare_workers(photos: Path, scratch: Path) -> None:
    corrupt = partial(build, domains=[], cir=1, layout="compact", split="all")
    corrupt(photos, scratch / "warm", cir=0.01)  # compiles the kernels if they are not cached
    one, two = (isolated(partial(corrupt, workers=n), photos, scratch / f"workers{n}")[0].wall for n in (1, 2))
    heading("Clean photos", "One worker, s", "Two, s", "Ratio")
    row("15 corruptions", one, two, one / two)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--clean", type=Path, metavar="PHOTOS", help="clean images in ImageNet's class folders")
    parser.add_argument("--building-only", action="store_true", help="stop after the first table")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        compare_building(scratch)
        if arguments.building_only:
            return
        compare_reading(scratch / "built")
        shutil.rmtree(scratch / "built")
        compare_lengths(scratch)
        if arguments.clean:
            compare_workers(arguments.clean, scratch)


if __name__ == "__main__":
    main()
