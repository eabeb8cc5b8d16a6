"""The results that a report reads, and putting it where an earlier one was."""

import os
from pathlib import Path

from adapters.errors import AdaptersError
from adapters.results.result import Result
from adapters.studies.finished import read_finished

LEDGER = ".report-files"  # the names that the last report wrote, which are all that the next may remove


def read_results(folder: Path) -> list[Result]:
    return [run.result for run in read_finished(folder)]


def replace_report(out: Path, files: dict[str, bytes]) -> None:
    if out.exists() and not out.is_dir():
        raise AdaptersError(f"{out} is a file. Choose a folder as --out.")
    out.mkdir(parents=True, exist_ok=True)
    ledger = out / LEDGER
    earlier = set(ledger.read_text(errors="replace").splitlines()) if ledger.exists() else set()
    present = set(os.listdir(out))
    if foreign := sorted((present - earlier) & set(files)):
        raise AdaptersError(f"{out / foreign[0]} was not written by a report. Move it away, or choose another --out.")
    for name in present & earlier:
        (out / name).unlink()
    ledger.write_text("".join(f"{name}\n" for name in files))  # first, so that an interrupted report can be replaced
    for name, content in files.items():
        (out / name).write_bytes(content)
