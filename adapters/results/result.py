"""result.json. Accuracies and shares are in percent."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from statistics import fmean
from typing import Any, Self

from pydantic import BaseModel, ValidationError

import streams
from adapters.errors import AdaptersError
from adapters.health import Health
from adapters.results.open_set import SCORE_WORDS, KnownScore
from adapters.results.spec import RunSpec

FORMAT_VERSION = 3  # older ones lack some of the fields that have a default here
RESULT = "result.json"

# Points that the paper leaves open, and how this project settles them. docs/explanation/protocol.md gives the reasons.
CONVENTIONS = {
    "prior_floor": "log π is taken of π floored at 1e-12, in float32",
    "prior_counts": "raw logits, once per batch: the first pass, or the teacher's",
    "adjusted_logits": "used throughout the update; predictions and scores use raw logits",
    "warmup": "the prior is updated and the method adapts, unadjusted",
    "holdout": "a share of each class, at least one image, independent of the class inclusion ratio",
    "streams": "corruptions share one split and one order; a repeated image repeats its pixels",
    "evaluation": "evenly spaced points, the last at the stream's end; step 0 counts in no metric",
    "holdout_batches": "stored order, at the run's batch size",
}
# What takes their place under the online and the authors' protocols, and with the authors' variant of a method.
ONLINE_STREAM = {
    "holdout": "none: the prediction made as each batch arrives is scored",
    "streams": "a repeated image repeats its pixels",
    "evaluation": "none: the points are only checkpoints, and each domain weighs the same in the mean",
    "holdout_batches": "none",
}
AUTHORS_STREAM = {
    "holdout": "none: the whole domain is scored, stream images included",
    "streams": "drawn with replacement; corruptions share one order",
    "evaluation": "at the authors' intervals, unless the run sets its own points; step 0 counts in no metric",
}
AUTHORS_VARIANT = {
    "prior_floor": "counts are floored at 1e-12 before the root, and the first prior is the first batch's own",
    "prior_counts": "raw logits, once per batch: the first pass, or CoTTA's student's",
    "adjusted_logits": "used in the update (CoTTA: the student's alone) and online; scores use raw logits",
}


def conventions(benchmark: streams.Benchmark, authors_variant: bool) -> dict[str, str]:
    stream = ONLINE_STREAM if benchmark.is_online else AUTHORS_STREAM if benchmark.scored_every else {}
    return CONVENTIONS | stream | (AUTHORS_VARIANT if authors_variant else {})


class Curve(BaseModel):
    """Hold-out accuracy at step 0 and at each evaluation point. `hidden` is null when every class is visible.

    An online run has only the steps.
    """

    step: list[int] = []
    all: list[float] = []
    visible: list[float] = []
    hidden: list[float | None] = []
    unstreamed: list[float | None] = []  # where stream images are scored, the accuracy on the others


class LayerDrift(BaseModel):
    """At each step of the curve: ‖β − β₀‖, ‖γ − γ₀‖, and the cosine of β − β₀ with the visible classes' pull-back."""

    beta: list[float] = []
    gamma: list[float] = []
    alignment: list[float] = []


class VisitScore(BaseModel):
    """The online predictions on one of the domains that a stream goes through."""

    domain: str
    round: int
    positions: int = 0  # those that have a class
    correct: int = 0


class Scores(BaseModel):
    all_acc: float | None  # this and the next three are null where there is no hold-out
    pear: float | None
    visible_acc: float | None
    hidden_acc: float | None
    online_acc: float | None  # of the predictions made on the stream itself, and null if no frame has a class
    updated: float  # the share of steps that changed the method's state
    unstreamed_acc: float | None = None  # where stream images are scored, AllAcc without them
    all_acc_bound: float | None = None  # where the hold-out was sampled, AllAcc's 95% error bound
    auroc: float | None = None  # where the stream has unknown images, how well they are told from known ones

    @classmethod
    def mean_of(cls, scores: Iterable["Scores"]) -> dict[str, Any]:
        rows = [dict(score) for score in scores]
        return {name: _mean(row[name] for row in rows) for name in Scores.model_fields}


class Trace(BaseModel):
    """What is gathered while a domain runs."""

    curve: Curve = Curve()
    prior_similarity: list[float] = []  # after every step, with logit adjustment
    drift: dict[str, LayerDrift] = {}
    online_correct: int = 0
    unlabelled: int = 0  # positions, as is the next
    unknown: int = 0
    visits: list[VisitScore] = []
    updates: int = 0
    resets: int = 0  # how often the method went back to the source of its own accord
    health: dict[int, Health] = {}  # with a monitor: by step, at each evaluation point and at the stream's end

    def accuracy(self, positions: int) -> float | None:
        """Online, over those of the `positions` so far that have a class."""
        scored = positions - self.unlabelled - self.unknown
        return 100 * self.online_correct / scored if scored else None


