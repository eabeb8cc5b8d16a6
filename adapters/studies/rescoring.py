"""Scoring the trajectories of a folder of runs, as the jobs of a sweep."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from adapters.runs.scoring.trajectory import scoring_spec
from adapters.studies.finished import read_finished
from adapters.studies.jobs import Job, Stage, digest
from adapters.studies.selection import SELECTION


def scoring_jobs(folder: Path, out: Path, changes: Mapping[str, Any]) -> list[Job]:
    """One for each run below `folder`, to be written to the same place below `out`."""
    folder, out = folder.resolve(), out.resolve()
    places = [run.folder for run in read_finished(folder) if run.folder and not run.folder.is_relative_to(out)]
    jobs = []
    for place in places:
        spec, name = scoring_spec(place, changes), place.relative_to(folder).as_posix()
        jobs.append(Job(name, Stage(digest(spec.benchmark), spec.benchmark, None), spec))
    for place, job in zip(places, jobs, strict=True):
        if (place / SELECTION).exists() and not (out / job.name / SELECTION).exists():  # a tuned run stays marked
            (out / job.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(place / SELECTION, out / job.name)
    return jobs
