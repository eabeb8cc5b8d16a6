"""What a sweep's worker does first, before it has imported PyTorch."""

import os
import threading
from contextlib import suppress
from multiprocessing.connection import Connection

from adapters.runs.speed.owner import claim_process, import_runner
from adapters.studies.room import hold_to


def set_up(gpu: str | None, threads: int, most_bytes: int | None, lifeline: Connection) -> None:
    """The worker ends when the other end of `lifeline` closes, be it that the sweep has stopped or was killed."""

    def exit_with_sweep() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv()
        os._exit(1)

    threading.Thread(target=exit_with_sweep, daemon=True).start()
    if gpu is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpu
    claim_process()
    import_runner()
    import torch

    torch.set_num_threads(threads)
    if most_bytes:
        hold_to(most_bytes)
