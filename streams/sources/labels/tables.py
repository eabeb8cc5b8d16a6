"""Finding the rows and columns of `path label` lines and CSV files, as people save them."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Sequence
from decimal import Decimal
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple, NoReturn

from streams.errors import StreamsError, some
from streams.sources.files import is_image
from streams.sources.ids import stem, text
from streams.sources.labels.splits import are_splits, kind_of

_DOMAIN_HEADERS = ["domain", "domainname", "domainid"]
_PATH_HEADERS = ["path", "filepath", "imagepath", "filename", "file", "image", "img", "imageid", "imagename"]
_WEAK_PATH_HEADERS = ["name", "id"]
_LABEL_HEADERS = ["label", "labels", "target", "class", "classid", "classname", "category", "wnid", "predictionstring"]
_NOUNS, _ENDINGS = ("label", "class", "target", "category"), ("id", "idx", "index", "num", "number", "name")
_LABEL_HEADERS += [noun + ending for noun in _NOUNS for ending in _ENDINGS if noun + ending not in _LABEL_HEADERS]
_TRUTH = re.compile(
    r"(ytrue|(ground)?truth|gt|actual|(true|(ground)?truth|gt|actual|human|manual)(label|class)|(label|class)(true|gt))"
    r"(id|idx|index|name)?"
)
_RIVAL = re.compile(r"(?!pred|model|top|coarse|super|parent).+(label|class)")  # such as corrected_label
_NUMBER = re.compile(r"[-+]?[0-9]{1,18}([.,][0-9]*)?([eE][-+]?[0-9]{1,2})?")
MISSING = {"NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N", "?", "-"}
_BOXES = re.compile(r"(?<=[\s,]n\d{8})(\s+\d+){4}(\s+n\d{8}(\s+\d+){4})*\s*$")  # after a wnid: Kaggle, Tiny-ImageNet
_QUOTED_CELL = re.compile(r'(?<![^,;|\t\n])"(?:[^"]++|"")*+"(?![^,;|\t\n])')
_WORDS = "words"  # as a delimiter: any white space, which only a header can vouch for

_SAMPLED_ROWS = 64

Line = tuple[int, list[str]]  # its number, and its cells
Search = Callable[[str], list[str]]  # the files that a path could mean


class Table(NamedTuple):
    file: Path
    titles: list[str]  # empty if it has no header
    body: list[Line]
    path: int  # a guess, until the files have been looked for
    labels: list[int]  # the columns that could hold the label, the likeliest first

    def column(self, index: int) -> list[str]:
        return [text(cells[index]) if index < len(cells) else "" for _, cells in self.body]

    def paths(self, index: int) -> list[str]:
        """As the disk spells them."""
        cells = (cells[index] if index < len(cells) else "" for _, cells in self.body)
        return [cell.replace("\\", "/").removeprefix("./") for cell in cells]

    def domains(self) -> list[int]:
        return [at for at, title in enumerate(self.titles) if _plain_title(title) in _DOMAIN_HEADERS]

    def other_columns(self) -> dict[int, tuple[str, list[str]]]:
        """The title and cells of those that are not the path, the domain or known to be the label."""
        known = [self.path, *self.domains(), *(self.labels if self.titles or len(self.labels) == 1 else ())]
        titles = self.titles or [""] * max(len(cells) for _, cells in self.body)
        return {at: (title, self.column(at)) for at, title in enumerate(titles) if at not in known}

    def untitled_or_other_columns(self) -> dict[int, tuple[str, list[str]]]:
        """The same, with any that is taken for the label only because there is no header."""
        return (self if self.titles else self._replace(labels=[])).other_columns()

    def refuse(self, row: int, fault: str) -> NoReturn:
        raise StreamsError(f"Line {self.body[row][0]} of {self.file} {fault}. Mend or remove it.")


def read_table(file: Path, searches: Sequence[Search] = (), is_log: bool = False) -> Table:
    """Whatever its delimiter, column order, header or title. A log need not have labels.

    `searches` look for the file that a cell names, the strictest first. The delimiter is the first that gives a column
    of images or a header: csv.Sniffer counts marks, so a title, or spaces in paths and class names, mislead it.
    """
    lines = [(number, _BOXES.sub("", line)) for number, line in read_lines(file)]
    first = lines[0][1] if lines else ""
    marks = sorted("\t;,|", key=lambda mark: not _heads_paths(first.split(mark)))
    for delimiter in [*marks, _WORDS, " "]:
        split = [(number, cells) for number, line in lines if any(cells := _cells(line, delimiter))]
        table = _find_table(split, file, is_log)
        if table and table.body and (delimiter != _WORDS or _has_plain_columns(table)):
            table = _with_path(table, searches)
            _check_widths(table)
            if delimiter == " " and table.labels:
                _check_words(table)
            return table
    if is_log:
        return log_table([(number, [line.strip(' \t",;')]) for number, line in lines], file, searches)
    raise StreamsError(f"{file} is not a list of images and labels. Give one `path label` or `path,label` per line.")


def log_table(lines: list[Line], file: Path, searches: Sequence[Search]) -> Table:
    """From cells that are split already. It may be a single column of files."""
    if (table := _find_table(lines, file, is_log=True)) and table.body:
        return _with_path(table, searches)
    first = next((at for at, (_, cells) in enumerate(lines) if len(cells) == 1 and is_image(cells[0])), None)
    if first is None:
        raise StreamsError(f"{file} is not a log of images. Give it a row for each frame, under file,time,label.")
    return Table(file, [], lines[first:], 0, [])


def truth_columns(titles: Sequence[str], where: object) -> list[int]:
    """Those that could hold a log's true label, the likeliest first. Its `label` may be the model's own answer."""
    headers = [_plain_title(title) for title in titles]
    if truths := [column for column, header in enumerate(headers) if _TRUTH.fullmatch(header)]:
        return truths
    labels, rivals = _headed_as_labels(headers), [title for title in titles if _RIVAL.fullmatch(_plain_title(title))]
    if labels and rivals:
        raise StreamsError(
            f"Either {titles[labels[0]]!r} or {rivals[0]!r} could be the true label in {where}. "
            "Head the right one true_label."
        )
    return labels


def split_line(line: str) -> list[str]:
    """The cells of a line from a file that need not have labels."""
    if delimiter := next((mark for mark in "\t;,|" if mark in line), None):
        return _cells(line, delimiter)
    if any(map(is_image, line.split()[:-1])):
        path, rest = _cells(line, " ")
        return [path, *rest.split()]
    return [line.strip()] if is_image(line.strip()) else _cells(line, _WORDS)


def read_lines(file: Path) -> list[tuple[int, str]]:
    try:
        content = file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise StreamsError(f"{file} is not UTF-8 text. Save it as UTF-8 (in Excel: CSV UTF-8).") from None
    rows = _QUOTED_CELL.sub(lambda cell: cell[0].replace("\n", "\v"), content).split("\n")  # a cell may span lines
    lines = zip(accumulate((1 + row.count("\v") for row in rows), initial=1), rows, strict=False)
    return [(number, line) for number, line in lines if line.strip() and not re.match(r"#( |$)", line)]


def whole(cell: str) -> str | None:
    """A whole number in plain digits. Spreadsheets save 3 as 3.0 or 3,0, and NumPy as 3.000e+00."""
    number = Decimal(cell.replace(",", ".")) if _NUMBER.fullmatch(cell) else None
    return str(int(number)) if number is not None and number == int(number) else None


def _cells(line: str, delimiter: str) -> list[str]:
    if delimiter == _WORDS:
        line, delimiter = " ".join(line.split()), " "
    elif delimiter == " ":
        # Both the path and the class name may hold spaces, so cut after the extension where there is one.
        words = list(re.finditer(r"\S+", line))
        cut = next((word.end() for word in reversed(words[:-1]) if is_image(word[0].strip('"'))), words[-1].start())
        return [cell.strip().strip('"') for cell in (line[:cut], line[cut:])]
    return [cell.strip() for cell in next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True))]


def _plain_title(title: str) -> str:
    return re.sub(r"[^a-z]", "", title.lower())


def _headed_as_labels(headers: Sequence[str]) -> list[int]:
    return [column for name in _LABEL_HEADERS for column, header in enumerate(headers) if header == name]


def _image_columns(cells: Sequence[str]) -> list[int]:
    return [column for column, cell in enumerate(cells) if is_image(cell) or stem(cell).startswith("ILSVRC")]


def _heads_paths(cells: Sequence[str]) -> bool:
    return len(cells) > 1 and any(_plain_title(cell) in _PATH_HEADERS for cell in cells)


def _find_table(lines: list[Line], file: Path, is_log: bool) -> Table | None:
    """None if the lines were split at the wrong delimiter."""
    for at, (_, cells) in enumerate(lines[:50]):
        if sum(map(bool, cells)) < 2:
            continue  # a title, or a row that lacks its label
        if images := _image_columns(cells):
            body = lines[next(row for row, (_, earlier) in enumerate(lines) if _image_columns(earlier)) :]
            filled = Counter(column for _, row in body for column, cell in enumerate(row) if cell)
            del filled[images[0]]
            others = [column for column in sorted(filled) if 2 * filled[column] > len(body)]
            return Table(file, [], body, images[0], others or list(filled)[:1])
        headers = [_plain_title(cell) for cell in cells]
        labels = truth_columns(cells, file) if is_log else _headed_as_labels(headers)
        heads_files = any(_image_columns(below) for _, below in lines[at + 1 : at + 2])
        if labels or (is_log and (heads_files or not set(headers).isdisjoint(_PATH_HEADERS))):
            body = [line for line in lines[at + 1 :] if line[1] != cells]  # joined files repeat the header
            path = next((headers.index(name) for name in _PATH_HEADERS + _WEAK_PATH_HEADERS if name in headers), None)
            paths = [column for _, first in body[:1] for column, cell in enumerate(first) if is_image(cell)]
            rest = [column for column, header in enumerate(headers) if header and column not in labels]
            if guesses := [path] if path is not None and (path in paths or not paths) else paths or rest:
                return Table(file, cells, body, guesses[0], labels)
    return None


def _has_plain_columns(table: Table) -> bool:
    """Whether white space alone parts them. A header vouches for that, and so does a column of splits."""
    width = len(table.titles or table.body[0][1])
    regular = width > 2 and 2 * sum(len(cells) == width for _, cells in table.body) > len(table.body)
    splits = [set(map(kind_of, cells)) for _, cells in table.other_columns().values() if are_splits(set(cells))]
    return regular and bool(table.titles or any(len(kinds) > 1 for kinds in splits))


def _with_path(table: Table, searches: Sequence[Search]) -> Table:
    """The path is the column whose values name files that exist. A title only settles a tie."""
    sample = table._replace(body=table.body[:: max(1, len(table.body) // _SAMPLED_ROWS)])
    titles = dict(enumerate(map(_plain_title, table.titles)))
    candidates = [at for at in titles if at not in table.labels] if titles else [table.path, *table.labels]
    # A row number or a width could name a file by chance, so a column of numbers needs a title that says so.
    vouched = [table.path, *(at for at, title in titles.items() if re.search("id|name|file|im(a?g)", title))]
    columns = {at: sample.paths(at) for at in candidates if at in vouched or not is_numbers(sample.paths(at))}
    for search in searches if len(columns) > 1 else ():
        found = {at: [search(cell) if cell else [] for cell in cells] for at, cells in columns.items()}
        if not (fitting := [at for at, files in found.items() if 2 * sum(map(bool, files)) > len(files)]):
            continue
        fitting = [at for at in fitting if "://" not in columns[at][0]] or fitting
        fitting = [at for at in fitting if is_image(columns[at][0])] or fitting
        fitting = [at for at in fitting if titles.get(at) in _PATH_HEADERS] or fitting
        if any(found[at] != found[fitting[0]] for at in fitting):
            names = some(table.titles[at] if titles else at + 1 for at in fitting)
            raise StreamsError(f"The columns {names} of {table.file} name different files. Head only one of them path.")
        labels = table.labels if titles else sorted({table.path, *table.labels} - {fitting[0]})
        return table._replace(path=fitting[0], labels=labels)
    return table


def _check_widths(table: Table) -> None:
    width = 1 + max([table.path, *table.labels, *(column for column, title in enumerate(table.titles) if title)])
    expected = range(width) if table.titles else [table.path, *table.labels]
    for row, (_, cells) in enumerate(table.body):
        if surplus := [cell for column, cell in enumerate(cells) if cell and column not in expected]:
            table.refuse(row, f"has a cell, {surplus[0]!r}, beyond the columns of the others")


def _check_words(table: Table) -> None:
    """Between spaces alone, a class name of several words looks like several cells."""
    labels = table.column(table.labels[0])
    counts = Counter(labels)
    words = {label: label.split() for label in counts}
    mixed = [label for label in labels if len(words[label]) > 1 and any(map(_NUMBER.fullmatch, words[label]))]
    wording = {tuple(word for word in words[label] if not _NUMBER.fullmatch(word)) for label in counts}
    numbered_alike = len(wording) == 1 and any(wording) and all(whole(words[label][-1]) for label in counts)
    if 2 * len(mixed) > len(labels) and not numbered_alike:
        raise StreamsError(
            f"{table.file} has several columns that could be the label, as in {mixed[0]!r}.\n"
            "Separate the cells with commas, under a header such as path,label."
        )
    for end in (0, -1):
        ends = {words[label][end] for label in counts if len(words[label]) > 1}
        if len(set(map(kind_of, ends)) - {None}) > 1 and are_splits(ends):
            raise StreamsError(
                f"{table.file} seems to have a column of splits ({some(sorted(ends))}) beside its labels.\n"
                "Separate the cells with commas, under a header such as path,label,split."
            )
    for row, label in enumerate(labels):
        if counts[label] == 1 and counts[label.rpartition(" ")[0] or label] > 1:
            table.refuse(row, f"has a cell, {words[label][-1]!r}, beyond the columns of the others")


def is_numbers(cells: Sequence[str]) -> bool:
    given = [cell for cell in cells if cell and cell not in MISSING]
    return 2 * sum(bool(_NUMBER.fullmatch(cell)) for cell in given) > len(given)
