"""Label lists: `path label` lines, CSV files, and the label files of ImageNet's validation set."""

import csv
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from streams.console import say
from streams.errors import StreamsError, some
from streams.render import Picture
from streams.sources.files import children, images_under, is_image
from streams.sources.ids import stem, text
from streams.sources.labels import WNID, as_number, imagenet_table
from streams.sources.source import Listing

LIST_SUFFIXES = (".txt", ".csv", ".tsv", ".lst")
DEVKIT_LABELS = "ILSVRC2012_validation_ground_truth.txt"

_IMAGENET_LISTS = ["LOC_val_solution.csv", "imagenet_2012_validation_synset_labels.txt", DEVKIT_LABELS, "val.txt"]
_PATH_HEADERS = ["path", "filepath", "imagepath", "filename", "file", "image", "img", "imageid", "name", "id"]
_LABEL_HEADERS = ["label", "labels", "target", "class", "classid", "classname", "category", "wnid", "predictionstring"]


class Row(NamedTuple):
    line: int
    path: str
    label: str


def find_list(folder: Path) -> Path:
    """The label file of a flat folder of images."""
    near = [parent / name for parent in (folder, *folder.absolute().parents[:1]) for name in _IMAGENET_LISTS]
    inside = [p for p in children(folder) if p.suffix.lower() in LIST_SUFFIXES and p.stem.lower() != "readme"]
    found = inside if len(inside) == 1 else [path for path in near if path.is_file()]
    if not found:
        raise StreamsError(f"{folder} has no class folders with images, nor one label file. Give --labels FILE.")
    say(f"Taking labels from {found[0]}.")
    return found[0]


def read_rows(file: Path) -> list[Row]:
    """The (path, label) pairs of a list, whatever its delimiter, column order, header or title."""
    lines = _lines(file)
    for delimiter in ["\t", ";", ",", "|", " "]:
        table = [(number, _cells(line, delimiter)) for number, line in lines]
        if rows := _pairs([(number, cells) for number, cells in table if any(cells)], file):
            return rows
    raise StreamsError(f"{file} is not a list of images and labels. Give one `path label` or `path,label` per line.")


def list_labelled(file: Path, root: Path, imagenet: bool = False) -> Listing:
    """The images that `file` lists, found under `root`."""
    bare = imagenet and all(len(line.split()) == 1 and not re.search("[,;]", line) for _, line in _lines(file))
    rows = _validation_rows(file, root) if bare else read_rows(file)

    @cache
    def by_stem() -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for name in images_under(root, report=False):
            found.setdefault(stem(name).casefold(), []).append(name)
        return found

    def locate(row: Row) -> str:
        if (root / row.path).is_file():
            return row.path
        # The list may leave out the extension or the folder, or come from a disk that ignores letter case.
        matches = by_stem().get(stem(row.path).casefold(), [])
        if len(matches) > 1 or "/" in row.path:
            matches = [name for name in matches if _folder(name) in (_folder(row.path), "")]
        if len(matches) != 1:
            problem = f"could be {some(matches)}" if matches else f"is not under {root}"
            raise StreamsError(f"{row.path} (line {row.line} of {file}) {problem}. Mend the list or the folder.")
        return matches[0]

    labelled = unique_rows([row._replace(path=locate(row)) for row in rows], file)
    names, tokens = list(labelled), [row.label for row in labelled.values()]
    numbers = [number for token in tokens if (number := as_number(token)) is not None]
    if 0 < len(tokens) - len(numbers) < len(numbers) / 10:
        row = next(row for row in labelled.values() if as_number(row.label) is None)
        raise StreamsError(f"Line {row.line} of {file} has label {row.label!r} where the others have whole numbers.")
    labels = numbers if len(numbers) == len(tokens) else tokens
    return Listing(names, labels, lambda at: Picture(str(root / names[at]), root / names[at]))


def unique_rows(rows: Sequence[Row], file: Path) -> dict[str, Row]:
    labelled: dict[str, Row] = {}
    for row in rows:
        if (first := labelled.setdefault(row.path, row)).label != row.label:
            raise StreamsError(f"Lines {first.line} and {row.line} of {file} give {row.path} different labels.")
    if len(labelled) < len(rows):
        say(f"{file} lists {len(rows) - len(labelled):,} image(s) again; each counts once.")
    return labelled


