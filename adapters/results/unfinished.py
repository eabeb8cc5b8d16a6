"""What a run says of itself until it has a result: how far it is, or why it failed. It needs no torch."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel, ValidationError

import streams
from adapters.results.spec import RunSpec

UNFINISHED = ".unfinished-run"  # the folder of all that goes once the run has ended
STATUS = f"{UNFINISHED}/status.json"
ERROR_FILE = "error.txt"  # a sweep's traceback


class Status(BaseModel):
    run: RunSpec
    settings: streams.Settings | None = None  # the benchmark's, if it was opened
    done: float = 0  # the share of the stream
    seconds: float = 0
    error: str | None = None

    def write(self, out: Path) -> None:
        (out / UNFINISHED).mkdir(parents=True, exist_ok=True)
        streams.write_atomically(out / STATUS, self.model_dump_json().encode())

    @classmethod
    def read(cls, out: Path) -> Self | None:
        try:
            return cls.model_validate_json((out / STATUS).read_bytes())
        except (FileNotFoundError, ValidationError):
            return None
