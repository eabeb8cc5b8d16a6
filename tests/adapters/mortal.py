"""A user's method that can be made to die, hang or spoil its process on its eighth step, once, by creating a file.

The file `greedy` holds a number of bytes, which every run then asks for.
"""

import os
import signal
import threading
from pathlib import Path

import torch

import adapters

METHOD = f"{__file__}:Mortal"


class Mortal(adapters.METHODS["tent"]):
    class Options(adapters.METHODS["tent"].Options):
        folder: str

    def adapt(self, images):
        folder = Path(self.options.folder)
        with (folder / "steps").open("a") as log:
            log.write(".")
        if self.steps == 8 and (folder / "die").exists():
            (folder / "die").unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        if self.steps == 8 and (folder / "hang").exists():
            (folder / "hang").unlink()
            threading.Event().wait()
        if self.steps == 8 and (folder / "spoil").exists():
            (folder / "spoil").unlink()
            os.environ["SPOILT"] = "1"
        if self.steps == 8 and (folder / "greedy").exists():
            torch.empty(int((folder / "greedy").read_text()), dtype=torch.uint8)  # reserved, and never touched
        if "SPOILT" in os.environ:
            raise RuntimeError("CUDA error: device-side assert triggered")
        return super().adapt(images)
