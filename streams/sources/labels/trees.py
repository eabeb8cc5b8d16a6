"""The test images of a tree that is divided by its folders, its file names, or lists that lie beside the images."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from streams.errors import StreamsError
from streams.sources.files import Tree, is_image, is_list, is_litter
from streams.sources.ids import stem, text
from streams.sources.labels.splits import ALL, TEST, TRAIN, Splits, column_marks, is_split, kind_of, mentions_both
from streams.sources.labels.tables import split_line

Endings = dict[str, list[str]]  # a list may begin its paths at any folder, so: each ending of a path -> its images
Entry = tuple[Sequence[str], str]  # the cells of a row, and the split that it gives
Files = Callable[[Path], Iterable[Path]]  # from a folder to what lies in its class folders

_UNREAD = (".mat", ".npy", ".pkl", ".pickle", ".xlsx", ".xls")
_REMEDY = "Give a list of the test images with --labels, or take every image with --split all."


def in_split(tree: Tree, splits: Splits) -> Tree:
    """The chosen split's images, named as if there were no folder for it."""
    marks = splits.path_marks(tree.names)
    if not marks and tree.lists and splits.asked != ALL:
        marks = _listed_marks(tree)
    if not marks:
        return tree
    rows = splits.rows(marks, tree.root)
    if splits.asked == ALL:
        return tree
    placed = list(zip(tree.names, splits.depths(tree.names), strict=True))
    short = ["/".join(part for at, part in enumerate(name.split("/")) if at != depth) for name, depth in placed]
    if len(paths := {short[row]: tree.names[row] for row in rows}) < len(rows):
        raise StreamsError(
            f"{tree.root} has one file name both inside and outside its splits. Give one split's folder."
        )
    training = [name for name, mark in zip(short, marks, strict=True) if kind_of(mark) == TRAIN]
    # Within its own folder, a split may have a label file, and empty class folders.
    tops = {name.partition("/")[0] if depth == 0 else "" for name, depth in (placed[row] for row in rows)}
    root = tree.root / tops.pop() if len(tops) == 1 else tree.root
    return Tree(root, sorted(paths), lambda name: tree.picture(paths[name]), training=training)


def folders_in_split(folders: Sequence[Path], root: Path, splits: Splits, files: Files) -> list[Path]:
    """Of folders that a search has found below `root`, those that lie in no other split."""
    names = [folder.relative_to(root).as_posix() if folder.is_relative_to(root) else "" for folder in folders]
    if all(depth is None for depth in splits.depths(names)):
        return list(folders)
    marks = splits.path_marks(names) or []
    training = (folder for folder, mark in zip(folders, marks, strict=True) if kind_of(mark) == TRAIN)
    images = (file for folder in training for file in files(folder) if is_image(file.name))
    splits.trained |= {text(file.parent.name) for file in images if not any(map(is_litter, file.parts[-2:]))}
    return [folders[row] for row in splits.rows(marks, root)]


def _listed_marks(tree: Tree) -> list[str | None] | None:
    """Each image's split, by lists such as `meta/test.txt`. If they name only training images, the rest are test."""
    endings: Endings = defaultdict(list)
    for name in tree.names:
        for ending in _endings(name):
            endings[ending].append(name)
    marked: dict[str, tuple[str, Path]] = {}
    for file in tree.lists:
        for name, mark in _marked_images(file, endings, len(tree.names)):
            earlier, other = marked.setdefault(name, (mark, file))
            if (kind_of(earlier) == TRAIN) != (kind_of(mark) == TRAIN):
                raise StreamsError(f"{other} and {file} disagree on whether {name} is a training image.\n{_REMEDY}")
    if not marked:
        return None
    unlisted = TEST if {kind_of(mark) for mark, _ in marked.values()} == {TRAIN} else "unlisted"
    return [marked[name][0] if name in marked else unlisted for name in tree.names]


def _marked_images(file: Path, endings: Endings, count: int) -> list[tuple[str, str]]:
    is_json = file.suffix.lower() in (".json", ".jsonl")
    if file.suffix.lower() in _UNREAD and (is_split(file.stem) or mentions_both(file.stem)):
        raise StreamsError(f"{file} seems to divide the images into splits, but cannot be read.\n{_REMEDY}")
    if not (file.is_file() and (is_json or is_list(file.name))):
        return []
    content = file.read_text(encoding="utf-8-sig", errors="replace")
    entries = _json_entries(content, file) if is_json else _text_entries(content, file, endings)
    found = [(images, mark) for cells, mark in entries if (images := _images_in(cells, endings))]
    # It has a row for each image, or is named for dividing them, but calls them by numbers of its own.
    divides = len(entries) == count and len({mark for _, mark in entries}) > 1
    in_code = not found and (divides or mentions_both(file.stem))
    if in_code or any(len(images) > 1 for images, _ in found):
        raise StreamsError(f"{file} seems to divide the images into splits, but does not name them plainly.\n{_REMEDY}")
    return [(images[0], mark) for images, mark in found]


def _text_entries(content: str, file: Path, endings: Endings) -> list[Entry]:
    rows = [split_line(line) for line in content.splitlines() if line.strip()]
    start = next((at for at, cells in enumerate(rows) if _images_in(cells, endings)), 1)
    titles, body = rows[start - 1] if 0 < start <= len(rows) else [], rows[start:]
    width = max(map(len, body), default=0)
    columns = [([*titles[at:], ""][0], [[*cells[at:], ""][0] for cells in body]) for at in range(width)]
    marks = column_marks(columns, file) or ([file.stem] * len(body) if kind_of(file.stem) else [])
    return list(zip(body, marks, strict=False))


def _json_entries(content: str, file: Path) -> list[Entry]:
    try:
        objects = filter(str.strip, content.split("\n")) if file.suffix.lower() == ".jsonl" else [content]
        return list(_strings(list(map(json.loads, objects)), file.stem if kind_of(file.stem) else None))
    except (ValueError, RecursionError):
        return []


def _strings(value: object, mark: str | None) -> Iterator[Entry]:
    """Its texts that lie under a split's key, or in an object that names its split."""
    if isinstance(value, dict):
        mark = value["split"] if isinstance(value.get("split"), str) else mark
        for key, inner in value.items():
            yield from _strings(inner, key if is_split(key) and not mark else mark)
    elif isinstance(value, list):
        for inner in value:
            yield from _strings(inner, mark)
    elif isinstance(value, str) and mark:
        yield [value], mark


def _endings(path: str) -> list[str]:
    """The longest first. None leaves out a training folder, as train/cat/0.png is not cat/0.png."""
    *folders, name = text(path).replace("\\", "/").split("/")
    last = next((at for at, folder in enumerate(folders[:-1]) if is_split(folder) and kind_of(folder) == TRAIN), None)
    starts = range(len(folders) + 1 if last is None else last + 1)
    return ["/".join([*folders[at:], stem(name)]).casefold() for at in starts]


def _images_in(cells: Sequence[str], endings: Endings) -> list[str]:
    """The images that a row could mean. A bare number could be a label, so it counts only in the first cell."""
    paths = [cell for cell in cells if is_image(cell) or "/" in cell]
    words = [cell for cell in cells if cell and not cell.isdecimal()] + list(cells[:1])
    return next((endings[end] for cell in paths or words for end in _endings(cell) if end in endings), [])
