"""What a report says, as plain text that each format escapes for itself."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rich.cells import cell_len

MISSING = "–"
_MOST_NAMED = 3


class Cell(NamedTuple):
    text: str
    aside: str = ""  # set smaller, where the format can
    value: float | None = None  # to sort by
    bold: bool = False

    def __str__(self) -> str:
        return f"{self.text} {self.aside}".rstrip()


Column = tuple[str, list[Cell]]  # its heading and its cells


@dataclass
class Table:
    name: str  # of its file and its LaTeX label
    caption: str
    header: list[str]
    lines: list[list[Cell]]
    notes: list[str] = field(default_factory=list)  # what any reader must know
    advice: list[str] = field(default_factory=list)  # for the one who ran it, so never in a paper

    @property
    def widths(self) -> list[int]:
        """Of each column, in a terminal's cells."""
        return [max(cell_len(str(cell)) for cell in column) for column in zip(self.header, *self.lines, strict=True)]


class Section(NamedTuple):
    title: str
    description: str
    tables: list[Table]


def printable(text: str) -> str:
    """A line break or an escape character would be markup in one format or another."""
    return "".join(character if character.isprintable() else " " for character in text)


def number(value: float | None, digits: int, aside: str = "") -> Cell:
    if value is None or math.isnan(value):
        return Cell(MISSING)
    return Cell(f"{value:z.{digits}f}".replace("-", "−"), aside, value)


def signed(value: float, digits: int = 2) -> str:
    return f"{value:+z.{digits}f}".replace("-", "−")


def with_best(column: list[Cell], sign: int) -> list[Cell]:
    """The best in bold, with all that print the same. A sign of 0 says that none is best."""
    values = {cell.text: sign * cell.value for cell in column if cell.value is not None}
    if not sign or len(values) < 2:
        return column
    best = max(values, key=values.__getitem__)
    return [cell._replace(bold=cell.text == best) for cell in column]


def table_of(name: str, caption: str, columns: Sequence[Column], notes: Iterable[str] = ()) -> Table:
    lines = zip(*(cells for _, cells in columns), strict=True)
    return Table(name, caption, [title for title, _ in columns], list(map(list, lines)), list(notes))


def plural(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def first_few(names: Sequence[str], separator: str) -> str:
    few, rest = separator.join(names[:_MOST_NAMED]), names[_MOST_NAMED:]
    return f"{few} and {len(rest)} more" if rest else few


def file_name(title: str, used: set[str]) -> str:
    """One that is not in `used`, to which it is added."""
    name = stem = "-".join(re.findall(r"\d+\.\d+|[a-z0-9]+", title.lower()))[:120].rstrip("-.")
    count = 1
    while name in used:
        count += 1
        name = f"{stem}-{count}"
    used.add(name)
    return name
