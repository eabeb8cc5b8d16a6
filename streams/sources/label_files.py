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
from streams.sources.label_tables import (
    DOMAIN_HEADERS,
    MISSING,
    Search,
    Table,
    is_numbers,
    plain_title,
    read_table,
    whole,
)
from streams.sources.source import Request
from streams.sources.splits import TRAIN, column_marks, kind_of, path_marks, split_columns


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


def read_label_file(file: Path, request: Request | None = None, searches: Sequence[Search] = ()) -> LabelFile:
    """Given a request, only the rows of its split."""
    table = read_table(file, searches)
    return _read_split(table, request, searches) if request else _read(table)


def _read_split(table: Table, request: Request, searches: Sequence[Search]) -> LabelFile:
    """A column says most about the splits, then the file's name, then the paths. Other splits may lack labels."""
    file, splits, columns = table.file, request.splits, table.other_columns()
    marks: Sequence[str | None] | None = column_marks(columns.values(), file)
    if not table.titles:
        addresses = [at for at, (_, cells) in columns.items() if "://" in cells[0] or is_image(cells[0])]
        labels = [at for at in table.labels if at not in (*split_columns(columns), *addresses)]
        table = table._replace(labels=labels or table.labels)
    if not marks and kind_of(file.stem):
        if file in (request.labels, request.path):
            splits.named(file.stem)
        else:
            splits.choose([file.stem], file.parent)
    elif marks := marks or path_marks(_located(table, searches), request.record.domains):
        rows = splits.rows(marks, file)
        taken = _read(table._replace(body=[table.body[row] for row in rows]))
        lines = zip(table.body, marks, table.column(table.labels[0]), strict=True)
        training = [line for line, mark, label in lines if kind_of(mark or "") == TRAIN and label not in ("", *MISSING)]
        return taken._replace(others=_read(table._replace(body=training)).rows) if training else taken
    return _read(table)


def _located(table: Table, searches: Sequence[Search]) -> list[str]:
    """A list may leave out the folders that tell the splits apart."""
    paths = table.paths(table.path)
    return [next((found[0] for search in searches if len(found := search(path)) == 1), path) for path in paths]


def _read(table: Table) -> LabelFile:
    paths = table.paths(table.path)
    if "" in paths:
        table.refuse(paths.index(""), "has no path")
    label, name = _label_columns(table)
    labels = _values(table, label, "label")
    names = [""] * len(paths) if name is None else _values(table, name, "class name")
    first: dict[str, int] = {}
    for row, number in enumerate(labels):
        if names[earlier := first.setdefault(number, row)] != names[row]:
            table.refuse(
                row,
                f"has {names[row]!r} for class {number}, which line {table.body[earlier][0]} calls {names[earlier]!r}",
            )
    domain = next((column for column, title in enumerate(table.titles) if plain_title(title) in DOMAIN_HEADERS), None)
    domains = [""] * len(paths) if domain is None else _values(table, domain, "domain")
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
            table.refuse(row, f"has no {what}" + f", only {cell!r}" * bool(cell))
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
