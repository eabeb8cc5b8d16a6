"""The tables on standard output."""

import shutil
from collections.abc import Iterator

import rich.table
from rich import box
from rich.console import Console
from rich.text import Text

from adapters.report.layout import Section, Table

_GAP = 2  # between columns
_PIPE = (10_000, 0)  # the size of what is no terminal, so that no line is wrapped


def show(sections: list[Section]) -> None:
    console = Console(width=shutil.get_terminal_size(_PIPE).columns, markup=False, highlight=False, emoji=False)
    for section in sections:
        console.print(section.title, style="bold underline", soft_wrap=True)
        console.print(section.description, style="dim", soft_wrap=True)
        said: set[str] = set()
        for table in section.tables:
            if table.lines:
                console.print(f"\n{table.caption}", style="bold", soft_wrap=True)
                for columns in _pages(table, console.width):
                    console.print(_grid(table, columns))
            for note in table.notes + table.advice:
                if note not in said:
                    console.print(note, style="dim", soft_wrap=True)
            said |= set(table.notes)
        console.print()


def _pages(table: Table, width: int) -> Iterator[list[int]]:
    """As many columns at a time as fit beside the names. rich would squeeze them all in, and cut the numbers short."""
    widths = table.widths
    widths[0] = min(width // 2, widths[0])
    page = [0, 1]
    for column in range(2, len(widths)):
        if sum(widths[at] + _GAP for at in [*page, column]) > width:
            yield page
            page = [0]
        page.append(column)
    yield page


def _grid(table: Table, columns: list[int]) -> rich.table.Table:
    grid = rich.table.Table(box=box.HORIZONTALS, padding=(0, 0, 0, _GAP - 1), pad_edge=False, show_edge=False)
    for at in columns:
        grid.add_column(table.header[at], justify="right" if at else "left", no_wrap=bool(at), overflow="fold")
    for line in table.lines:
        grid.add_row(*(Text(str(line[at]), style="bold" if line[at].bold else "") for at in columns))
    return grid