def _folder(path: str) -> str:
    return text(f"/{path}".split("/")[-2]).casefold()


def _lines(file: Path) -> list[tuple[int, str]]:
    try:
        content = file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise StreamsError(f"{file} is not UTF-8 text. Save it as UTF-8 (in Excel: CSV UTF-8).") from None
    lines = enumerate(content.split("\n"), 1)
    return [(number, line) for number, line in lines if line.strip() and not re.match(r"#( |$)", line)]


def _cells(line: str, delimiter: str) -> list[str]:
    if delimiter != " ":
        return [cell.strip() for cell in next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True))]
    # Both the path and the class name may hold spaces, so cut after the extension where there is one.
    words = list(re.finditer(r"\S+", line))
    cut = next((word.end() for word in reversed(words[:-1]) if is_image(word[0].strip('"'))), words[-1].start())
    return [cell.strip().strip('"') for cell in (line[:cut], line[cut:])]


def _pairs(table: list[tuple[int, list[str]]], file: Path) -> list[Row]:
    """The rows of a table that was split at the right delimiter; none if it was the wrong one."""
    for at, (_, cells) in enumerate(table[:50]):
        if sum(map(bool, cells)) < 2:
            continue  # a title
        headers = [re.sub(r"[^a-z]", "", cell.lower()) for cell in cells]
        path_column = next((headers.index(name) for name in _PATH_HEADERS if name in headers), None)
        label_column = next((headers.index(name) for name in _LABEL_HEADERS if name in headers), None)
        if images := [column for column, cell in enumerate(cells) if is_image(cell) or stem(cell).startswith("ILSVRC")]:
            others = [column for column, cell in enumerate(cells) if cell and column != images[0]]
            if len(others) > 1:
                raise StreamsError(f"{file} has several columns that could be the label. Add a header: path,label.")
            return [_row(file, *entry, images[0], others[0]) for entry in table[at:]]
        if label_column is not None:
            body = [entry for entry in table[at + 1 :] if entry[1] != cells]  # joined files repeat the header
            paths = [column for _, first in body[:1] for column, cell in enumerate(first) if is_image(cell)]
            if (column := paths[0] if paths and path_column not in paths else path_column) is not None:
                return [_row(file, *entry, column, label_column) for entry in body]
    return []


def _row(file: Path, line: int, cells: list[str], path_column: int, label_column: int) -> Row:
    path, label = (cells[column] if column < len(cells) else "" for column in (path_column, label_column))
    if not path or not label:
        raise StreamsError(f"Line {line} of {file} has no {'label' if path else 'path'}. Complete or remove it.")
    if re.fullmatch(r"(n\d{8}( \d+){4} ?)+", label):  # Kaggle's file follows each wnid with a box
        label = label[:9]
    return Row(line, path.replace("\\", "/").removeprefix("./"), text(label))


def _validation_rows(file: Path, root: Path) -> list[Row]:
    """One label per line: line n is validation image n."""
    labels = [line.strip() for _, line in _lines(file)]
    numbers = {as_number(label) for label in labels}
    if file.name == DEVKIT_LABELS or (
        1000 in numbers and 0 not in numbers and len(labels) == 50_000 and labels[0] == "490"
    ):
        wnids = {row["devkit_id"]: row["wnid"] for row in imagenet_table()}
        labels = [wnids.get(label, f"devkit class {label}") for label in labels]
    elif 0 not in numbers and not all(WNID.fullmatch(label) for label in labels):
        raise StreamsError(
            f"The labels in {file} could be sorted-wnid ranks or the development kit's numbers, which differ.\n"
            f"Give wnids or `file label` lines, or name the file {DEVKIT_LABELS} if it is that file."
        )
    rows = []
    for name in images_under(root, report=False):
        number = re.fullmatch(r"ILSVRC2012_val_(\d+)", stem(name))
        if not number or not 1 <= int(number[1]) <= len(labels):
            raise StreamsError(f"{file} labels ILSVRC2012_val_ images 1 to {len(labels):,}, and {name} is not one.")
        rows.append(Row(int(number[1]), name, labels[int(number[1]) - 1]))
    return rows