class DomainResult(Trace, Scores):
    steps: int | None = None  # of the whole stream, which may go on after the last evaluation
    holdout_parts: int = 1  # the points between the first and the last scored one of so many parts each
    auroc_by_domain: dict[str, float] = {}  # for each that the stream goes through
    known_score: KnownScore | None = None  # the column of the record that AUROC is of

    @classmethod
    def of(cls, trace: Trace, positions: int, steps: int | None = None, **others: Any) -> Self:
        curve, online = trace.curve, trace.accuracy(positions)
        return cls(
            **{name: getattr(trace, name) for name in Trace.model_fields},
            **others,
            all_acc=streams.all_acc(curve.all[1:]) if curve.all else None,
            pear=streams.pear(curve.all[1:]) if curve.all else None,
            visible_acc=_mean(curve.visible[1:]),
            hidden_acc=_mean(curve.hidden[1:]),
            online_acc=fmean(_by_domain(trace.visits).values()) if trace.visits else online,
            updated=100 * trace.updates / (steps or curve.step[-1]),
            unstreamed_acc=_mean(curve.unstreamed[1:]),
            steps=steps or curve.step[-1],
        )

    @property
    def by_domain(self) -> dict[str, float]:
        """Online accuracy on each domain that the stream goes through, over all its visits."""
        return _by_domain(self.visits)

    @property
    def by_round(self) -> dict[int, float]:
        """And in each round, as the mean over its domains."""
        rounds = groupby(self.visits, lambda visit: visit.round)
        return {number: fmean(_by_domain(visits).values()) for number, visits in rounds}


class BenchmarkFacts(BaseModel):
    fingerprint: str
    content: str
    settings: streams.Settings
    origin: str
    nonstandard: list[str]
    source: str | None = None  # a digest of the source that is the same for every seed
    images: dict[str, str] = {}  # a few images' digests, where the seed changes no pixel

    @property
    def identifier(self) -> str:
        return f"{self.fingerprint}-{self.content[:8]}"


