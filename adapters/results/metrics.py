"""Metrics: functions of one domain's record. The built-in ones register as a user's do."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

import streams
from adapters.errors import AdaptersError, first_line
from adapters.plugins import load_plugin
from adapters.results.reading import NoRecord, Record, steps_of

CALIBRATION_BINS = 15
COLLAPSE = 0.5  # of the best accuracy so far

Better = Literal["higher", "lower"] | None
Function = Callable[[Record], Any]


@dataclass(frozen=True)
class Metric:
    name: str
    function: Function
    title: str
    better: Better
    unit: str
    digits: int
    about: str

    def __call__(self, record: Record) -> float | pd.Series | None:
        """None where the run has no such value."""
        try:
            value = self.function(record)
            if value is None or isinstance(value, pd.Series):
                return value
            return float(value) if math.isfinite(value) else None
        except NoRecord:
            return None
        except streams.StreamsError:
            raise
        except Exception as error:
            raise AdaptersError(f"The metric {self.name} failed on {record.folder}. {first_line(error)}") from error

    def number(self, record: Record) -> float | None:
        if isinstance(value := self(record), pd.Series):
            raise AdaptersError(f"{self.name} gives a series, not one number. Read it with adapters.read_scores.")
        return value

    @property
    def direction(self) -> int:
        """The factor that makes more better, or 0 if neither way is."""
        return {"higher": 1, "lower": -1, None: 0}[self.better]

    @property
    def sign(self) -> int:
        """The same, for ranking."""
        if not self.better:
            raise AdaptersError(f"{self.name} is neither better high nor low, so it cannot rank. Choose another.")
        return self.direction


METRICS: dict[str, Metric] = {}


def metric(title: str, *, better: Better, unit: str = "", digits: int = 1) -> Callable[[Function], Metric]:
    """Return a decorator that makes a function a metric, which reports and tuning then know by the function's name.

    The function takes the record of one domain of a run. It returns a number, a pandas Series, or None if the run has
    no such value. The first line of its docstring explains the metric in a report.

    `title` heads the metric's column, and `unit` follows the title in captions. `better` is `"higher"` or `"lower"`,
    or None for a metric that cannot rank methods. `digits` is the number of decimals to show.
    """
    if better not in ("higher", "lower", None):
        raise AdaptersError(f'A metric\'s `better` is "higher", "lower" or None, not {better!r}.')

    def register(function: Function) -> Metric:
        name, about = function.__name__, (function.__doc__ or "").strip().partition("\n")[0]
        if name in METRICS and METRICS[name].function.__module__ == __name__:
            raise AdaptersError(f"There is a built-in metric called {name}. Rename yours.")
        METRICS[name] = Metric(name, function, title, better, unit, digits, about)
        return METRICS[name]

    return register


def find_metric(name: str) -> Metric:
    """A registered name, `file.py:function`, or `…_error` for 100 minus a built-in `…_acc`."""
    if ":" in name:
        found, _ = load_plugin(name)
        if not isinstance(found, Metric):
            raise AdaptersError(f"{name} is not a metric. Put @adapters.metric(...) above it.")
        return found
    known = _ERRORS | METRICS
    if name not in known:
        raise AdaptersError.unknown("metric", name, METRICS | _ERRORS)
    return known[name]


def _accuracy(title: str) -> Callable[[Function], Metric]:
    return metric(title, better="higher", unit="%")


@_accuracy("AllAcc")
def all_acc(record: Record) -> float:
    """Accuracy on all classes, averaged over the evaluation points."""
    return _over_points(record, "all")


@metric("PeAR", better="lower", unit="%")
def pear(record: Record) -> float | None:
    """How far the peak accuracy lies above AllAcc, in percent of it."""
    return None if record.result.is_online else streams.pear(record.curve["all"].iloc[1:])


@metric("Bound", better=None, unit="points", digits=2)
def all_acc_bound(record: Record) -> float | None:
    """Where the hold-out was sampled, how far AllAcc may be from that of full scoring, with 95% confidence."""
    return record.scores.all_acc_bound


@_accuracy("Visible")
def visible_acc(record: Record) -> float:
    """AllAcc on the classes that the stream shows."""
    return _over_points(record, "visible")


@_accuracy("Hidden")
def hidden_acc(record: Record) -> float:
    """AllAcc on the classes that the stream does not show."""
    return _over_points(record, "hidden")


@_accuracy("Unstreamed")
def unstreamed_acc(record: Record) -> float:
    """AllAcc on the scored images that are not in the stream."""
    return _over_points(record, "unstreamed")


@_accuracy("Online")
def online_acc(record: Record) -> float:
    """Accuracy of the predictions made on the stream itself, over the frames that have a class."""
    return record.online


@metric("AUROC", better="higher", unit="%")
def auroc(record: Record) -> float | None:
    """The chance that a known image of the stream has a higher score of being known than an unknown one."""
    return record.auroc


@_accuracy("Online")
def online_curve(record: Record) -> pd.Series:
    """Online accuracy since the evaluation point before, by step."""
    points = np.union1d(record.curve.index, steps_of(record.scores))
    return 100 * record.stream.correct.groupby(points[points.searchsorted(record.stream.step)]).mean().dropna()


@_accuracy("Online")
def domain_acc(record: Record) -> pd.Series:
    """Online accuracy by each domain that a stream goes through."""
    return pd.Series(record.scores.by_domain or {record.domain: record.online})


@_accuracy("Online")
def round_acc(record: Record) -> pd.Series:
    """Online accuracy by round, as the mean over its domains."""
    return pd.Series(record.scores.by_round or {1: record.online})


@_accuracy("Final")
def final_acc(record: Record) -> float:
    """Accuracy on all classes at the last evaluation point."""
    return record.curve["all"].iloc[-1]


@_accuracy("Class")
def class_acc(record: Record) -> pd.Series:
    """AllAcc by label, or online accuracy where there is no hold-out."""
    rows = _adapted(record)
    return 100 * ((rows.correct * rows.weight).groupby(rows.label).sum() / rows.weight.groupby(rows.label).sum())


@_accuracy("Worst class")
def worst_class_acc(record: Record) -> float:
    """The lowest `class_acc`."""
    return class_acc.function(record).min()


@metric("ECE", better="lower", unit="%")
def ece(record: Record) -> float:
    """Expected calibration error in 15 bins of equal width, averaged over the evaluation points, or online."""
    rows = _adapted(record)
    confidence = rows.confidence.astype(float)
    bins = np.ceil(confidence * CALIBRATION_BINS).clip(1, CALIBRATION_BINS)
    gaps = (rows.correct - confidence) * rows.weight
    return 100 * gaps.groupby([rows.step, bins]).sum().abs().sum() / rows.weight.sum()


@metric("NLL", better="lower", digits=2)
def nll(record: Record) -> float:
    """The label's negative log-probability, averaged over the evaluation points or an online stream."""
    rows = _adapted(record)
    return -np.average(rows.log_prob.astype(float), weights=rows.weight)


