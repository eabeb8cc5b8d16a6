"""Corrupted arrays, as CIFAR-C is released: `<corruption>.npy` in five severity blocks, and `labels.npy`."""

import shutil
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from streams.corruptions import CORRUPTIONS
from streams.errors import StreamsError
from streams.plan import Shift
from streams.sources.domains.download import data_directory, download
from streams.sources.domains.source import Source, label_space, shifts_among
from streams.sources.files import is_archive, read_archive
from streams.sources.forms.arrays import checked_labels
from streams.sources.forms.request import Request
from streams.sources.labels.listing import Listing
from streams.sources.pictures import Picture
from streams.sources.rendering import Rendering

MAX_ARRAY_BYTES = 2**31


def open_released(request: Request) -> Source | None:
    """None if the source is not released data."""
    dataset, path = request.dataset, request.path
    packed = dataset.archives[0].name if dataset.archives else f"{dataset.name}.tar"
    if request.location is None and dataset.archives:
        path = data_directory() if _find(data_directory(), packed) else data_directory() / dataset.name
        if not _find(path, packed):
            download(dataset.archives, path, request)
    if not path or not (found := _find(path, packed)):
        return None
    if not (arrays := _from_archive(found, request) if found.is_file() else _from_folder(found)):
        return None
    if "labels" not in arrays:
        raise StreamsError(f"{found} has no labels.npy. Download it again.")
    used = ("labels", *request.settings.domain_names)
    request.read |= {found} if found.is_file() else {found / f"{name}.npy" for name in used}
    all_labels = checked_labels(np.asarray(arrays["labels"]), len(arrays["labels"]), found)
    shifts = shifts_among(request, [Shift(name, s) for name in arrays if name != "labels" for s in range(1, 6)])
    count = len(arrays[shifts[0].name]) // 5
    side = dataset.size or request.settings.size or 32
    for name in {shift.name for shift in shifts}:
        if arrays[name].shape != (5 * count, side, side, 3) or arrays[name].dtype != np.uint8 or not count:
            raise StreamsError(
                f"{name}.npy in {found} is {arrays[name].dtype} {arrays[name].shape}, "
                f"not five equal severity blocks of uint8 {side}×{side}×3 images. Download it again."
            )
    if all_labels != all_labels[:count] * 5:
        raise StreamsError(f"labels.npy in {found} is not the labels of {count:,} images five times over.")

    def picture(shift: Shift, source_id: str | int) -> Picture:
        row = (shift.severity - 1) * count + int(source_id)
        return Picture(f"row {row} of {shift.name}.npy", np.array(arrays[shift.name][row]))

    rows = [f"row {row} of {found}" for row in range(count)]
    listing = Listing(rows, all_labels[:count], partial(picture, shifts[0])).counted_from(request.first_label)
    space = label_space(request, [listing])
    catalogue = {f"{row:05d}": label for row, label in enumerate(space.labels(listing.labels, rows))}
    catalogues = {shift.name: catalogue for shift in shifts}
    return Source(space, catalogues, picture, Rendering((side, side), "png", "exact"))


def _find(path: Path, packed: str) -> Path | None:
    """The folder of arrays or the archive, given it or the folder that holds it."""
    if is_archive(path):
        return path
    if path.is_file():
        return path.parent if path.suffix == ".npy" else None
    folders = [folder for folder in (path, path / Path(packed).stem) if any(folder.glob("*.npy"))]
    return next((place for place in [*folders, path / packed] if place.exists()), None)


def _from_folder(folder: Path) -> dict[str, np.ndarray]:
    return {file.stem: _mapped(file, file) for file in folder.glob("*.npy") if file.stem in (*CORRUPTIONS, "labels")}


def _from_archive(path: Path, request: Request) -> dict[str, np.ndarray]:
    """The needed arrays are copied aside, as a compressed archive cannot be mapped."""
    aside = tempfile.TemporaryDirectory(prefix=".", dir=request.scratch, ignore_cleanup_errors=True)
    folder, arrays = Path(request.resources.enter_context(aside)), {}
    with read_archive(path) as (archive, members):
        for member in members:
            name = Path(member.name).name.removesuffix(".npy")
            if name in (*request.settings.domain_names, "labels") and (file := archive.extractfile(member)):
                if member.size > MAX_ARRAY_BYTES:
                    raise StreamsError(f"{member.name} in {path} is past the limit of 2 GiB. Extract it.")
                with (folder / name).open("wb") as copy:
                    shutil.copyfileobj(file, copy)
                arrays[name] = _mapped(folder / name, f"{member.name} in {path}")
    return arrays


def _mapped(file: Path, name: object) -> np.ndarray:
    try:
        return np.load(file, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError):
        raise StreamsError(f"{name} is truncated or is not a plain array. Download it again.") from None
