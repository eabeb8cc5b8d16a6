"""Going along one domain's stream, by adapting or from an earlier run's trajectory, and scoring on the way."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pyarrow.compute as pc
import torch
from torch import Tensor

import streams
from adapters.core.learner import Learner
from adapters.core.network import Network
from adapters.errors import AdaptersError
from adapters.guard import chance
from adapters.guard.subject import Subject
from adapters.parts import LogitAdjustment
from adapters.results.record import TRAJECTORY, Pieces
from adapters.results.result import Curve, DomainResult, Trace
from adapters.results.spec import RunSpec
from adapters.runs.checkpoint import Ongoing
from adapters.runs.feed import Feed, decoded_bytes, spans_for
from adapters.runs.recording import Recorder
from adapters.runs.scoring.drift import add_drift, can_drift, pull_back
from adapters.runs.scoring.sampling import Rotation
from adapters.runs.scoring.schedule import kept_steps, scored_steps
from adapters.runs.scoring.scorer import Scorer, add_point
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
        stream, holdout, key = benchmark.stream(name), benchmark.holdout(name), (benchmark.manifest.content, name)
        # If only one fits, it is the hold-out, which is read at every evaluation point.
        fits = decoded_bytes(stream) + decoded_bytes(holdout) <= budget or decoded_bytes(holdout) > budget
        room = budget if fits and not spec.trajectory else 0
        self.holdout = Feed(holdout, (key, "holdout"), method.device, budget)
        self.stream = Feed(stream, (key, "stream"), method.device, room)
        self._recorder = Recorder(subject, name, stream, holdout, pieces)
        self._shortcuts = Shortcuts(subject, self.stream, self.holdout)
        self._score = Scorer(subject, self.holdout, self._shortcuts, spec.holdout_stats == "stream")
        self._spans = spans_for(method, len(stream))
        self.steps, size = len(self._spans), method.options.batch_size
        self._points = scored_steps(self.steps, size, spec.eval_points, benchmark.scored_every)
        self._kept = kept_steps(self.steps, size, spec.eval_points, benchmark.scored_every)
        self._labels, self._class_names = holdout.labels, benchmark.class_names
        self._unstreamed = ~np.isin(holdout.source_ids, stream.source_ids) if benchmark.scored_every else None
        batches = [np.arange(span.start, span.stop) for span in spans_for(method, len(holdout))]
        self._rotation = Rotation(batches, self._labels, self._phases[0].visible, len(self._points), spec.holdout_share)
        self._pull_backs: dict[int, Tensor] = {}
        self._trajectory: Trajectory | None = None

    def advance(self, trace: Ongoing, earlier: Earlier | None) -> Iterator[int | None]:
        """Go on from where `trace` ends. Yields counts of images done, and None when an evaluation is recorded."""
        replay = Replay(earlier, self._session, self._name) if earlier else None
        self._trajectory = Trajectory(self._subject.assembly.state, self._name) if self._pieces and not replay else None

        def go(start: int, stop: int) -> Iterator[int]:
            return self._replay(replay, start, stop, trace) if replay else self._adapt(start, stop, trace)

        if not trace.curve.step:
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
            self._store(self.steps, torch.empty(0, 3), np.arange(0))
        self._require_adjustment(bool(replay))

    def result(self, trace: Ongoing) -> DomainResult:
        parts = self._rotation.parts
        sampling = {"holdout_parts": parts, "all_acc_bound": self._rotation.bound(trace.hits)} if parts > 1 else {}
        return DomainResult.of(trace, len(self.stream), self.steps, **sampling)

    def position(self, step: int) -> int:
        """How many images the stream has shown after so many steps."""
        return self._spans[step - 1].stop if step else 0

    def recent(self, position: int) -> Tensor:
        return self._window(position - RECENT_IMAGES, RECENT_IMAGES)

    def _adapt(self, start: int, stop: int, trace: Trace) -> Iterator[int]:
        """Nothing is read back from the device but at the steps whose state is kept."""
        adjustment, spans = self._adjustment, self._spans[start:stop]
        correct, similarities, phase = [], [], -1
        changed, recoveries = self._subject.changed_steps(), int(self._method.recoveries)
        for step, (span, images) in enumerate(zip(spans, self.stream.batches(spans), strict=True), start + 1):
            if adjustment and phase != (phase := self._phase_at(span.start)):
                adjustment.reveal(self._subject.outputs_of(self._phases[phase].visible))
            with self._shortcuts.step(span) as is_recalled:
                outputs = self._recorder.step(images, self.stream.labels[span], is_typical=not is_recalled)
            correct.append((outputs.argmax(1) == self.stream.labels[span]).sum())
            if adjustment:
                similarities.append(adjustment.similarity())
            if self._trajectory and step in self._kept:
                self._trajectory.keep(step)
            yield len(images)
        self._session.check()
        trace.online_correct += int(torch.stack(correct).sum())
        trace.updates += self._subject.changed_steps() - changed
        trace.resets += int(self._method.recoveries) - recoveries
        if adjustment:
            trace.prior_similarity += [round(value, 5) for value in torch.stack(similarities).tolist()]

    def _replay(self, replay: Replay, start: int, stop: int, trace: Trace) -> Iterator[int]:
        replay.go_to(stop)
        rows = replay.predictions[self.position(start) : self.position(stop)]
        self._recorder.copy(rows, replay.costs[start:stop])
        trace.online_correct += pc.sum(pc.equal(rows["prediction"], rows["label"])).as_py()
        trace.prior_similarity += replay.result.prior_similarity[start:stop]
        trace.updates, trace.resets = replay.result.updates, replay.result.resets
        yield len(rows)

    def _evaluate(self, trace: Ongoing) -> None:
        point = len(trace.curve.step)
        step, positions = self._points[point], self._rotation.positions(point)
        summary = self._score(self._rotation.batches(point), lambda: self.recent(self.position(step)))
        self._store(step, summary, positions)
        predictions = summary[:, 0].long()
        self._extend(trace, predictions.numpy() == self._labels[positions])
        if not self._method.steps and chance.is_suspect(predictions, self.holdout.labels.cpu()):
            self._question_labels(predictions, self.holdout.labels.cpu())
        if self._spec.drift and isinstance(self._method, Learner) and can_drift(self._method):
            if (phase := self._phase_after(step)) not in self._pull_backs:
                images = self._window(self._phases[phase].start, self._method.options.batch_size)
                outputs = self._subject.outputs_of(self._phases[phase].visible)
                self._pull_backs[phase] = pull_back(self._method, images, outputs)
            add_drift(self._method, self._pull_backs[phase], trace.drift)

    def _extend(self, trace: Ongoing, hits: np.ndarray) -> None:
        """Add a point to the curve. The last one sharpens the estimates of all sampled ones before it."""
        point = len(trace.curve.step)
        if self._rotation.parts == 1:
            estimates = [hits]
        else:
            trace.add_hits(hits)
            known, again = trace.hits, point and self._rotation.is_whole(point)
            estimates = [self._rotation.estimate(at, known) for at in range(0 if again else point, point + 1)]
            trace.curve = Curve() if again else trace.curve
        for values in estimates:
            step = self._points[len(trace.curve.step)]
            visible = self._phases[self._phase_after(step)].visible
            add_point(trace.curve, step, values, self._labels, visible, self._unstreamed)

    def _store(self, step: int, summary: Tensor, positions: np.ndarray) -> None:
        self._recorder.point(
            step, self.position(step), summary, positions, self._phases[self._phase_after(step)].visible
        )
        states = self._trajectory.take() if self._trajectory else None
        if self._pieces and states is not None and self._subject.can_resume():
            self._pieces.write(TRAJECTORY, self._name, step, states)

    def _require_adjustment(self, is_replay: bool) -> None:
        if self._adjustment and not is_replay and not self._adjustment.batches:
            raise AdaptersError(
                f"{type(self._method).__name__} never called adjust(), so logit adjustment had no effect. "
                "Learn from self.adjust(logits), or leave out --la."
            )

    @torch.no_grad()
    def _question_labels(self, predictions: Tensor, labels: Tensor) -> None:
        """The method's own way of predicting may be at fault, so the plain model is asked too."""
        method, own = self._method, predictions
        if method.declares_state:
            plain = Network(method.model, method.options, (0, *method.image_shape), batch_statistics=False)
            batches = self.holdout.batches(spans_for(method, len(self.holdout)))
            predictions = torch.cat(
                [self._subject.widened(plain(images).softmax(1)).argmax(1) for images in batches]
            ).cpu()
        chance.question(self._name, self._class_names, labels, predictions, own)

    def _window(self, start: int, count: int) -> Tensor:
        start = max(0, min(start, len(self.stream) - count))
        (images,) = self.stream.batches([slice(start, start + count)])
        return images

    def _phase_after(self, step: int) -> int:
        """That of the last image shown."""
        return self._phase_at(max(0, self.position(step) - 1))

    def _phase_at(self, position: int) -> int:
        return bisect_right(self._phases, position, key=lambda phase: phase.start) - 1
