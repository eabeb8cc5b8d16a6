"""Runs without a result. A mean over the seeds that survived would flatter their method, so it is never shown."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import streams
from adapters.errors import AdaptersError
from adapters.report.facts import grouped, without
from adapters.report.labels import METHODS, Label, phrase
from adapters.report.layout import Section, plural, printable
from adapters.report.parts import SWITCHES, Parts
from adapters.results.result import RESULT, Result
from adapters.results.spec import RunSpec
from adapters.results.unfinished import ERROR_FILE, STATUS, UNFINISHED, Status
from adapters.studies.finished import Finished, outside_trials, read_finished

_IMMATERIAL = {"benchmark", "seed", "trajectory", "device", "memory", "record", "tracker", "drift", "save_model"}


class Loss(NamedTuple):
    """The runs of one row that failed or are unfinished."""

    sentence: str
    status: Status | None  # of the first
    folder: Path
    is_for_readers: bool  # or else only for the one who ran them
    spoilt: Sequence[Finished] = ()  # the finished runs that differ from a failed one only in their seeds

    @property
    def advice(self) -> str:
        cause = f" {self.status.error.splitlines()[0]}" if self.status and self.status.error else ""
        return printable(f"{self.sentence}{cause} Run it again, or remove {self.folder} to do without it.")

    def bears_on(self, result: Result) -> bool:
        status = self.status
        return not status or (status.run.model == result.run.model and _same_setting(status, result))


@dataclass(frozen=True)
class Survey:
    runs: list[Finished]  # without the spoilt ones
    losses: list[Loss]

    @classmethod
    def of(cls, folder: Path) -> "Survey":
        runs = read_finished(folder)
        losses = losses_below(folder, runs)
        if not (sound := [run for run in runs if not any(run in loss.spoilt for loss in losses)]):
            raise AdaptersError("\n".join(loss.advice for loss in losses))
        return cls(sound, losses)

    def annotate(self, section: Section, example: Result | None = None) -> Section:
        """`example` is a result of the section's setting. The leaderboard has none, as it spans them all."""
        losses = [loss for loss in self.losses if not example or loss.bears_on(example)]
        for table in section.tables:
            table.notes += dict.fromkeys(loss.sentence for loss in losses if loss.is_for_readers)
        for table in section.tables[:1]:
            table.advice += [loss.advice for loss in losses]
        return section


def losses_below(folder: Path, runs: Sequence[Finished]) -> list[Loss]:
    places = {path.parents[1] for path in outside_trials(folder, STATUS)}
    found = [(place, status) for place in sorted(places) if (status := Status.read(place))]
    lost = [(place, status) for place, status in found if not any(_made_good(place, status, run) for run in runs)]
    rows = grouped(lost, lambda pair: [_variant(pair[1].run), _setting(pair[1].settings), bool(pair[1].error)])
    return [*_of_older_sweeps(folder), *(_loss(dict(row), runs) for row in rows)]


def _loss(lost: dict[Path, Status], runs: Sequence[Finished]) -> Loss:
    place, status = next(iter(lost.items()))
    fellows = [run for run in runs if status.settings and _are_fellows(status, run.result)]
    diverged = all("not finite" in (each.error or "") for each in lost.values())
    fate = "diverged" if diverged else "failed" if status.error else "did not finish"
    total = len({*lost, *(run.folder for run in fellows)})
    seeds = ", ".join(str(each.run.seed) for each in lost.values())
    where = f" on {status.settings.model_copy(update={'seed': 0}).slug}" if status.settings else ""
    sentence = f"{_label(status.run)}{where}: {len(lost)} of {plural(total, 'run')} {fate} (seed {seeds})"
    is_for_readers = diverged or bool(fellows)
    sentence += ", so it is left out." if status.error and is_for_readers else "."
    return Loss(printable(sentence), status, place, is_for_readers, fellows if status.error else ())


def _of_older_sweeps(folder: Path) -> Iterator[Loss]:
    """They left only a traceback, which does not say whose fellow the run is."""
    for place in (path.parent for path in outside_trials(folder, f"runs/*/*/{ERROR_FILE}")):
        if not (place / UNFINISHED).exists() and not (place / RESULT).exists():
            name = printable(place.name.rpartition("-")[0])
            yield Loss(f"A run of {name} failed, and is missing from any mean over seeds.", None, place, True)


def _made_good(place: Path, status: Status, run: Finished) -> bool:
    """Whether the same run has finished in another folder."""
    result = run.result
    same_benchmark = not status.settings or status.settings.seed == result.benchmark.settings.seed
    same_seeds = same_benchmark and status.run.seed == result.run.seed
    return same_seeds and run.folder != place and _are_fellows(status, result)


def _are_fellows(status: Status, result: Result) -> bool:
    same_method = status.run.method == result.run.method  # the cheap test first, as a sweep has many runs
    return same_method and _variant(status.run) == _variant(result.run) and _same_setting(status, result)


def _same_setting(status: Status, result: Result) -> bool:
    return not status.settings or _setting(status.settings) == _setting(result.benchmark.settings)


def _variant(spec: RunSpec) -> dict[str, Any]:
    return spec.model_dump(mode="json", exclude=_IMMATERIAL)


def _setting(settings: streams.Settings | None) -> dict[str, Any] | None:
    return settings.model_dump(mode="json", exclude={"seed", "layout"}) if settings else None


def _label(spec: RunSpec) -> Label:
    method = METHODS.get(spec.method, spec.method.rpartition(":")[2])
    options = ", ".join(phrase(*option) for option in without(spec.options, *SWITCHES).items())
    return Label(method, Parts.of(spec.la, spec.options), options)
