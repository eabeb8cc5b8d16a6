"""A run that differs from a finished one only in a seed that was never used takes a copy of its files."""

from pathlib import Path

from adapters.results.record import SCHEMAS, copy_record
from adapters.results.result import RESULT, Result
from adapters.results.spec import RunSpec
from adapters.runs.folder import finish, make_room
from adapters.runs.ready import Ready


def can_be_copy(spec: RunSpec) -> bool:
    """A copy has no models to write, and no curves to log."""
    return not (spec.save_model or spec.tracker)


def copy_twin(ready: Ready, twin: Path, out: Path) -> Result | None:
    """None if the run in `twin` is unfinished, may differ, or lacks something that this one is to write or log."""
    spec = ready.spec
    if not (can_be_copy(spec) and (twin / RESULT).exists()):
        return None
    first = Result.read(twin / RESULT)
    if not (first.ignores_seed and first.key == ready.key_with(first.run.seed) and first.run.record == spec.record):
        return None
    make_room(out, ready.key, SCHEMAS, ready.input_files)
    copy_record(twin, first.key, ready.domains, out, ready.key)
    result = ready.result(first.domains, first.seconds)
    result.ignores_seed, result.notes, result.environment = True, first.notes, first.environment
    finish(out, result)
    return result
