"""Images that a file labels: finding the file, and finding its images."""

import os
import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from boltons.iterutils import bucketize

from streams.console import say
from streams.errors import StreamsError, some
from streams.sources.files import children, files_under, is_list
from streams.sources.forms.request import Request
from streams.sources.ids import stem, text
from streams.sources.labels.listing import Listing
from streams.sources.labels.rows import LabelFile, Row, read_split, unique_rows
from streams.sources.labels.spaces import WNID, as_number, fixed_space, numbered_classes
from streams.sources.labels.splits import are_splits, kind_of
from streams.sources.labels.tables import Search, read_lines, read_table, whole
from streams.sources.labels.times import Column, refuse_log
from streams.sources.pictures import Picture

DEVKIT_LABELS = "ILSVRC2012_validation_ground_truth.txt"

_IMAGENET_LISTS = ["LOC_val_solution.csv", "imagenet_2012_validation_synset_labels.txt", DEVKIT_LABELS, "val.txt"]


def label_files_in(folder: Path) -> dict[str, Path]:
    return {path.name: path for path in children(folder) if is_list(path.name)} if folder.is_dir() else {}


def find_list(folder: Path, request: Request) -> Path:
    """The label file of a flat folder of images."""
    near = [parent / name for parent in (folder, *folder.absolute().parents[:1]) for name in _IMAGENET_LISTS]
    inside = label_files_in(folder)
    found = list(inside.values()) if len(inside) == 1 else [path for path in near if path.is_file()]
    marked = {path.stem: path for path in inside.values() if kind_of(path.stem)}
    if len(marked) > 1 and (request.splits.asked or not found):
        found = [one_file(marked, folder, request)]
    if not found:
        raise StreamsError(f"{folder} has no class folders with images, nor one label file. Give --labels FILE.")
    say(f"Taking labels from {found[0]}.")
    return found[0]


def one_file(files: Mapping[str, Path], folder: Path, request: Request) -> Path:
    """Of files by their stems, such as train.csv and test.csv, the chosen split's."""
    if len(files) > 1 and not are_splits(files):
        raise StreamsError(f"Any of {some(files)} in {folder} could be meant. Name the file.")
    return files[request.splits.one(files, folder) if len(files) > 1 else min(files)]


def list_labelled(file: Path, root: Path, request: Request) -> Listing:
    """The images that `file` lists, found under `root`."""
    devkit, searches = request.dataset.devkit, searches_under(root)
    if devkit and all(len(line.split()) == 1 and not re.search("[,;]", line) for _, line in read_lines(file)):
        listed = LabelFile(_validation_rows(file, root, devkit), False)
        request.splits.choose(["validation"], file)
    else:
        table, pointed_at = read_table(file, searches), file in (request.labels, request.path)
        if request.refuses_logs:
            refuse_log((Column(*column) for column in table.untitled_or_other_columns().values()), file.stem, file)
            if not (request.dataset.classes or kind_of(file.stem)):
                say(f"The order of the rows in {file} is not kept. To replay them, pass --scenario recorded.")
        listed = read_split(table, request.splits, searches, pointed_at)
    rows = unique_rows([located(row, searches, file, root) for row in listed.rows], file)
    paths, domains = [row.path for row in rows], [row.domain for row in rows]
    request.read |= {file, *(root / path for path in paths)}
    labels, classes = labels_of(listed._replace(rows=rows), request)
    return Listing(paths, labels, lambda at: Picture.at(root / paths[at]), classes, domains if any(domains) else None)


def located(row: Row, searches: Sequence[Search], file: Path, root: Path) -> Row:
    """With its path as the disk has it."""
    if len(matches := next(filter(None, (search(row.path) for search in searches)), [])) != 1:
        problem = f"could be {some(matches)}" if matches else f"is not under {root}"
        raise StreamsError(f"{row.path} (line {row.line} of {file}) {problem}. Mend the list or the folder.")
    return row._replace(path=matches[0])


def labels_of(listed: LabelFile, request: Request) -> tuple[Sequence[str | int], list[str] | None]:
    """Its rows' labels, and what they stand for if they are numbers that it names."""
    rows = listed.rows
    numbers = [number for row in rows if (number := as_number(row.label)) is not None]
    numbered = len(numbers) == len(rows)
    others = [row for row in listed.others if as_number(row.label) is not None or not numbered]
    request.splits.trained |= {int(row.label) if numbered else row.label for row in others}
    space, classes = fixed_space(request.dataset), None
    # Beside a column of numbers that is headed as the label, names count only if they are the dataset's own.
    if listed.names_first or (space and all(space.find(name) is not None for name in {row.name for row in rows})):
        names = {int(row.label) - request.first_label: row.name for row in others + rows}
        classes = numbered_classes(names, quiet=bool(space) or request.settings.chosen_scenario.is_recorded)
    return numbers if numbered else [row.label for row in rows], classes


def searches_under(root: Path) -> list[Search]:
    """The ways to find the files under `root` that a list's path could mean, the strictest first."""

    @cache
    def by_stem() -> dict[str, list[str]]:
        return bucketize(files_under(root)[0], key=lambda name: stem(name).casefold())

    @cache
    def endings() -> set[tuple[str, ...]]:
        folders = {_folders(name) for names in by_stem().values() for name in names}
        return {each[at:] for each in folders for at in range(len(each))}

    def loosely(path: str) -> list[str]:
        """The list may leave out the extension or the folder, or come from a disk that ignores letter case."""
        matches = by_stem().get(stem(path).casefold(), [])
        if len(matches) > 1 or "/" in path:
            # As many of its folders as the disk has, or another camera's frame would stand in for a missing one.
            given = _folders(path)
            ending = next((given[at:] for at in range(len(given)) if given[at:] in endings()), given[-1:])
            matches = [name for name in matches if _folders(name)[-len(ending) :] in (ending, ())]
        return matches

    return [lambda path: [path] if os.path.isfile(root / path) else [], loosely]


def _folders(path: str) -> tuple[str, ...]:
    return tuple(filter(None, text(path).casefold().split("/")[:-1]))


def _validation_rows(file: Path, root: Path, devkit: Mapping[str, str]) -> list[Row]:
    """One label per line: line n is validation image n."""
    labels = [whole(line.strip()) or line.strip() for _, line in read_lines(file)]
    numbers = {as_number(label) for label in labels}
    is_devkits = 1000 in numbers and 0 not in numbers and len(labels) == 50_000 and labels[0] == "490"
    if is_devkits or file.name == DEVKIT_LABELS:
        labels = [devkit.get(label, f"devkit class {label}") for label in labels]
    elif 0 not in numbers and not all(WNID.fullmatch(label) for label in labels):
        raise StreamsError(
            f"The labels in {file} could be sorted-wnid ranks or the development kit's numbers, which differ.\n"
            f"Give wnids or `file label` lines, or name the file {DEVKIT_LABELS} if it is that file."
        )
    rows = []
    for name in files_under(root)[0]:
        number = re.fullmatch(r"ILSVRC2012_val_(\d+)", stem(name))
        if not number or not 1 <= int(number[1]) <= len(labels):
            raise StreamsError(f"{file} labels ILSVRC2012_val_ images 1 to {len(labels):,}, and {name} is not one.")
        rows.append(Row(int(number[1]), name, labels[int(number[1]) - 1]))
    return rows
