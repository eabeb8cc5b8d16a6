"""How fast and how large one kind of run is on this machine, from a few of its steps."""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import psutil
import torch
from torch import Tensor

import streams
from adapters.core.learner import Learner
from adapters.guard.subject import Subject
from adapters.guard.watched import subject_of
from adapters.results.spec import RunSpec
from adapters.runs import machine
from adapters.runs.cost import Meter
from adapters.runs.feed import Feed
from adapters.runs.ready import Ready
from adapters.runs.recording import summary
from adapters.runs.scoring.trajectory import Trajectory

PATIENCE = 1.0  # seconds that one measurement should take
SLOWEST_STEP = 3.0  # seconds. Past it a smaller batch is timed, and scaled up
SMALL_BATCH = 4


class Pace(NamedTuple):
    """Times are in seconds, and those in the middle block are for one image."""

    batch_size: int
    start: float  # loading the model, and calibrating on source images
    step: float
    score: float
    decode: float
    calibrate: float  # on the stream, after each reset
    calibration_images: int
    scores_once: bool  # the hold-out's outputs never change, or follow from one pass
    recalls: bool  # and the stream's need one pass for each distinct image
    state_bytes: int  # of a checkpoint
    kept_bytes: int  # of each state in the trajectory
    model_bytes: int
    host_bytes: int  # the process's peak, without decoded images
    device_bytes: int  # the same on its GPU
    ignores_seed: bool = False  # in these steps


def measure(spec: RunSpec, sample: streams.Benchmark) -> Pace:
    device = machine.choose_device(spec.device)
    changes: dict[str, object] = {"benchmark": str(sample.path), "domains": ()}
    changes |= {"options": spec.options | {"warmup": 0}} if spec.la else {}  # the sample is shorter than any
    with machine.tuned(device):
        return _measure(spec.model_copy(update=changes), device)


def _measure(spec: RunSpec, device: torch.device) -> Pace:
    def timed(work: Callable[[], object]) -> float:
        started = time.perf_counter()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return time.perf_counter() - started

    Ready(spec, device)  # a worker imports and downloads only once
    started = time.perf_counter()
    ready = Ready(spec, device)
    ready.calibration.before_run()
    start = time.perf_counter() - started
    session, method, name, size = ready.session, ready.method, ready.domains[0], ready.method.options.batch_size
    subject, stream = subject_of(session, len(ready.benchmark.classes)), ready.benchmark.stream(name)
    some = np.arange(min(stream.distinct, 256))
    decode = timed(lambda: stream.decode(some)) / len(some)
    feed = _Beginning(stream, device)

    # A learner's step costs several passes, and the first of anything also sets up its kernels.
    few = feed.take(min(size, SMALL_BATCH))
    session.predict(few)
    guess = timed(lambda: session.predict(few)) / len(few) * (3 if isinstance(method, Learner) else 1)
    feed.length = count = int(np.clip(SLOWEST_STEP / guess, len(few), size))
    calibrate = timed(lambda: ready.calibration.after_reset(feed)) / count if method.calibration_images else 0
    before = {name: value.clone() for name, value in subject.assembly.decisive_state().items()}

    meter, trajectory = Meter(subject), Trajectory(subject.assembly, name)
    meter.count_memory()
    held = psutil.Process().memory_info().rss, torch.cuda.memory_allocated(device) if device.type == "cuda" else 0
    trajectory.keep(0)
    _take_steps(subject, feed, count, meter)
    trajectory.keep(1)
    first, *steps = meter.read()
    peak = max(step["peak_bytes"] or 0 for step in [first, *steps]) * size // count
    labels = feed.labels[:1].expand(count)

    def score() -> float:
        images = feed.take(count)
        return timed(lambda: [summary(subject, outputs, labels) for outputs in subject.predictions([images])])

    scorings = [score()]
    while sum(scorings) < PATIENCE / 2:
        scorings.append(score())
    after, kept = subject.assembly.state.live(), trajectory.take()
    is_still = all(torch.equal(value, after[name]) for name, value in before.items())
    is_spared = subject.is_trusted and method.options.shortcuts
    is_fixed = is_spared and method.fixed_model
    follows_stream = spec.holdout_stats == "stream" and method.predictor.batch_statistics
    return Pace(
        size,
        start,
        float(np.mean([step["seconds"] for step in steps or [first]])) / count,
        float(np.median(scorings)) / count,
        decode,
        calibrate,
        method.calibration_images,
        scores_once=is_fixed or (subject.is_trusted and is_still and not follows_stream),
        recalls=is_fixed or (is_spared and method.is_episodic and not subject.assembly.parts),
        state_bytes=sum(value.nbytes for value in after.values()),
        kept_bytes=len(kept["state"][1].as_py()) if kept else 0,
        model_bytes=sum(value.nbytes for value in method.model.state_dict().values()),
        host_bytes=held[0] + (peak if device.type == "cpu" else 0),
        device_bytes=held[1] + peak if device.type == "cuda" else 0,
        ignores_seed=not subject.assembly.has_drawn,
    )


def _take_steps(subject: Subject, feed: "_Beginning", count: int, meter: Meter) -> None:
    """Two, as a rule. Some learners train only once a bank has filled, and are given two batches' images to do so."""
    steps, learns, started = 0, isinstance(subject.method, Learner), time.perf_counter()
    enough = 2 * subject.method.options.batch_size / count
    while (
        steps < 2
        or time.perf_counter() - started < PATIENCE
        or (learns and steps < enough and not subject.passes["backward"])
    ):
        images = feed.take(count)
        with meter.step():
            subject(images)
        steps += 1
        if time.perf_counter() - started > 3 * SLOWEST_STEP and (steps >= enough or subject.passes["backward"]):
            return  # beside so slow a step, setting up counts for nothing
        started = time.perf_counter() if steps == 1 else started


class _Beginning(Feed):
    """A stream that seems to have only `length` positions, and also deals out batches without end."""

    def __init__(self, samples: streams.Samples, device: torch.device) -> None:
        super().__init__(samples, None, device, 0)
        self.length, self._taken = len(samples), 0

    def __len__(self) -> int:
        return self.length

    def take(self, count: int) -> Tensor:
        self._taken += count
        (images,) = self.batches([np.arange(self._taken - count, self._taken) % len(self.labels)])
        return images
