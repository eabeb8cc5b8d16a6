"""Finding the results, and putting a report where an earlier one was."""

import os
from pathlib import Path

from adapters.errors import AdaptersError
from adapters.runs.result import RESULT, Result

LEDGER = ".report-files"  # the names that the last report wrote, which are all that the next may remove


def read_results(folder: Path) -> list[Result]:
    if not folder.is_dir():
        raise AdaptersError(f"{folder} is not a folder. Give the --out of `adapters run` or `adapters sweep`.")
    if not (paths := sorted(folder.rglob(RESULT))):
        raise AdaptersError(f"There is no {RESULT} below {folder}. Finish an `adapters run` or `adapters sweep` first.")
    return [_read(path) for path in paths]


def _read(path: Path) -> Result:
    result = Result.read(path)
    if not _is_whole(result):
        raise AdaptersError(f"{path} is damaged: part of the result is missing. Move it away, or run it again.")
    return result


def _is_whole(result: Result) -> bool:
    """What the schema allows to be absent, but every finished run has."""
    for domain in result.domains.values():
        series = [values for record in (domain.curve, *domain.drift.values()) for _, values in record]
        if not domain.curve.step or any(len(values) != len(domain.curve.step) for values in series):
            return False
        if len(domain.prior_similarity) != (domain.curve.step[-1] if result.la else 0):
            return False
    options = {"batch_size", "precision", "family", *(["tau", "alpha", "prior", "warmup"] if result.la else [])}
    return bool(result.domains) and options <= set(result.options) and {"name", "digest"} <= set(result.model)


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
