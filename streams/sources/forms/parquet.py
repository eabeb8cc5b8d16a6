"""Image datasets on the Hub or in Parquet, through `datasets`."""

from collections.abc import Sequence
from itertools import starmap
from pathlib import Path
from typing import Any

from boltons.iterutils import bucketize

from streams.errors import StreamsError, require, some
from streams.plan.marks import UNLABELLED
from streams.sources.forms.request import Request
from streams.sources.ids import naturally
from streams.sources.labels.listing import Listing
from streams.sources.labels.splits import TRAIN, UNMARKED, column_marks, is_split, kind_of, split_of_file
from streams.sources.labels.tables import truth_columns
from streams.sources.labels.times import Column, refuse_log, time_order
from streams.sources.pictures import Picture

_LABEL_COLUMNS = ["fine_label", "label", "labels", "cls", "class", "target"]


def parquet_files(path: Path) -> list[Path]:
    if path.is_file():
        return [path] if path.suffix.lower() == ".parquet" else []
    deeper = (file for folder in path.glob("*/*/") if is_split(folder.name) for file in folder.glob("*.parquet"))
    return sorted({*path.glob("*.parquet"), *path.glob("*/*.parquet"), *path.glob("*=*/**/*.parquet"), *deeper})


def hub_repository(location: str) -> tuple[str, str | None]:
    repo, _, revision = location.removeprefix("hf://").removeprefix("datasets/").strip("/").partition("@")
    return repo, revision or None


def list_table(location: str, request: Request, is_log: bool = False) -> Listing:
    """The rows of a log come in order of time, and may lack labels."""
    datasets = require("datasets", "datasets")
    try:
        table, lone_split = _load(datasets, location, request, is_log)
    except (OSError, ValueError, datasets.exceptions.DatasetsError) as error:
        raise StreamsError(f"Cannot load {location}: {str(error).splitlines()[0]}") from None
    features = table.features
    images = [name for name, kind in features.items() if _holds_images(datasets, kind)]
    truths = [list(features)[at] for at in truth_columns(list(features), location)] if is_log else []
    label = next((name for name in (*truths, *_LABEL_COLUMNS) if name in features), None)
    if len(images) != 1 or (label is None and not is_log):
        raise StreamsError(f"{location} has columns {some(features, 8)}. It needs one of images, and one named label.")
    column = table.data.column(images[0])
    cells = table.data.column(label).to_pylist() if label else [None] * len(table)
    if is_log:  # where some are missing, pandas saves whole numbers as floats
        cells = [int(cell) if isinstance(cell, float) and cell.is_integer() else cell for cell in cells]
    all_labels: list[Any] = [cell if isinstance(cell, int | str) and cell != -1 else None for cell in cells]
    structured = column.type.num_fields > 0
    all_paths = [path for chunk in column.chunks for path in chunk.field("path").to_pylist()] if structured else []

    plain = [name for name, kind in features.items() if isinstance(kind, datasets.Value | datasets.ClassLabel)]
    columns = [(name, _words(table, name)) for name in plain if name not in (*images, *_LABEL_COLUMNS, "domain")]
    if request.refuses_logs:
        refuse_log(starmap(Column, columns), Path(location).stem, location)
    if is_log:
        rows = time_order(starmap(Column, columns), len(table), location, lambda row: f"Row {row}")
        all_labels = [UNLABELLED if each is None else each for each in all_labels]
    else:
        marks = _marks(column_marks(columns, location), all_paths, lone_split, request)
        rows = request.splits.rows(marks, location, all_labels) if marks else range(len(all_labels))
    labels, paths = [all_labels[row] for row in rows], [all_paths[row] for row in rows if all_paths]
    if None in labels:
        raise StreamsError(
            f"Row {rows[labels.index(None)]} of {location} has no usable label. Choose a labelled --split."
        )
    by_row = request.dataset.released == "arrays"  # CIFAR-C has nothing else to name an image by
    named = not by_row and paths and all(paths) and len(set(zip(paths, labels, strict=True))) == len(paths)

    def picture(at: int) -> Picture:
        cell = column[rows[at]].as_py() or {"bytes": b"", "path": None}
        data = cell if isinstance(cell, bytes) else cell["bytes"] or (Path(cell["path"]) if cell["path"] else b"")
        return Picture(f"row {rows[at]} of {location}", data)

    names = paths if named else [str(row) for row in range(len(labels))]
    listing = Listing(names, labels, picture, getattr(features.get(label), "names", None))
    if "domain" not in features:
        return listing
    domains = _words(table, "domain")
    return listing._replace(domains=[domains[row] for row in rows])


def _marks(
    by_column: Sequence[str] | None, paths: list[str | None], lone_split: str | None, request: Request
) -> Sequence[str | None] | None:
    """Each row's split, unless the choice among files has settled it. The Hub calls any undivided table train."""
    if by_column and (lone_split or len(set(by_column)) > 1):
        return by_column
    if not lone_split:
        return None
    by_path = request.splits.path_marks([path or "" for path in paths])
    if by_path and (not kind_of(lone_split) or (kind_of(lone_split) == TRAIN and len(set(by_path)) > 1)):
        return by_path
    if (path := request.path) and path.is_file():
        request.splits.named(lone_split)
    elif lone_split != UNMARKED:
        request.splits.choose([lone_split], request.location)
    return None


def _words(table: Any, name: str) -> list[str]:
    names = dict(enumerate(getattr(table.features[name], "names", ())))
    return ["" if value is None else str(names.get(value, value)) for value in table.data.column(name).to_pylist()]


def _holds_images(datasets: Any, kind: Any) -> bool:
    binary = getattr(kind, "dtype", None) in ("binary", "large_binary")
    return binary or isinstance(kind, datasets.Image) or (isinstance(kind, dict) and set(kind) == {"bytes", "path"})


def _load(datasets: Any, location: str, request: Request, is_log: bool) -> tuple[Any, str | None]:
    """The table, and the name of its files' split if there was no other to choose."""
    if path := request.path:
        request.read.add(path)
        available = bucketize(parquet_files(path), lambda file: split_of_file(file, path, request.splits.asked), str)
        available = {split: sorted(files, key=naturally) if is_log else files for split, files in available.items()}
        arguments: dict[str, str | None] = {"path": "parquet"}
    else:
        repo, revision = hub_repository(location)
        builder = datasets.load_dataset_builder(repo, revision=revision)
        available = {str(name): list(files) for name, files in builder.config.data_files.items()}
        arguments = {"path": repo, "revision": revision}
    chosen = sorted(request.splits.choose(available, location) if len(available) > 1 else available)
    # Naming the files keeps `datasets` from downloading every other split too.
    split = "test" if path else chosen[0]
    files = {split: [file for name in chosen for file in available[name]]}
    table = datasets.load_dataset(**arguments, data_files=files, split=split, verification_mode="no_checks")
    return table, chosen[0] if len(available) == 1 else None
