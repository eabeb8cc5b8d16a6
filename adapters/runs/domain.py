"""Going along one domain's stream, by adapting or from an earlier run's trajectory, and scoring any hold-out."""

from bisect import bisect_right
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import pairwise
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor

import streams
from adapters.core.learner import Learner
from adapters.errors import AdaptersError
from adapters.guard.subject import Subject
from adapters.parts import LogitAdjustment
from adapters.results import open_set
from adapters.results.record import TRAJECTORY, Pieces
from adapters.results.result import DomainResult, Trace, VisitScore
from adapters.results.spec import RunSpec
from adapters.runs.checkpoint import Ongoing
from adapters.runs.feed import Feed, decoded_bytes, spans_for, stream_spans
from adapters.runs.machine import first_step
from adapters.runs.questioning import Questioning
from adapters.runs.recording import Recorder, summary
from adapters.runs.scoring.curve import HoldoutCurve
from adapters.runs.scoring.drift import add_drift, can_drift, pull_back
from adapters.runs.scoring.schedule import checkpoint_steps, kept_steps, measured_steps, scored_steps
from adapters.runs.scoring.scorer import Scorer
from adapters.runs.scoring.trajectory import Earlier, Replay, Trajectory
from adapters.runs.speed.shortcuts import Shortcuts

RECENT_IMAGES = 256  # of the stream, whose statistics serve --holdout-stats stream and --save-model


