"""Corrupted arrays, as CIFAR-C is released: `<corruption>.npy` in five severity blocks, and `labels.npy`."""

import shutil
import tempfile
from pathlib import Path

import numpy as np

from streams.corruptions import CORRUPTIONS
from streams.errors import StreamsError
from streams.plan.settings import CLEAN, Shift
from streams.sources.arrays import checked_labels
from streams.sources.download import data_directory, download
from streams.sources.files import is_archive, read_archive
from streams.sources.labels import counted_from, fixed_space, own_space
from streams.sources.render import Picture, Rendering
from streams.sources.source import Request, Source, departures

MAX_ARRAY_BYTES = 2**31


def open_released(request: Request) -> Source | None:
    """None if the source is not released data."""
    record, path = request.record, request.path
    packed = record.archives[0].name if record.archives else f"{record.name}.tar"
    if request.location is None and record.archives:
        if CLEAN in request.settings.domains:
            raise StreamsError(f"The released {record.title} has no clean images. Give --source with the clean set.")
        path = data_directory() if _find(data_directory(), packed) else data_directory() / record.name
        if not _find(path, packed):
            download(record.archives, path, request)
    found = _find(path, packed) if path else None
    arrays = {} if found is None else _from_archive(found, request) if found.is_file() else _from_folder(found)
    if not set(arrays) & set(CORRUPTIONS) and (found is None or "labels" not in arrays):
        return None
    if "labels" not in arrays:
        raise StreamsError(f"{found} has no labels.npy. Download it again.")

    assert found
    used = ("labels", *request.settings.domain_names)
    request.read |= {found} if found.is_file() else {found / f"{name}.npy" for name in used}
    all_labels = checked_labels(np.asarray(arrays["labels"]), len(arrays["labels"]), found)
    shifts = request.shifts_among([Shift(name, s) for name in arrays if name != "labels" for s in range(1, 6)])
    count = len(arrays[shifts[0].name]) // 5
    side = record.size or request.settings.size or 32
    for name in {shift.name for shift in shifts}:
        if arrays[name].shape != (5 * count, side, side, 3) or arrays[name].dtype != np.uint8 or not count:
            raise StreamsError(
                f"{name}.npy in {found} is {arrays[name].dtype} {arrays[name].shape}, "
                f"not five equal severity blocks of uint8 {side}×{side}×3 images. Download it again."
            )
    if all_labels != all_labels[:count] * 5:
        raise StreamsError(f"labels.npy in {found} is not the labels of {count:,} images five times over.")
    ids = [f"{row:05d}" for row in range(count)]
    rows = [f"row {i} of {found}" for i in ids]
    labels = counted_from(all_labels[:count], rows, request.first_label)
    space = fixed_space(record) or own_space(labels, rows, None)
    catalogue = dict(zip(ids, space.labels(labels, rows), strict=True))

    def picture(shift: Shift, source_id: str) -> Picture:
        row = (shift.severity - 1) * count + int(source_id)
        return Picture(f"row {row} of {shift.name}.npy", np.array(arrays[shift.name][row]))

    catalogues = {shift.name: catalogue for shift in shifts}
    return Source(
        space,
        catalogues,
        picture,
        Rendering((side, side), "png", "exact"),
        departures(record, catalogue),
    )


def _find(path: Path, packed: str) -> Path | None:
    """The folder of arrays or the archive, given it or the folder that holds it."""
    if path.is_file():
        return path if is_archive(path) else path.parent if path.suffix == ".npy" else None
    folders = [folder for folder in (path, path / Path(packed).stem) if any(folder.glob("*.npy"))]
    return next((place for place in [*folders, path / packed] if place.exists()), None)


def _from_folder(folder: Path) -> dict[str, np.ndarray]:
    return {file.stem: _mapped(file, file) for file in folder.glob("*.npy") if file.stem in (*CORRUPTIONS, "labels")}


def _from_archive(path: Path, request: Request) -> dict[str, np.ndarray]:
    """The needed arrays are copied aside, as a compressed archive cannot be mapped."""
    folder = Path(
        request.resources.enter_context(
            tempfile.TemporaryDirectory(prefix=".", dir=request.scratch, ignore_cleanup_errors=True)
        )
    )
    arrays = {}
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
