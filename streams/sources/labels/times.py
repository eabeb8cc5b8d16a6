"""A log's times: which columns hold them, and the order that they give its rows.

Two rules settle it. Every reading that fits a whole column must give the same order, or else only one may leave the
rows in order as they are. And only a time with a date can move a row, since any other clock may have started anew.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from itertools import pairwise
from typing import Any, NamedTuple

from streams.console import say
from streams.errors import StreamsError
from streams.sources.ids import letters
from streams.sources.labels.moments import DATES, NO_DATE, NUMBERS, Reading
from streams.sources.labels.tables import MISSING

_TITLE = re.compile(
    r"(unix|epoch|utc|local|frame|capture|event|log)?(time|datetime|date|stamp|ts|t|seconds)"
    r"(s|sec|seconds|ms|us|ns|utc|local|unix|epoch|iso)?|.*timestamp.*|(captured|created|recorded|taken|received)(at|on)"
)
_EPOCH_TITLE = re.compile(r".*(epoch|unix|time|stamp|date).*")
_AFTERWARDS = re.compile(r"label|annotat|review|verif|updat|modif|edit")  # what was done to a frame, not when it came
_PLAINEST_TITLES = ("time", "timestamp", "datetime")
_DATED = re.compile(r"\d{4}-\d\d-\d\d|\d[ ,T]+\d\d?:\d\d")
_DAY = re.compile(r"\d{4}-\d\d-\d\d")
_NO_TIME = {"", "NaT", "None", *MISSING}
_MIDNIGHT = re.compile(r"[ T]00:00(:00(\.0+)?)?$")
_SAMPLED_CELLS = 64
_RUN_LENGTH = 3  # rows between two steps back, in a log that is mostly in order. A shuffled one has 2
_EPOCH = 10**8  # a larger number counts from 1970
_EPOCH_DIGITS = (9, 12, 15, 18)  # after the first, in seconds, milliseconds and so on
_AS_ISO = "Write the times as in 2024-03-01T14:30:00+01:00."


class Column(NamedTuple):
    title: str
    cells: Sequence[str]

    @property
    def sample(self) -> list[str]:
        given = [cell for cell in self.cells if cell not in _NO_TIME]
        return given[:: max(1, len(given) // _SAMPLED_CELLS)]

    @property
    def holds_times(self) -> bool:
        """Numbers need a title that says so, as they could be anything. Dates speak for themselves."""
        sample, title = self.sample, letters(self.title)
        if _AFTERWARDS.search(title):
            return False
        if _TITLE.fullmatch(title):
            fitting = [cell for cell in sample if re.search(r"\d", cell)]
        elif _EPOCH_TITLE.fullmatch(title) and sample and _counts_from_1970(sample[0]):
            return True
        else:
            fitting = [cell for cell in sample if _DATED.search(cell) and any(read(cell) for read in DATES.values())]
        return 2 * len(fitting) > len(sample)


def refuse_log(columns: Iterable[Column], name: str, where: object) -> None:
    """Shuffled, a log can make a method look helpful that in the true order does great harm."""
    timed = [column.title for column in columns if column.holds_times and _may_order_frames(column)]
    if timed or {"log", "logs"} & set(re.findall("[a-z]+", name.casefold())):
        sign = f"its column {timed[0]!r} holds times" if timed else "its name says so"
        raise StreamsError(
            f"{where} seems to be a log, as {sign}, and this build would shuffle it.\n"
            "Pass --scenario recorded to keep its order, or --shuffle-log to take it as a set of images."
        )


def time_order(columns: Iterable[Column], count: int, where: object, place: Callable[[int], str]) -> Sequence[int]:
    """The `count` rows as their frames came. `place` names a row in a message."""
    if not (timed := _joined([column for column in columns if column.holds_times])):
        say(f"{where} has no column of times, so its frames come in the order of its rows.")
        return range(count)
    plainest = [column for column in timed if letters(column.title) in _PLAINEST_TITLES and not _may_be_lapses(column)]
    (first, times), *others = [(column, _times(column, where, place)) for column in plainest or timed]
    order = _order(times)
    if differing := [column.title for column, theirs in others if _order(theirs) != order]:
        raise StreamsError(
            f"The columns {first.title!r} and {differing[0]!r} of {where} give different orders. "
            "Remove the one that does not say when the frames came."
        )
    _require_plain_order(times, first.title, where, place)
    say(f"The frames of {where} come in the order of its column {first.title!r}. {_remarks(times)}".rstrip())
    return order


def _joined(columns: list[Column]) -> list[Column]:
    """A column of dates and one of times of day are one."""
    days = [each for each in columns if letters(each.title) == "date"]
    days = days or [each for each in columns if all(map(_DATED.fullmatch, each.sample))]
    clocks = [column for column in columns if all(re.match(r"\d\d?:\d\d", cell) for cell in column.sample)]
    if len(days) != 1 or len(clocks) != 1 or days == clocks:
        return columns
    pairs = zip((_MIDNIGHT.sub("", day) for day in days[0].cells), clocks[0].cells, strict=True)
    both = Column("datetime", [" ".join(pair) if _NO_TIME.isdisjoint(pair) else "" for pair in pairs])
    return [both, *(column for column in columns if column not in days + clocks)]


def _may_order_frames(column: Column) -> bool:
    """Days alone, in no order, say only when each photo was taken."""
    days = column.sample
    is_jumbled = all(map(_DAY.fullmatch, days)) and not (_is_rising(days) or _is_rising(days[::-1]))
    return len(set(column.cells)) > 1 and not is_jumbled


def _may_be_lapses(column: Column) -> bool:
    """Small numbers may be how long something took."""
    return any(number < _EPOCH for number in _as_numbers(column.sample[0]))


def _counts_from_1970(cell: str) -> bool:
    return any(number.adjusted() in _EPOCH_DIGITS for number in _as_numbers(cell))


def _as_numbers(cell: str) -> list[Decimal]:
    return [number for read in NUMBERS.values() if isinstance(number := read(cell), Decimal)]


def _times(column: Column, where: object, place: Callable[[int], str]) -> list[Any]:
    """Numbers or datetimes, with None where a row has no time."""

    def read_all(read: Reading) -> list[Any]:
        """As far as the first cell that does not fit."""
        times: list[Any] = []
        for cell in column.cells:
            time = None if cell in _NO_TIME else read(cell)
            if time is None and cell not in _NO_TIME:
                break
            times.append(time)
        return times

    tried = {name: read_all(read) for name, read in NUMBERS.items()}
    if max(map(len, tried.values())) < len(column.cells):
        tried |= {name: read_all(read) for name, read in DATES.items()}
    if not (whole := {name: times for name, times in tried.items() if len(times) == len(column.cells)}):
        row = max(map(len, tried.values()))
        raise StreamsError(
            f"{place(row)} of {where} has the time {column.cells[row]!r}, which cannot be read as the others are.\n"
            + _AS_ISO
        )
    for times in whole.values():
        _require_one_clock(times, where, place)
    in_order = {name: times for name, times in whole.items() if _is_rising(times) or _is_rising(times[::-1])}
    chosen = in_order or whole
    if len({tuple(_order(times)) for times in chosen.values()}) > 1:
        raise StreamsError(
            f"Times such as {column.sample[-1]!r} in {where} could have {' or '.join(chosen)}, "
            f"which gives different orders.\n{_AS_ISO}"
        )
    return next(iter(chosen.values()))


def _require_one_clock(times: list[Any], where: object, place: Callable[[int], str]) -> None:
    def clock(time: Any) -> object:
        if not isinstance(time, datetime):
            return time.adjusted() if time.adjusted() in _EPOCH_DIGITS else None
        zone = time.tzname()
        return time.date() == NO_DATE, "UTC" if zone and zone.startswith("UTC") else zone

    rows = {clock(times[row]): row for row in reversed(range(len(times))) if times[row] is not None}
    if len(rows) > 1 and None not in rows:
        first, other = sorted(rows.values())[:2]
        raise StreamsError(
            f"{place(first)} and {place(other).lower()} of {where} have times that cannot be compared: they differ in "
            f"their unit, in the name of their zone, or in having a zone or a date.\n{_AS_ISO}"
        )


def _require_plain_order(times: list[Any], title: str, where: object, place: Callable[[int], str]) -> None:
    """Rows that are out of order are sorted only if their times leave no doubt."""
    rows = _forwards(times)
    if _is_rising(oldest_first := [times[row] for row in rows]):
        return
    if None in times:
        raise StreamsError(
            f"{place(times.index(None))} of {where} has no time, and the rows are out of order, so it has no place. "
            "Give it a time, or remove it."
        )
    if doubt := _doubt(oldest_first):
        raise StreamsError(
            f"The column {title!r} of {where} goes back at {place(rows[doubt[0]]).lower()}, which could be a late row "
            f"or {doubt[1]}.\nIf its times are right, sort the rows by them. If the rows are in order, remove it."
        )


def _doubt(times: list[Any]) -> tuple[int, str] | None:
    """A step back that need not mean a late row, and what else it could mean."""
    backs = [at for at in range(1, len(times)) if times[at] < times[at - 1]]
    if not isinstance(times[0], datetime):
        small = [at for at in backs if times[at] < _EPOCH or times[0] < _EPOCH]
        return (small[0], "a clock that began anew, or be how long each frame took") if small else None
    if times[0].date() == NO_DATE:
        return backs[0], "a new day or clip, as it has no date"
    ranked, is_mostly_in_order = sorted(times), len(times) >= _RUN_LENGTH * (len(backs) + 1)
    for at, end in pairwise([*backs, len(times)]):
        before, after = times[at - 1], times[at]
        is_change_night = not after.tzinfo and after.weekday() == 6 and after.month in (3, 4, 10, 11) and after.hour < 4
        if is_change_night and timedelta(minutes=5) < before - after <= timedelta(hours=1):
            return at, "the end of summer time"
        # A second camera's rows fall among the first one's, but those of a wrong clock fall where no others are.
        behind = times[at : bisect_left(times, before, at, end)]
        stand_alone = bisect_right(ranked, behind[-1]) - bisect_left(ranked, after) == len(behind)
        if is_mostly_in_order and stand_alone and before - after > timedelta(hours=1):
            return at, "a clock that was reset or counts 12 hours"
    return None


def _is_rising(times: Sequence[Any]) -> bool:
    return all(before <= after for before, after in pairwise(time for time in times if time is not None))


def _forwards(times: list[Any]) -> range:
    """The rows, from the last if the log lists the newest first."""
    steps = list(pairwise(time for time in times if time is not None))
    falls, rises = sum(after < before for before, after in steps), sum(after > before for before, after in steps)
    return range(len(times))[:: -1 if falls > 2 * rises else 1]


def _order(times: list[Any]) -> list[int]:
    rows = _forwards(times)
    if _is_rising([times[row] for row in rows]):
        return list(rows)
    return sorted((row for row in rows if times[row] is not None), key=times.__getitem__)


def _remarks(times: list[Any]) -> str:
    rows = _forwards(times)
    given = [times[row] for row in rows if times[row] is not None]
    remarks = ["It lists the newest first, so it is read from the end."] if rows.step < 0 else []
    if backs := sum(after < before for before, after in pairwise(given)):
        remarks.append(f"The time goes back at {backs:,} row(s), so the rows are sorted.")
        if ties := len(given) - len(set(given)):
            remarks.append(f"{ties:,} share their time with another, and keep the order of their rows.")
    if lacking := len(times) - len(given):
        remarks.append(f"{lacking:,} row(s) have no time, and keep their places.")
    return " ".join(remarks)
