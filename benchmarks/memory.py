"""The peak memory of a whole process on a CPU, beside that of the textbook loop's TENT (baseline.py). It needs Linux.

    python benchmarks/memory.py [--method tent] [--steps 4] [MODEL[:BATCH_SIZE]]...

growth.py follows memory over thousands of steps.
"""

import argparse
import os
import resource
from contextlib import nullcontext
from unittest import mock

import torch
from baseline import Baseline
from measure import heading, isolated, row
from workloads import WORKLOADS, add_models_argument

import adapters
from adapters.runs.machine import first_step, keep_freed_memory
from adapters.runs.speed.owner import TUNED, claim_process

TEXTBOOK, OWN_LOOP, COMMAND = "textbook", "in your own loop", "in a command"


def peaks(loop: str, name: str, batch_size: int, method: str, steps: int) -> list[float]:
    """In GB, after each step."""
    if loop == COMMAND:
        claim_process()
        keep_freed_memory()
    torch.manual_seed(0)
    model, side, found = WORKLOADS[name].factory(), WORKLOADS[name].side, []
    adapter = Baseline(model, 2.5e-4) if loop == TEXTBOOK else adapters.create(method, model)
    for step in range(steps):
        with nullcontext() if step else first_step(torch.device("cpu")):
            adapter(torch.rand(batch_size, 3, side, side))
        found.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_models_argument(parser)
    parser.add_argument("--method", default="tent")
    parser.add_argument("--steps", type=int, default=4)
    arguments = parser.parse_args()
    heading("Model, batch", "Loop", "Peak halfway, GB", "Peak, GB", "Of the textbook's, %")
    for name, batch_size in arguments.models:
        found = {}
        for loop in (TEXTBOOK, OWN_LOOP, COMMAND):
            with mock.patch.dict(os.environ, TUNED if loop == COMMAND else {}):
                found[loop], _ = isolated(peaks, loop, name, batch_size, arguments.method, arguments.steps)
            halfway, peak = found[loop][(arguments.steps - 1) // 2], found[loop][-1]
            row(f"{name}, {batch_size}", loop, halfway, peak, 100 * peak / found[TEXTBOOK][-1])


if __name__ == "__main__":
    main()