@metric("Forgetting", better="lower", unit="points")
def forgetting(record: Record) -> float:
    """Accuracy on the hidden classes at its peak, step 0 included, minus that at the last evaluation point."""
    return record.curve.hidden.max() - record.curve.hidden.iloc[-1]


@metric("Time to collapse", better="higher", unit="%", digits=0)
def time_to_collapse(record: Record) -> float | None:
    """The share of the stream before accuracy first fell below half of its best so far; 100 if it never did."""
    if record.result.is_online:
        return None
    accuracy = record.curve["all"]
    standing = (accuracy >= COLLAPSE * accuracy.cummax()).cummin()
    return 100 * accuracy.index[standing][-1] / accuracy.index[-1]


@metric("Updated", better=None, unit="%")
def updated(record: Record) -> float:
    """The share of steps that changed the method's state."""
    return record.scores.updated


@metric("Time", better="lower", unit="s", digits=3)
def seconds(record: Record) -> float:
    """Seconds per step."""
    steps = record.steps.dropna(subset="seconds")
    warm = steps[~(steps.step - 1).isin(record.curve.index)]  # the first after an evaluation finds the caches cold
    return (warm if len(warm) else steps).seconds.astype(float).mean()


@metric("Memory", better="lower", unit="MB", digits=0)
def peak_memory(record: Record) -> float | None:
    """The most memory that steps take beyond what the run already holds."""
    steps = record.steps.dropna(subset="peak_bytes")
    # The median stretch between evaluation points, since a step may still load a library.
    peaks = steps.peak_bytes.groupby(record.curve.index.searchsorted(steps.step)).max()
    return peaks.median() / 1e6 if len(peaks) else None


@metric("Forward passes", better="lower")
def forward_passes(record: Record) -> float:
    """Forward passes per step."""
    return record.steps.forward.mean()


@metric("Backward passes", better="lower")
def backward_passes(record: Record) -> float:
    """Backward passes per step. One that goes back through several forward passes counts once."""
    return record.steps.backward.mean()


@metric("Passes", better="lower")
def passes(record: Record) -> float:
    """Forward and backward passes per step."""
    return (record.steps.forward + record.steps.backward).mean()


def _over_points(record: Record, images: str) -> float:
    return record.curve[images].iloc[1:].mean()


def _adapted(record: Record) -> pd.DataFrame:
    """The scored predictions. An online run's count as a single evaluation point."""
    if not record.result.is_online:
        return record.holdout[record.holdout.step > 0]
    if (rows := record.stream[record.stream.label >= 0]).empty:
        raise NoRecord
    return rows.assign(step=1, weight=1)


def _error_of(accuracy: Metric) -> Metric:
    return replace(
        accuracy,
        name=accuracy.name.removesuffix("acc") + "error",
        function=lambda record: 100 - accuracy.function(record),
        title="Error" if accuracy is all_acc else f"{accuracy.title} error",
        better="lower",
        about=f"100 minus: {accuracy.about}",
    )


_ERRORS = {error.name: error for error in (_error_of(METRICS[name]) for name in METRICS if name.endswith("_acc"))}
