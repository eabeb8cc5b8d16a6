"""Lists that lie beside class folders and divide them, such as `meta/test.txt` or a table with a split column."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from streams.errors import StreamsError
from streams.sources.files import Tree, is_image
from streams.sources.ids import stem, text
from streams.sources.label_tables import split_line
from streams.sources.splits import TEST, TRAIN, column_marks, is_split, kind_of, mentions_both

Endings = dict[str, list[str]]  # a list may begin its paths at any folder, so: each ending of a path -> its images
Entry = tuple[Sequence[str], str]  # the cells of a row, and the split that it gives

_REMEDY = "Give a list of the test images with --labels, or take every image with --split all."


def listed_marks(tree: Tree) -> list[str | None] | None:
    """Each image's split. Where only the training images are listed, the rest are for testing."""
    endings: Endings = defaultdict(list)
    for name in tree.names if tree.lists else ():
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
    content = file.read_text(encoding="utf-8-sig", errors="replace")
    is_json = file.suffix.lower() == ".json"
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
        return list(_strings(json.loads(content), file.stem if kind_of(file.stem) else None))
    except (ValueError, RecursionError):
        return []


def _strings(value: object, mark: str | None) -> Iterator[Entry]:
    """Its texts that lie under a split's key, or in a record that names its split."""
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