class Result(Scores):
    """The scores at the top are means over the domains."""

    format_version: int = FORMAT_VERSION
    key: str  # a digest of all that decides the numbers
    adaptation: str | None = None  # and of all that decides the trajectory
    method: str
    la: bool
    run: RunSpec
    options: dict[str, Any]  # the method's, with every default filled in
    benchmark: BenchmarkFacts
    model: dict[str, Any]
    method_digest: str | None  # of a user's own method: its name and files
    code: str | None = None  # the revisions of the core and of the method; before format 3, a digest of them
    parts_code: dict[str, str] = {}  # by added part: any revision that it declares, or a digest of the user's files
    calibration: str | None  # where the images came from that the method saw before the stream
    source_images: str | None = None  # a digest of the set of clean images, the same for every seed
    source_data: bool = False  # whether they were clean source images
    outputs: list[int] | None = None  # those of the model that were kept, if not all
    ignores_seed: bool = False  # whether the run is known to have drawn no random number
    notes: list[str] = []  # what a reader of the numbers should know
    conventions: dict[str, str] = CONVENTIONS
    environment: dict[str, Any]
    seconds: float
    domains: dict[str, DomainResult]

    @property
    def holdout_parts(self) -> int:
        return max(domain.holdout_parts for domain in self.domains.values())

    @property
    def is_online(self) -> bool:
        """Whether there was no hold-out, so that `all_acc` and `pear` are None."""
        return self.benchmark.settings.chosen_protocol.is_online

    @property
    def main_metric(self) -> str:
        return "online_acc" if self.is_online else "all_acc"

    @property
    def online_by_domain(self) -> dict[str, float]:
        """Online accuracy on each domain, whether it has a stream of its own or one stream goes through them all."""
        each = (d.by_domain or {name: d.online_acc} for name, d in self.domains.items() if d.online_acc is not None)
        return {name: accuracy for accuracies in each for name, accuracy in accuracies.items()}

    @property
    def online_by_round(self) -> dict[int, float]:
        """Online accuracy in each round, counting from 1."""
        if self.online_acc is None:
            return {}
        return next(iter(self.domains.values())).by_round or {1: self.online_acc}

    @property
    def headline(self) -> str:
        if self.online_acc is None:
            return "no frame has a class to score"
        auroc = "" if self.auroc is None else f", AUROC {self.auroc:.2f}"
        if self.is_online:
            return f"online accuracy {self.online_acc:.2f}{auroc}"
        return f"AllAcc {self.all_acc:.2f}, PeAR {self.pear:.2f}{auroc}"

    def table(self) -> str:
        table = self._online_table() if self.is_online else self._holdout_table()
        return "\n".join([table, *self._remarks(), *(f"Note: {note}" for note in self.notes)])

    def _online_table(self) -> str:
        updated = {name: domain.updated for name, domain in self.domains.items()}
        if self.online_acc is None:
            return _printed([(name, [share]) for name, share in updated.items()], ["updated"])
        accuracies = list(self.online_by_domain.items())
        if len(rounds := self.online_by_round) > 1:
            accuracies += [(f"round {number}", accuracy) for number, accuracy in rounds.items()]
        aurocs = {name: value for domain in self.domains.values() for name, value in domain.auroc_by_domain.items()}
        rows = [(name, [value, 100 - value, updated.get(name), aurocs.get(name)]) for name, value in accuracies]
        if len(rows) > 1:
            rows.append(("average", [self.online_acc, 100 - self.online_acc, self.updated, self.auroc]))
        columns = ["online", "error", "updated", *(["AUROC"] if aurocs else [])]
        return _printed([(name, cells[: len(columns)]) for name, cells in rows], columns)

    def _holdout_table(self) -> str:
        rows: dict[str, Scores] = {**self.domains, **({"average": self} if len(self.domains) > 1 else {})}
        columns = {"AllAcc": "all_acc", "PeAR": "pear", "visible": "visible_acc", "hidden": "hidden_acc"}
        columns |= {"online": "online_acc", "updated": "updated"}
        if self.auroc is not None:
            columns["AUROC"] = "auroc"
        if not self.benchmark.settings.chosen_protocol.holds_out:
            columns["unseen"] = "unstreamed_acc"
        if self.holdout_parts > 1:
            columns = {"AllAcc": "all_acc", "±": "all_acc_bound"} | columns
        cells = [(name, [getattr(scores, field) for field in columns.values()]) for name, scores in rows.items()]
        return _printed(cells, list(columns))

    def unscored(self) -> Iterator[str]:
        """What a reader must know of the frames that have no class."""
        domains = self.domains.values()
        if count := sum(domain.unlabelled for domain in domains):
            yield f"{count:,} frame(s) have no label. They were adapted to, and not scored."
        if count := sum(domain.unknown for domain in domains):
            yield f"{count:,} frame(s) are of no known class, and accuracy leaves them out."

    @property
    def known_score(self) -> str:
        """What AUROC is of, in words."""
        return " or ".join(sorted({SCORE_WORDS[d.known_score] for d in self.domains.values() if d.known_score}))

    def _remarks(self) -> Iterator[str]:
        yield from self.unscored()
        if self.known_score:
            yield f"AUROC is that of {self.known_score}, on the stream."
        yield from (f"Non-standard images: {reason}." for reason in self.benchmark.nonstandard)
        if not ((protocol := self.benchmark.settings.chosen_protocol).holds_out or protocol.is_online):
            yield f"Under the {protocol.title} stream images are scored too; 'unseen' is AllAcc without them."
        if self.holdout_parts > 1:
            yield (
                f"Sampled: 1/{self.holdout_parts} of the hold-out at each point but the first and the last. "
                "± bounds AllAcc's error at 95%, and PeAR tends to be too high."
            )
        if resets := sum(domain.resets for domain in self.domains.values()):
            yield f"{self.method} reset its weights to the source's {resets:,} time(s)."
        for name, domain in self.domains.items():
            if domain.health:
                yield f"The monitor at the end of {name}: {domain.health[max(domain.health)]}"

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            fields = json.loads(path.read_bytes())
            if (version := fields["format_version"]) > FORMAT_VERSION:
                raise AdaptersError(f"{path} has format version {version}, newer than this tta-streams. Upgrade it.")
            return cls.model_validate(fields)
        except (ValidationError, ValueError, KeyError, TypeError):
            raise AdaptersError(f"{path} is not a result of `adapters run`, or is damaged. Move it away.") from None


def _by_domain(visits: Iterable[VisitScore]) -> dict[str, float]:
    correct, positions = Counter[str](), Counter[str]()
    for visit in visits:
        correct[visit.domain] += visit.correct
        positions[visit.domain] += visit.positions
    return {name: 100 * correct[name] / positions[name] for name in positions}


def _printed(rows: list[tuple[str, list[float | None]]], columns: list[str]) -> str:
    import pandas as pd  # the commands import this file before they can say what to install

    names, cells = zip(*rows, strict=True)
    frame = pd.DataFrame(cells, names, pd.Index(columns, name="domain"), float)
    return frame.to_string(col_space=8, float_format="{:.2f}".format, na_rep="–")


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
