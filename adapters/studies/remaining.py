"""How long a running sweep still needs, from how fast its own runs have been."""

import json
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import streams
from adapters.results.result import RESULT
from adapters.results.spec import RunSpec
from adapters.results.unfinished import Status
from adapters.studies.jobs import Job

QUIET_SECONDS = 60  # between two lines while no run ends, or a tenth of the time so far if that is more

_SAME_COST = {"benchmark", "la", "seed", "domains", "eval_points", "holdout_share", "memory", "record", "tracker"}
_SAME_COST_OPTIONS = ("lr", "momentum", "tau", "alpha", "warmup", "prior")


def kind_of(spec: RunSpec, benchmark: streams.Benchmark) -> str:
    """The same for runs that spend the same on an image."""
    facts = spec.model_dump(mode="json", exclude=_SAME_COST)
    facts["options"] = {name: value for name, value in facts["options"].items() if name not in _SAME_COST_OPTIONS}
    manifest = benchmark.manifest
    return json.dumps([facts, manifest.image_size, len(manifest.classes), manifest.scored_every], sort_keys=True)


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:,.1f} h"


class Countdown:
    """A run's own progress gives its length. That of one yet to begin follows from the others of its kind."""

    def __init__(self, jobs: Sequence[Job], out: Path) -> None:
        self._out, self._started, self._lock = out, time.monotonic(), threading.Lock()
        self._shapes: dict[str, tuple[str, int]] = {}  # each run's kind and images
        load = cache(streams.load)
        for job in jobs:
            with suppress(streams.StreamsError):  # the run will say so
                if not (out / job.name / RESULT).exists():
                    benchmark = load(job.spec.benchmark)
                    domains = [d for d in benchmark.manifest.domains if d.name in (job.spec.domains or [d.name])]
                    self._shapes[job.name] = kind_of(job.spec, benchmark), sum(d.length + d.holdout for d in domains)
        self._ended: dict[str, float] = {}  # the seconds of each
        self._before = {name: seconds for name, (_, seconds) in self._progress().items()}
        self._text, self._fresh_until = "", 0.0

    def end(self, name: str, seconds: float | None) -> None:
        """With None, the run failed, and says nothing of the others."""
        with self._lock:
            if seconds is None:
                self._shapes.pop(name, None)
            else:
                self._ended[name] = seconds

    def __str__(self) -> str:
        """Empty until some run has made progress."""
        with self._lock:
            if (now := time.monotonic()) >= self._fresh_until:
                self._text = self._estimate(now - self._started)
                self._fresh_until = now + 20 * (time.monotonic() - now)  # it reads a file for each run
            return self._text

    @contextmanager
    def shown(self) -> Iterator[None]:
        stop = threading.Event()

        def show() -> None:
            while not stop.wait(max(QUIET_SECONDS, (time.monotonic() - self._started) / 10)):
                if text := str(self):
                    print(text, file=sys.stderr, flush=True)

        threading.Thread(target=show, daemon=True).start()
        try:
            yield
        finally:
            stop.set()

    def _progress(self) -> dict[str, tuple[float, float]]:
        """For each run that has begun, the share that is done and the seconds that this took."""
        statuses = {name: Status.read(self._out / name) for name in self._shapes.keys() - self._ended.keys()}
        begun = {name: (status.done, status.seconds) for name, status in statuses.items() if status and status.done}
        return begun | {name: (1, seconds) for name, seconds in self._ended.items() if name in self._shapes}

    def _estimate(self, elapsed: float) -> str:
        progress, rates = self._progress(), defaultdict[str | None, list[float]](list)
        for name, (done, seconds) in progress.items():
            kind, images = self._shapes[name]
            for key in (kind, None):
                rates[key].append(seconds / done / images)
        spent = sum(seconds - self._before.get(name, 0) for name, (_, seconds) in progress.items())
        if spent <= 0 or self._shapes.keys() <= self._ended.keys():
            return ""
        means = {kind: sum(values) / len(values) for kind, values in rates.items()}
        left = [seconds * (1 - done) / done for done, seconds in progress.values()]
        waiting = [shape for name, shape in self._shapes.items() if name not in progress]
        left += [means.get(kind, means[None]) * images for kind, images in waiting]
        guessed = sum(kind not in means for kind, _ in waiting)
        remark = f", if the {guessed} run(s) of kinds not yet begun cost what the others do" if guessed else ""
        # The work done in each second so far says how many workers there are, and what they lose between runs.
        return f"About {duration(max(*left, sum(left) * elapsed / spent))} left{remark}."
