"""One run from start to result. It knows no method."""

import sys
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing, nullcontext
from os import PathLike
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

import streams
from adapters.core.process import exact_fp32
from adapters.errors import AdaptersError, gather_cautions
from adapters.guard.subject import Subject
from adapters.guard.watched import subject_of
from adapters.parts import PriorAdjustment
from adapters.results.record import SCHEMAS, Pieces
from adapters.results.result import RESULT, Result
from adapters.results.spec import RunSpec
from adapters.results.unfinished import UNFINISHED, Status
from adapters.runs import machine
from adapters.runs.checkpoint import CHECKPOINT, Ongoing, Progress, is_checkpoint, load_checkpoint, save_checkpoint
from adapters.runs.domain import DomainRun
from adapters.runs.folder import CLASS_STATISTICS_FILE, MODEL_FILE, finish, make_room
from adapters.runs.ready import Ready
from adapters.runs.scoring.trajectory import scoring_spec
from adapters.runs.speed.twin import copy_twin
from adapters.runs.tracking import Tracker, find_tracker, log_point

LOCK_SECONDS = 5  # a killed run takes a moment to let go


class Run(Ready):
    def __init__(self, spec: RunSpec, device: torch.device) -> None:
        self._tracker = find_tracker(spec.tracker)
        super().__init__(spec, device)
        self.images = sum(self.benchmark.manifest.domain(name).length for name in self.domains)

    def execute(self, out: Path, advance: Callable[[float], None]) -> Result:
        """Go on from any checkpoint in `out`, and write the result there. `advance` is told of images done."""
        models = [*map(MODEL_FILE.format, self.domains), CLASS_STATISTICS_FILE] if self.spec.save_model else []
        make_room(out, self.key, [*SCHEMAS, *models], self.input_files)
        self._status = Status(run=self.spec, settings=self.benchmark.manifest.settings)
        self._status.write(out)
        settings = {"key": self.key, **self.spec.model_dump(mode="json", exclude={"options"})}
        settings |= self.options
        try:
            # Again, as the user's files have run by now, and may have asked for TF32.
            with exact_fp32(self.device), gather_cautions(self.notes):
                tracker = self._tracker()
                tracker.start(out, settings)
                with closing(tracker):
                    return self._execute(out, advance, tracker)
        except Exception as error:
            self._status.model_copy(update={"error": str(error) or type(error).__name__}).write(out)
            raise

    def lacks_models(self, out: Path, domains: Iterable[str]) -> bool:
        return self.spec.save_model and not all((out / MODEL_FILE.format(name)).exists() for name in domains)

    def _execute(self, out: Path, advance: Callable[[float], None], tracker: Tracker) -> Result:
        pieces, (progress, state) = Pieces(out, self.key), self._resumed(out / UNFINISHED)
        started, before = time.monotonic() - progress.seconds, 0
        budget = machine.image_budget(self.device) if self.spec.memory is None else round(self.spec.memory * 1e9)
        self.calibration.before_run()
        if self.spec.save_model and (pan := self.method.assembly.find(PriorAdjustment)) and pan.class_moments:
            self._save_tensors(pan.constants(), out / CLASS_STATISTICS_FILE)
        subject = subject_of(self.session, len(self.benchmark.classes))
        if state:
            self.session.load_state_dict(state)
        for name in self.domains:
            length = self.benchmark.manifest.domain(name).length
            if name in progress.finished:
                advance(length)
                before += length
                continue
            domain = DomainRun(subject, self.benchmark, name, self.spec, budget, pieces if self.spec.record else None)
            if progress.current.curve.step:
                advance(domain.position(progress.current.curve.step[-1]))
            elif self.benchmark.resets_before(name):
                subject.reset()
                if not self.earlier:  # a trajectory holds what came of it
                    self.calibration.after_reset(domain.stream)
                if self.spec.save_model and not progress.finished:
                    self.session.export(domain.recent(0))  # a method that cannot says so before hours are spent
            for images in domain.advance(progress.current, self.earlier):
                if images is None:
                    self._status.seconds = progress.seconds = time.monotonic() - started
                    self._status.done = (before + domain.position(progress.current.curve.step[-1])) / self.images
                    self._save(out, progress, subject, name)
                    log_point(tracker, name, progress.current, domain.position)
                else:
                    advance(images)
            if self.spec.save_model:
                self._save_model(self.session.export(domain.recent(length)), out / MODEL_FILE.format(name))
            progress.finished[name], progress.current = domain.result(progress.current), Ongoing()
            before += length
            del domain  # or its images would stay on the device beside the next domain's
        result = self.result(progress.finished, time.monotonic() - started)
        # What a resumed or replayed run drew earlier is not known.
        result.ignores_seed = not (self.method.assembly.has_drawn or state or self.earlier)
        if self.spec.record:
            pieces.join({name: sorted({*d.curve.step, d.steps or 0}) for name, d in result.domains.items()})
        finish(out, result)
        return result

    def _resumed(self, unfinished: Path) -> tuple[Progress, dict[str, torch.Tensor]]:
        found, out = load_checkpoint(unfinished, self.key), unfinished.parent
        if found and not self.lacks_models(out, found[0].finished):
            self.notes += [note for note in found[0].notes if note not in self.notes]
            return found
        if (unfinished / CHECKPOINT).exists() or is_checkpoint(out / CHECKPOINT):  # where format 1 and 2 had it
            print(
                f"Starting afresh: the checkpoint in {out} is damaged, or from other settings or code.", file=sys.stderr
            )
        return Progress(key=self.key), {}

    def _save(self, out: Path, progress: Progress, subject: Subject, current: str) -> None:
        """Of a method that cannot resume, only the domains before its last reset are kept."""
        can_resume, progress.notes = subject.can_resume(), self.notes
        if not can_resume:
            begun = self.domains[: self.domains.index(current) + 1]
            last_reset = max(at for at, name in enumerate(begun) if self.benchmark.resets_before(name))
            finished = {name: progress.finished[name] for name in begun[:last_reset]}
            progress = progress.model_copy(update={"finished": finished, "current": Ongoing()})
        save_checkpoint(out / UNFINISHED, progress, self.session.state_dict() if can_resume else {})
        self._status.write(out)

    def _save_model(self, model: torch.nn.Module, path: Path) -> None:
        self._save_tensors(self._model.state_of(model), path, **self._model.entries)

    def _save_tensors(self, tensors: Mapping[str, torch.Tensor], path: Path, **entries: str) -> None:
        plain = {name: tensor.cpu().clone(memory_format=torch.contiguous_format) for name, tensor in tensors.items()}
        streams.write_atomically(path, safetensors.torch.save(plain, {"format": "pt", "run": self.key, **entries}))


