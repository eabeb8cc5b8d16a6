"""The released CIFAR-10-C and CIFAR-100-C: `<corruption>.npy` in five severity blocks, and `labels.npy`."""

import shutil
import tempfile
from pathlib import Path

import numpy as np

from streams.corruptions import CORRUPTIONS
from streams.errors import StreamsError
from streams.render import Picture, Rendering
from streams.settings import CLEAN, Shift
from streams.sources.arrays import checked_labels
from streams.sources.download import Remote, data_directory, download
from streams.sources.files import is_archive, read_archive
from streams.sources.labels import standard_space
from streams.sources.source import Request, Source, departures

ARCHIVES = {
    "cifar10_c": Remote(
        "https://zenodo.org/records/2535967/files/CIFAR-10-C.tar", 2918471680, "56bf5dcef84df0e2308c6dcbcbbd8499"
    ),
    "cifar100_c": Remote(
        "https://zenodo.org/records/3555552/files/CIFAR-100-C.tar", 2918473216, "11f0ed0f1191edbf9fa23466ae6021d3"
    ),
}
MAX_ARRAY_BYTES = 2**31


def open_released(request: Request) -> Source | None:
    """None if the source is not released data."""
    dataset, path = request.settings.dataset, request.path
    remote = ARCHIVES[dataset]
    if request.location is None:
        if CLEAN in request.settings.domains:
            raise StreamsError("The released CIFAR-C has no clean images. Give --source with CIFAR's own test set.")
        path = data_directory() if _find(data_directory(), remote) else data_directory() / dataset
        if not _find(path, remote):
            download([remote], path, request)
    found = _find(path, remote) if path else None
    arrays = {} if found is None else _from_archive(found, request) if found.is_file() else _from_folder(found)
    if not set(arrays) & set(CORRUPTIONS) and (found is None or "labels" not in arrays):
        return None
    if "labels" not in arrays:
        raise StreamsError(f"{found} has no labels.npy. Download it again.")

    space = standard_space(dataset)
    all_labels = checked_labels(np.asarray(arrays["labels"]), len(arrays["labels"]), found)
    shifts = request.shifts_among([Shift(name, s) for name in arrays if name != "labels" for s in range(1, 6)])
    count = len(arrays[shifts[0].name]) // 5
    for name in {shift.name for shift in shifts}:
        if arrays[name].shape != (5 * count, 32, 32, 3) or arrays[name].dtype != np.uint8 or not count:
            raise StreamsError(
                f"{name}.npy in {found} is {arrays[name].dtype} {arrays[name].shape}, "
                "not five equal severity blocks of uint8 32×32×3 images. Download it again."
            )
    if all_labels != all_labels[:count] * 5:
        raise StreamsError(f"labels.npy in {found} is not the labels of {count:,} images five times over.")
    ids = [f"{row:05d}" for row in range(count)]
    catalogue = dict(zip(ids, space.labels(all_labels[:count], [f"row {i} of {found}" for i in ids]), strict=True))

    def picture(shift: Shift, source_id: str) -> Picture:
        row = (shift.severity - 1) * count + int(source_id)
        return Picture(f"row {row} of {shift.name}.npy", np.array(arrays[shift.name][row]))

    catalogues = {shift.name: catalogue for shift in shifts}
    return Source(
        space,
        catalogues,
        picture,
        Rendering((32, 32), "png", "exact"),
        departures(dataset, catalogue, len(space.classes)),
    )


def _find(path: Path, remote: Remote) -> Path | None:
    """The folder of arrays or the archive, given it or the folder that holds it."""
    if path.is_file():
        return path if is_archive(path) else path.parent if path.suffix == ".npy" else None
    folders = [folder for folder in (path, path / Path(remote.name).stem) if any(folder.glob("*.npy"))]
    return next((place for place in [*folders, path / remote.name] if place.exists()), None)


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
                    raise StreamsError(f"{member.name} in {path} is too large to be part of CIFAR-C.")
                with (folder / name).open("wb") as copy:
                    shutil.copyfileobj(file, copy)
                arrays[name] = _mapped(folder / name, f"{member.name} in {path}")
    return arrays


def _mapped(file: Path, name: object) -> np.ndarray:
    try:
        return np.load(file, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError):
        raise StreamsError(f"{name} is truncated or is not a plain array. Download it again.") from None
