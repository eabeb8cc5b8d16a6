"""trio against the better of `source` and `norm_ema`, for each network, class mix and batch size.

    python recipes/cpu/trio.py OUT [--device cuda] [--batch-size 1] [NETWORK]...

The streams of a cell share out the 15 test corruptions, three each. The same command resumes it.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

import adapters
import streams
from streams.corruptions import BENCHMARK as CORRUPTIONS

RECIPES = Path(__file__).parents[1]
DATA = RECIPES.parents[1] / "shared" / "data"
NETWORKS = {  # the model, its weights, and its number of classes
    "small_cnn": (f"{RECIPES}/small_cnn.py:SmallCnn", DATA / "cifar100_small_cnn.safetensors", 100),
    "resnet20": (f"{RECIPES}/resnet20.py:ResNet20", DATA / "cifar10_resnet20.safetensors", 10),
    "resnet26_gn": ("resnet26_gn", DATA / "cifar10_resnet26_gn.safetensors", 10),
}
SIZES = {64: (1024, 0.04), 1: (256, 0.02)}  # for each batch size, a stream's length and the share that is held out
RIVALS = ["source", "norm_ema"]


def mixes(classes: int, length: int) -> Iterator[tuple[str, int, dict[str, Any]]]:
    """Each stream's mix, its seed and its settings. A tenth of ten classes is one, so there a few are three."""
    for seed, label in enumerate(range(0, classes, max(1, classes // 20))):
        yield "one", seed, {"classes": [label], "length": length}
    for seed in range(5):
        yield "few", seed, {"cir": max(0.1, 3 / classes), "length": length}
        yield "all", seed, {"cir": 1, "length": length}
        yield "sorted", seed, {"cir": 1, "length": 2 * length, "scenario": "class_sorted"}


def scores(out: Path, network: str, batch_size: int, device: str) -> Iterator[dict[str, object]]:
    (model, weights, classes), (length, holdout) = NETWORKS[network], SIZES[batch_size]
    options = {"model": model, "weights": weights, "batch_size": batch_size, "device": device}
    options |= {"eval_points": 1, "holdout_stats": "stream", "record": False}
    for mix, seed, settings in mixes(classes, length):
        name, domains = f"cifar{classes}-{batch_size}-{mix}-{seed}", CORRUPTIONS[seed % 5 :: 5]
        settings |= {"source": DATA / f"cifar{classes}_test.npz", "domains": domains, "holdout": holdout, "seed": seed}
        benchmark = streams.build(f"cifar{classes}_c", out / name, layout="compact", workers=1, **settings)
        for method in [*RIVALS, "trio"]:
            result = adapters.run(benchmark.path, method=method, out=out / network / name / method, **options)
            for domain, found in result.domains.items():
                case = {"network": network, "batch": batch_size, "mix": mix, "stream": (seed, domain), "method": method}
                yield case | {"metric": "online", "accuracy": found.online_acc}
                yield case | {"metric": "all classes", "accuracy": found.all_acc}


def cell(rows: pd.DataFrame) -> pd.Series:
    """The means, and trio's lead over the better rival with its standard error."""
    table = rows.pivot(index="stream", columns="method", values="accuracy")
    lead = table.trio - table[table[RIVALS].mean().idxmax()]
    return pd.Series({**table.mean(), "lead": lead.mean(), "error": lead.sem(), "worst stream": lead.min()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("networks", nargs="*", default=list(NETWORKS))
    parser.add_argument("--batch-size", type=int, choices=SIZES, action="append")
    parser.add_argument("--device", default="cpu")
    given = parser.parse_intermixed_args()
    grid = [(network, size) for size in given.batch_size or SIZES for network in given.networks]
    rows = pd.DataFrame(row for network, size in grid for row in scores(given.out, network, size, given.device))
    cells = rows.groupby(["network", "batch", "mix", "metric"], sort=False).apply(cell, include_groups=False)
    print(cells.round(1).to_string())


if __name__ == "__main__":
    main()