def execute(
    spec: RunSpec, out: Path, overwrite: bool = False, quiet: bool = False, twin: Path | None = None
) -> tuple[Result, bool]:
    """The result, and whether `out` already had it. A different result there is refused, or set aside.

    `twin` is the folder of the same run with another seed.
    """
    device = machine.choose_device(spec.device)
    with machine.tuned(device):
        return _execute(Run(spec, device), out, overwrite, quiet, twin)  # no name holds the run as its memory is freed


def _execute(ready: Run, out: Path, overwrite: bool, quiet: bool, twin: Path | None) -> tuple[Result, bool]:
    out.mkdir(parents=True, exist_ok=True)
    busy = AdaptersError(f"Another run is writing {out}. Wait for it, or choose another --out.")
    with streams.locked(out / ".run.lock", LOCK_SECONDS, busy):
        earlier = Result.read(out / RESULT) if (out / RESULT).exists() else None
        if earlier and earlier.key == ready.key and not ready.lacks_models(out, ready.domains):
            return earlier, True
        if earlier and earlier.key != ready.key and not overwrite:
            raise AdaptersError(
                f"{out} holds the result of a different run, with {ready.why_not(earlier)}. "
                "Choose another --out, or pass --overwrite."
            )
        if twin and (copied := copy_twin(ready, twin, out)):
            return copied, False
        label = "Scoring" if ready.spec.trajectory else "Adapting"
        with nullcontext(lambda _: None) if quiet else streams.progress(label, ready.images) as advance:
            return ready.execute(out, advance), False


def run(
    benchmark: str | PathLike[str], *, out: str | PathLike[str], overwrite: bool = False, **settings: Any
) -> Result:
    """Run one method on a benchmark, as `adapters run` does, and return the result that it writes into `out`.

    `settings` are the command's flags, with `domains` and `parts` as lists, and any option of the method. An example
    is `run("b", model="resnet50", method="tent", la=True, lr=1e-3, out="r")`. With `overwrite`, a different result in
    `out` is set aside instead of refused.
    """
    return execute(RunSpec.parse(benchmark=str(benchmark), **settings), Path(out), overwrite)[0]


def score(folder: str | PathLike[str], *, out: str | PathLike[str], overwrite: bool = False, **changes: Any) -> Result:
    """Score the finished run in `folder` again without adapting, as `adapters score` does, and return the new result.

    `changes` are the settings that differ from the run's, as in `score("r", out="deployed", holdout_stats="stream")`.
    """
    return execute(scoring_spec(Path(folder), changes), Path(out), overwrite)[0]
