"""A log: a CSV or Parquet table with a row for each frame, which names its file and may give its time and label."""

from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
from boltons.iterutils import unique

from streams.console import say
from streams.errors import StreamsError, some
from streams.plan.marks import UNKNOWN
from streams.sources.forms import lists
from streams.sources.forms.parquet import parquet_files
from streams.sources.forms.request import Request
from streams.sources.ids import letters, naturally
from streams.sources.labels.frames import mark_of
from streams.sources.labels.listing import Listing
from streams.sources.labels.rows import LabelFile, Row, read_rows, unique_rows
from streams.sources.labels.spaces import fixed_space
from streams.sources.labels.tables import Search, Table, log_table, read_table
from streams.sources.labels.times import Column, time_order
from streams.sources.pictures import Picture

_TWINS = ("id", "idx", "index", "name")
_LONGEST_CHECKSUM = 64  # bytes. The smallest PNG has more


def list_log(file: Path, root: Path, request: Request) -> Listing:
    """Its frames in order, found under `root`. A frame without a class keeps what its cell says."""
    searches = lists.searches_under(root)
    table = _in_order(_parquet_table(file, searches) if names_files(file) else read_table(file, searches, is_log=True))
    rows = [Row(line, path, "") for (line, _), path in zip(table.body, table.paths(table.path), strict=True)]
    paths = [lists.located(row, searches, file, root).path for row in rows]
    request.read |= {file, *(root / path for path in paths)}

    marks = _marks(table, request)
    labelled = [at for at, mark in enumerate(marks) if mark is None]
    listed = read_rows(table._replace(body=[table.body[at] for at in labelled])) if labelled else LabelFile([], False)
    # One file with two labels was overwritten between them, so the earlier frame is lost.
    same_file = [Row(row.line, paths[at], row.label) for at, row in zip(labelled, listed.rows, strict=True)]
    unique_rows(same_file, file, quiet=True)
    if repeats := len(paths) - len(set(paths)):
        say(f"{repeats:,} row(s) of {file} name a file again, so it comes again.")
    labels, classes = lists.labels_of(listed, request) if labelled else ([], None)
    classed = iter(labels)
    domains = table.column(table.domains()[0]) if table.domains() else None
    return Listing(
        _without_shared_folders(paths),
        [next(classed) if mark is None else mark for mark in marks],
        lambda at: Picture.at(root / paths[at]),
        classes,
        domains,
    )


def names_files(path: Path) -> bool:
    """Whether it is Parquet that holds no images of its own."""
    if not (files := parquet_files(path)):
        return False
    try:
        with pq.ParquetFile(files[0]) as file:
            binary = [field.name for field in file.schema_arrow if _is_binary(field)]
            first = next(file.iter_batches(1, columns=binary), None) if binary else None
    except (pa.ArrowException, OSError):
        raise StreamsError(f"{files[0]} is not a whole Parquet file. Save it again.") from None
    cells = first.to_pylist()[0].values() if first else [None] * len(binary)
    return all(isinstance(cell, bytes) and len(cell) <= _LONGEST_CHECKSUM for cell in cells)


def parquet_columns(path: Path) -> list[Column]:
    """As text, so that they are read as a CSV file's are."""
    try:
        files = sorted(parquet_files(path), key=lambda file: naturally(str(file)))
        table = pa.concat_tables((_with_partitions(file, path) for file in files), promote_options="permissive")
        fields = enumerate(table.schema)
        plain = [(field.name, table[at]) for at, field in fields if not (field.type.num_fields or _is_binary(field))]
        return [Column(name, [(cell or "").strip() for cell in _as_text(cells).to_pylist()]) for name, cells in plain]
    except (pa.ArrowException, OSError) as error:
        raise StreamsError(f"Cannot read {path}: {str(error).splitlines()[0]}") from None


def _is_binary(field: pa.Field) -> bool:
    return "binary" in str(field.type)


def _with_partitions(file: Path, root: Path) -> pa.Table:
    """Spark and pandas move a column into the names of folders, as in date=2024-03-01."""
    table = pq.read_table(file, partitioning=None)
    for title, equals, cell in (folder.partition("=") for folder in file.relative_to(root).parent.parts):
        if equals and title not in table.column_names:
            cell = "" if cell == "__HIVE_DEFAULT_PARTITION__" else unquote(cell)
            table = table.append_column(title, pa.repeat(cell, len(table)))
    return table


def _without_shared_folders(paths: list[str]) -> list[str]:
    """So that no id says where the files lay."""
    levels = zip(*{tuple(path.split("/")[:-1]) for path in paths}, strict=False)
    depth = len(list(takewhile(lambda folders: len(set(folders)) == 1, levels)))
    return [path.split("/", depth)[-1] for path in paths]


def _as_text(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_timestamp(cells.type) and cells.type.tz:
        cells = cells.cast(pa.timestamp(cells.type.unit, "UTC"))
    return (cells.cast(pa.int64()) if pa.types.is_duration(cells.type) else cells).cast(pa.string())


def _parquet_table(path: Path, searches: Sequence[Search]) -> Table:
    columns = parquet_columns(path)
    rows = [[column.title for column in columns], *map(list, zip(*(column.cells for column in columns), strict=True))]
    table = log_table(list(enumerate(rows)), path, searches)
    times = [column.cells for column in columns if column.holds_times]
    folders = {folder for file in parquet_files(path) for folder in file.relative_to(path).parent.parts}
    for label in (columns[at] for at in table.labels):
        if any(folder.startswith(f"{label.title}=") for folder in folders):
            _require_order_across_labels(path, label, times)
    return table


def _require_order_across_labels(path: Path, label: Column, times: Sequence[Sequence[str]]) -> None:
    """Rows that were filed by label would otherwise come sorted by class."""
    moments = set(zip(label.cells, *times, strict=True))
    if len({moment[1:] for moment in moments}) < len(moments):
        raise StreamsError(
            f"{path} has a folder for each {label.title!r}, and no times that order its frames across them.\n"
            "Give each frame its own time, or save the rows in their order as one file."
        )


def _in_order(table: Table) -> Table:
    if "" in (paths := table.paths(table.path)):
        table.refuse(paths.index(""), "has no path")
    columns = {at: Column(*column) for at, column in table.untitled_or_other_columns().items()}
    timed = [at for at, column in columns.items() if column.holds_times]
    order = time_order(columns.values(), len(table.body), table.file, lambda row: f"Line {table.body[row][0]}")
    body = [table.body[row] for row in order]
    if timed and len(distinct := unique(body, lambda line: tuple(line[1]))) < len(body):
        say(f"{len(body) - len(distinct):,} row(s) of {table.file} repeat another, time and all, and count once.")
        body = distinct
    return table._replace(body=body, labels=[at for at in table.labels if at not in timed])


def _marks(table: Table, request: Request) -> list[str | int | None]:
    """For each row, what stands in place of a class, or None if it has one."""
    if not table.labels:
        others = f" Its columns are {some(table.titles, 9)}." if table.titles else ""
        say(f"{table.file} has no column headed label, so no frame will be scored.{others}")
        return [""] * len(table.body)
    space, marks = fixed_space(request.dataset), list[str | int | None]()
    # A label may come with its name or number, but a column such as `category` is about something else.
    twins = [at for at in table.labels[1:] if not table.titles or letters(table.titles[at]).endswith(_TWINS)]
    for cells in zip(*map(table.column, [table.labels[0], *twins]), strict=True):
        found = [mark_of(cell, space) for cell in cells]
        if UNKNOWN in found:
            marks.append(UNKNOWN)
        else:
            marks.append(cells[0] if found[0] else None)
    return marks