class DomainRun:
    def __init__(
        self,
        subject: Subject,
        benchmark: streams.Benchmark,
        name: str,
        spec: RunSpec,
        budget: int,
        pieces: Pieces | None,
    ) -> None:
        self._subject, self._name, self._spec, self._phases = subject, name, spec, benchmark.phases(name)
        self._session, self._method, self._pieces = subject.session, subject.method, pieces
        self._adjustment, method = subject.assembly.find(LogitAdjustment), subject.method
        stream, holdout = benchmark.stream(name), None if benchmark.is_online else benchmark.holdout(name)
        key, held = (benchmark.manifest.content, name), decoded_bytes(holdout) if holdout else 0
        # If only one fits, it is the hold-out, which is read at every evaluation point.
        fits = decoded_bytes(stream) + held <= budget or held > budget
        room = budget if fits and not spec.trajectory else 0
        self._holdout = Feed(holdout, (key, "holdout"), method.device, budget) if holdout else None
        self.stream = Feed(stream, (key, "stream"), method.device, room)
        self._recorder = Recorder(subject, name, stream, holdout, pieces)
        self._shortcuts = Shortcuts(subject, self.stream, self._holdout or self.stream)
        self._questioning = Questioning(subject, benchmark.manifest.content, name, benchmark.class_names)
        self._spans, self._visits = stream_spans(method, benchmark, name), benchmark.visits(name)
        self.steps, size = len(self._spans), method.options.batch_size
        self._labels, self._has_unknown = stream.labels, streams.UNKNOWN in stream.labels
        self._pull_backs: dict[int, Tensor] = {}
        self._trajectory: Trajectory | None = None
        self._curve: HoldoutCurve | None = None
        if holdout:
            self._points = scored_steps(self.steps, size, spec.eval_points, benchmark.scored_every)
            self._kept = kept_steps(self.steps, size, spec.eval_points, benchmark.scored_every)
            self._curve = self._curve_of(holdout, stream if benchmark.scored_every else None)
        else:
            self._points = checkpoint_steps(self.steps, len(stream), spec.eval_points)

    def advance(self, trace: Ongoing, earlier: Earlier | None) -> Iterator[int | None]:
        """Go on from where `trace` ends. Yields counts of images done, and None at each evaluation point."""
        replay = Replay(earlier, self._session, self._name) if earlier else None
        if self._pieces and self._curve and not replay:
            self._trajectory = Trajectory(self._subject.assembly, self._name)

        def go(start: int, stop: int) -> Iterator[int]:
            return self._replay(replay, start, stop, trace) if replay else self._adapt(start, stop, trace)

        if not trace.curve.step:
            trace.visits = [VisitScore(domain=visit.domain, round=visit.round) for visit in self._visits]
            if replay:
                replay.go_to(0)
            elif self._trajectory:
                self._trajectory.keep(0)
            self._evaluate(trace)
        for start, stop in pairwise(self._points[len(trace.curve.step) - 1 :]):
            yield from go(start, stop)
            self._evaluate(trace)
            yield None
        if self._points[-1] < self.steps:
            yield from go(self._points[-1], self.steps)
            self._store(self.steps)
        self._require_adjustment(bool(replay))

    def result(self, trace: Ongoing) -> DomainResult:
        sampling = self._curve.sampling(trace) if self._curve else {}
        return DomainResult.of(trace, len(self.stream), self.steps, **sampling, **self._open_set(trace))

    def position(self, step: int) -> int:
        """How many images the stream has shown after so many steps."""
        return self._spans[step - 1].stop if step else 0

    def recent(self, position: int) -> Tensor:
        return self._window(position - RECENT_IMAGES, RECENT_IMAGES)

    def _curve_of(self, holdout: streams.Samples, overlapping: streams.Samples | None) -> HoldoutCurve:
        """`overlapping` is the stream, if its images are among the scored ones."""
        assert self._holdout
        scorer = Scorer(self._subject, self._holdout, self._shortcuts, self._spec.holdout_stats == "stream")
        batches = [np.arange(span.start, span.stop) for span in spans_for(self._method, len(holdout))]
        visible = {step: self._phases[self._phase_after(step)].visible for step in self._points}
        unstreamed = ~np.isin(holdout.source_ids, overlapping.source_ids) if overlapping else None
        return HoldoutCurve(scorer, batches, holdout.labels, visible, unstreamed, self._spec.holdout_share)

    def _open_set(self, trace: Ongoing) -> dict[str, Any]:
        """Like accuracy, AUROC is the mean over the domains that the stream goes through."""
        if not self._has_unknown:
            return {}
        name, scores = open_set.known_score(*trace.scores)
        names = [visit.domain for visit in self._visits] or [self._name]
        lengths = np.diff([visit.start for visit in self._visits] or [0], append=len(scores))
        parts = {each: np.repeat(np.array(names) == each, lengths) for each in dict.fromkeys(names)}
        found = {each: open_set.auroc(self._labels[part], scores[part]) for each, part in parts.items()}
        known = {each: value for each, value in found.items() if value is not None}
        return {"auroc": fmean(known.values()), "auroc_by_domain": known, "known_score": name} if known else {}

    def _visible_outputs(self, phase: int) -> list[int]:
        """All of them, if no frame has a class."""
        return self._subject.outputs_of(self._phases[phase].visible) or list(range(self._method.classes))

    def _adapt(self, start: int, stop: int, trace: Ongoing) -> Iterator[int]:
        """Nothing is read back from the device but at the steps whose state is kept."""
        adjustment, spans = self._adjustment, self._spans[start:stop]
        hits, scores, similarities, phase = [], [], [], -1
        is_watched = bool(self._subject.assembly.watchers)  # a monitor's time and memory are not the method's
        measured, device = measured_steps(start, stop), self._method.device
        changed, recoveries = self._subject.changed_steps(), int(self._method.recoveries)
        for step, (span, images) in enumerate(zip(spans, self.stream.batches(spans), strict=True), start + 1):
            if adjustment and phase != (phase := self._phase_at(span.start)):
                adjustment.reveal(self._visible_outputs(phase))
            with self._shortcuts.step(span) as is_recalled, first_step(device) if step == 1 else nullcontext():
                is_typical = not (is_recalled or is_watched)
                outputs = self._recorder.step(images, self.stream.labels[span], is_typical, step in measured)
            hits.append(outputs.argmax(1) == self.stream.labels[span])
            if self._has_unknown:
                scores.append(summary(self._subject, outputs, self.stream.labels[span]))
            if adjustment:
                similarities.append(adjustment.similarity())
            if self._trajectory and step in self._kept:
                self._trajectory.keep(step)
            yield len(images)
        self._session.check()
        self._count(torch.cat(hits).cpu().numpy(), spans[0].start, trace)
        if scores:
            trace.add_scores(torch.cat(scores).cpu().numpy()[:, [3, 1]])
        trace.updates += self._subject.changed_steps() - changed
        trace.resets += int(self._method.recoveries) - recoveries
        if adjustment:
            trace.prior_similarity += [round(value, 5) for value in torch.stack(similarities).tolist()]
        if is_watched:
            trace.health[stop] = self._session.health()

    def _count(self, hits: np.ndarray, start: int, trace: Trace) -> None:
        """`hits` are those from position `start` on. A batch that spans two visits counts in both, image by image."""
        labels = self._labels[start : start + len(hits)]
        trace.online_correct += int(hits.sum())
        trace.unlabelled += int((labels == streams.UNLABELLED).sum())
        trace.unknown += int((labels == streams.UNKNOWN).sum())
        if self._visits:
            cuts = [max(0, visit.start - start) for visit in self._visits[1:]]
            for score, part, shown in zip(trace.visits, np.split(hits, cuts), np.split(labels, cuts), strict=True):
                score.positions += int((shown >= 0).sum())
                score.correct += int(part.sum())

    def _replay(self, replay: Replay, start: int, stop: int, trace: Ongoing) -> Iterator[int]:
        replay.go_to(stop)
        rows = replay.predictions[self.position(start) : self.position(stop)]
        self._recorder.copy(rows, replay.costs[start:stop])
        self._count(rows["prediction"].to_numpy() == rows["label"].to_numpy(), self.position(start), trace)
        if self._has_unknown:
            trace.add_scores(np.stack([rows["logsumexp"].to_numpy(), rows["confidence"].to_numpy()], 1))
        trace.prior_similarity += replay.result.prior_similarity[start:stop]
        trace.updates, trace.resets = replay.result.updates, replay.result.resets
        trace.health = replay.result.health
        yield len(rows)

    def _evaluate(self, trace: Ongoing) -> None:
        step = self._points[len(trace.curve.step)]
        if self._curve and self._holdout:
            rows, positions = self._curve.extend(trace, lambda: self.recent(self.position(step)))
            self._store(step, (rows, positions))
            if not self._method.steps:
                self._questioning.of_holdout(self._holdout, rows[:, 0].long())
        else:
            trace.curve.step.append(step)
            self._store(step)
            if not self._method.steps:
                self._questioning.of_stream(self.stream)
        if self._spec.drift and isinstance(self._method, Learner) and can_drift(self._method):
            if (phase := self._phase_after(step)) not in self._pull_backs:
                images = self._window(self._phases[phase].start, self._method.options.batch_size)
                self._pull_backs[phase] = pull_back(self._method, images, self._visible_outputs(phase))
            add_drift(self._method, self._pull_backs[phase], trace.drift)

    def _store(self, step: int, scored: tuple[Tensor, np.ndarray] | None = None) -> None:
        self._recorder.point(step, self.position(step), scored, self._phases[self._phase_after(step)].visible)
        states = self._trajectory.take() if self._trajectory else None
        if self._pieces and states is not None and self._subject.can_resume():
            self._pieces.write(TRAJECTORY, self._name, step, states)

    def _require_adjustment(self, is_replay: bool) -> None:
        if self._adjustment and not is_replay and not self._adjustment.batches:
            raise AdaptersError(
                f"{type(self._method).__name__} never called adjust(), so logit adjustment had no effect. "
                "Learn from self.adjust(logits), or leave out --la."
            )

    def _window(self, start: int, count: int) -> Tensor:
        start = max(0, min(start, len(self.stream) - count))
        (images,) = self.stream.batches([slice(start, start + count)])
        return images

    def _phase_after(self, step: int) -> int:
        """That of the last image shown."""
        return self._phase_at(max(0, self.position(step) - 1))

    def _phase_at(self, position: int) -> int:
        return bisect_right(self._phases, position, key=lambda phase: phase.start) - 1
