"""The labels in a list, and the rows of it that a build takes.

One rule settles the labels: a column that is mostly numbers is numbers, and a row that does not fit is named.
"""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from streams.console import say
from streams.errors import StreamsError
from streams.sources.files import is_image
from streams.sources.ids import letters
from streams.sources.labels.splits import TRAIN, Splits, column_marks, is_flag, kind_of, names_splits
from streams.sources.labels.tables import MISSING, Search, Table, is_numbers, whole


class Row(NamedTuple):
    line: int
    path: str
    label: str  # a name, or a whole number in plain digits
    name: str = ""  # of the class, where the file gives both a number and a name
    domain: str = ""


class LabelFile(NamedTuple):
    rows: list[Row]
    names_first: bool  # whether the names, not the numbers, are in the column headed as the label
    others: Sequence[Row] = ()  # of the training split, if that was left out


def read_split(table: Table, splits: Splits, searches: Sequence[Search], pointed_at: bool) -> LabelFile:
    """A column says most about the splits, then the file's name, then the paths. Other splits may lack labels."""
    file, columns = table.file, table.other_columns()
    marks: Sequence[str | None] | None = column_marks(columns.values(), file)
    if not table.titles:
        marking = [at for at, column in columns.items() if is_flag(*column) or names_splits(*column)]
        addresses = [at for at, (_, cells) in columns.items() if "://" in cells[0] or is_image(cells[0])]
        table = table._replace(labels=[at for at in table.labels if at not in marking + addresses] or table.labels)
    if not marks and kind_of(file.stem):
        if pointed_at:
            splits.named(file.stem)
        else:
            splits.choose([file.stem], file.parent)
    elif marks := marks or splits.path_marks(_located(table, searches)):
        taken = read_rows(table._replace(body=[table.body[row] for row in splits.rows(marks, file)]))
        lines = zip(table.body, marks, table.column(table.labels[0]), strict=True)
        training = [line for line, mark, label in lines if kind_of(mark) == TRAIN and label not in ("", *MISSING)]
        return taken._replace(others=read_rows(table._replace(body=training)).rows) if training else taken
    return read_rows(table)


def unique_rows(rows: Sequence[Row], file: Path, quiet: bool = False) -> list[Row]:
    labelled: dict[str, Row] = {}
    for row in rows:
        if (first := labelled.setdefault(row.path, row))[2:] != row[2:]:
            raise StreamsError(
                f"Lines {first.line} and {row.line} of {file} give {row.path} different labels or domains."
            )
    if len(labelled) < len(rows) and not quiet:
        say(f"{file} lists {len(rows) - len(labelled):,} image(s) again; each counts once.")
    return list(labelled.values())


def _located(table: Table, searches: Sequence[Search]) -> list[str]:
    """A list may leave out the folders that tell the splits apart."""
    paths = table.paths(table.path)
    return [next((found[0] for search in searches if len(found := search(path)) == 1), path) for path in paths]


def read_rows(table: Table) -> LabelFile:
    paths = table.paths(table.path)
    if "" in paths:
        table.refuse(paths.index(""), "has no path")
    label, name = _label_columns(table)
    labels = _values(table, label, "label")
    names = [""] * len(paths) if name is None else _values(table, name, "class name")
    first: dict[str, int] = {}
    for row, number in enumerate(labels):
        if names[earlier := first.setdefault(number, row)] != names[row]:
            line = table.body[earlier][0]
            table.refuse(row, f"has {names[row]!r} for class {number}, which line {line} calls {names[earlier]!r}")
    domains = _values(table, table.domains()[0], "domain") if table.domains() else [""] * len(paths)
    cells = zip(table.body, paths, labels, names, domains, strict=True)
    rows = [Row(line, *rest) for (line, _), *rest in cells]
    return LabelFile(rows, names_first=name is not None and (name == table.labels[0] or not table.titles))


def _label_columns(table: Table) -> tuple[int, int | None]:
    """The column of labels, and with numbers perhaps one of their names."""
    first = table.labels[0]
    numeric = [column for column in table.labels if is_numbers(table.column(column))]
    worded = [column for column in table.labels if column not in numeric and any(table.column(column))]
    if not table.titles and len(table.labels) > 1:
        if len(numeric) == len(worded) == 1 and _paired(table, numeric[0], worded[0]):
            return numeric[0], worded[0]
        raise StreamsError(f"{table.file} has several columns that could be the label. Add a header: path,label.")
    if len(table.labels) > 1:
        say(f"Taking labels from the column {table.titles[numeric[0] if numeric else first]!r} of {table.file}.")
    if first in numeric:
        return first, next((column for column in worded if _paired(table, first, column)), None)
    if numeric:
        return numeric[0], first
    if len(set(table.column(first))) < 2:  # any constant column would have one number for each class
        return first, None
    for column, title in enumerate(table.titles):
        if column != table.path and is_numbers(table.column(column)) and _paired(table, column, first):
            raise StreamsError(
                f"The column {title!r} of {table.file} has one number for each class, so it could be the label.\n"
                "If it is, head it class_id; if not, remove it."
            )
    return first, None


def _paired(table: Table, numbers: int, names: int) -> bool:
    """Whether the two columns say the same thing, and not merely because every row is different."""
    pairs = set(zip(table.column(numbers), table.column(names), strict=True))
    return len(pairs) == len(dict(pairs)) == len({name for _, name in pairs}) < len(table.body)


def _values(table: Table, column: int, what: str) -> list[str]:
    cells = table.column(column)
    numbers = is_numbers(cells)
    for row, cell in enumerate(cells):
        if not cell or cell in MISSING:
            table.refuse(row, f"has no {what}, only {cell!r}" if cell else f"has no {what}")
        if numbers and whole(cell) is None:
            table.refuse(row, f"has {what} {cell!r} in a column of whole numbers")
    if numbers:
        return [whole(cell) or cell for cell in cells]
    # One slip of the keys would be a class of its own, and move the label of every class sorted after it.
    counts = Counter(cells)
    usual = {letters(cell): cell for cell, count in counts.items() if count > 1}
    for row, cell in enumerate(cells):
        if counts[cell] == 1 and letters(cell) in usual:
            table.refuse(row, f"has {what} {cell!r}, where others have {usual[letters(cell)]!r}")
    return cells
