"""A TENT step: its share of the machine's matrix rate, and what `save_memory` saves and costs.

    python benchmarks/step.py [--device cuda] [--precision bf16] [--turns 5] [MODEL[:BATCH_SIZE]]...

The matrix product and the two kinds of step take turns, so a busy machine slows all alike. On a CPU the clock is the
process's, divided among its threads.
"""

import argparse
import time
from collections.abc import Callable
from statistics import median
from typing import Any

import torch
from measure import heading, row
from torch.profiler import ProfilerActivity, profile
from torch.utils.flop_counter import FlopCounterMode
from workloads import WORKLOADS, add_models_argument

import adapters
from adapters.runs import machine
from adapters.runs.speed.owner import claim_process


def seconds(work: Callable[[], Any], device: torch.device) -> float:
    def now() -> float:
        torch.get_device_module(device).synchronize()
        return time.perf_counter() if device.type == "cuda" else time.process_time() / torch.get_num_threads()

    start = now()
    work()
    return now() - start


def kept_bytes(adapter: adapters.Session, images: torch.Tensor) -> int:
    """What a forward pass allocates and leaves for the backward pass."""
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as events:
        logits = adapter.network(images)
    return sum(e.self_device_memory_usage if logits.is_cuda else e.self_cpu_memory_usage for e in events.events())


def compare(name: str, batch_size: int, device: torch.device, precision: str, turns: int) -> None:
    workload, side = WORKLOADS[name], 8192 if device.type == "cuda" else 2048
    images = torch.rand(batch_size, 3, workload.side, workload.side, device=device)
    matrix = torch.rand(side, side, device=device, dtype=torch.bfloat16 if precision == "bf16" else torch.float32)
    plain, slim = (
        adapters.create("tent", workload.factory().to(device), precision=precision, save_memory=on)
        for on in (False, True)
    )
    for adapter in (plain, slim):
        adapter.checks_inputs = False
        adapter(images)
    with FlopCounterMode(display=False) as counter:
        plain(images)
    works = (lambda: matrix @ matrix, lambda: plain(images), lambda: slim(images))
    products, plains, slims = zip(*([seconds(work, device) for work in works] for _ in range(turns)), strict=True)
    rate, step = 2 * side**3 / min(products), median(plains)
    megabytes = [kept_bytes(adapter, images) / batch_size / 1e6 for adapter in (plain, slim)]
    share, cost = 100 * counter.get_total_flops() / step / rate, median(map(float.__truediv__, slims, plains))
    row(f"{name}, {batch_size}", 1000 * step, rate / 1e9, share, *megabytes, cost)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_models_argument(parser)
    parser.add_argument("--device", default="cpu", type=machine.choose_device)
    parser.add_argument("--precision", default="fp32", choices=["fp32", "bf16"])
    parser.add_argument("--turns", type=int, default=5)
    arguments = parser.parse_args()
    claim_process()
    print(machine.environment(arguments.device))
    columns = "Step, ms", "Matrix rate, GFLOP/s", "Share, %", "Kept, MB an image", "With save_memory", "Its time ratio"
    heading("Model, batch", *columns)
    with machine.tuned(arguments.device):
        for name, batch_size in arguments.models:
            compare(name, batch_size, arguments.device, arguments.precision, arguments.turns)


if __name__ == "__main__":
    main()
