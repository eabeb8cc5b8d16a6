"""The time of a step of steady, or another method, beside TENT's. They take turns, so a busy machine slows both.

python benchmarks/steady.py [--method steady] [--steps 5] [MODEL[:BATCH_SIZE]]...
"""

import argparse
from statistics import median

import torch
from measure import heading, row, seconds
from workloads import WORKLOADS, add_models_argument

import adapters
from adapters.runs import machine
from adapters.runs.speed.owner import claim_process


def compare(method: str, name: str, batch_size: int, steps: int) -> None:
    workload = WORKLOADS[name]
    images = torch.rand(batch_size, 3, workload.side, workload.side)
    contenders = [adapters.create(each, workload.factory()) for each in (method, "tent")]
    turns = [[seconds(adapter, images) for adapter in contenders] for _ in range(1 + steps)]
    own, tent = map(median, zip(*turns[1:], strict=True))
    row(f"{name}, {batch_size}", 1000 * own, 1000 * tent, own / tent)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_models_argument(parser)
    parser.add_argument("--method", default="steady")
    parser.add_argument("--steps", type=int, default=5)
    arguments = parser.parse_args()
    claim_process()
    heading("Model, batch", f"{arguments.method}, ms", "TENT, ms", "Ratio")
    with machine.tuned(torch.device("cpu")):
        for name, batch_size in arguments.models:
            compare(arguments.method, name, batch_size, arguments.steps)


if __name__ == "__main__":
    main()
