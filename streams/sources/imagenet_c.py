"""The released ImageNet-C: `<corruption>/<severity>/<wnid>/<file>`, extracted or still in its archives."""

import os
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO

from streams.corruptions import CORRUPTIONS
from streams.errors import StreamsError
from streams.render import Picture, Rendering
from streams.settings import CLEAN, MAX_SIDE, Shift
from streams.sources.download import Remote, data_directory, download
from streams.sources.files import children, images_under, is_archive, is_image, read_archive, read_member, subfolders
from streams.sources.ids import source_ids
from streams.sources.labels import WNID, standard_space
from streams.sources.source import Request, Source, departures

_HOME = "https://zenodo.org/records/2235448/files"
ARCHIVES = {
    Remote(f"{_HOME}/noise.tar", 22565673785, "e80562d7f6c3f8834afb1ecf27252745"): CORRUPTIONS[:3],
    Remote(f"{_HOME}/blur.tar", 7112704951, "2d8e81fdd8e07fef67b9334fa635e45c"): CORRUPTIONS[3:7],
    Remote(f"{_HOME}/weather.tar", 12797438995, "33ffea4db4d93fe4a428c40a6ce0c25d"): CORRUPTIONS[7:11],
    Remote(f"{_HOME}/digital.tar", 7757510705, "89157860d7b10d5797849337ca2e5c03"): CORRUPTIONS[11:15],
    Remote(f"{_HOME}/extra.tar", 15789490144, "d492dfba5fc162d8ec2c3cd8ee672984"): CORRUPTIONS[15:],
}
_SEVERITIES = ("1", "2", "3", "4", "5")

# One corruption at one severity: its `wnid/file` names, and the picture at each index of that list.
Block = tuple[list[str], Callable[[int], Picture]]


def open_released(request: Request) -> Source | None:
    """None if the source is not released data."""
    settings, path = request.settings, request.path
    if request.location is None:
        trees, archives = _from_data_directory(request)
    elif path is None or request.labels:
        return None
    else:
        trees, archives = _trees(path), _archives(path)
        if not trees and not archives:
            return None

    wanted = set(settings.shifts) - set(trees)
    blocks: dict[Shift, Block] = {}
    held = set(trees)
    for archive in archives:
        holds = next((names for remote, names in ARCHIVES.items() if remote.name == archive.name), CORRUPTIONS)
        if len(archives) == 1 or any(shift.name in holds for shift in wanted):
            spool = request.resources.enter_context(tempfile.TemporaryFile(dir=request.scratch))  # noqa: SIM115
            found, seen = _read_blocks(archive, wanted, spool)
            blocks |= found
            held |= seen
    if not held:
        raise StreamsError(f"{path} holds none of the corruptions asked for. If it holds clean images, extract them.")
    shifts = request.shifts_among(held)
    if unread := [shift.name for shift in shifts if shift not in trees and shift not in blocks]:
        raise StreamsError(f"{path} holds only extra corruptions. Name them, as in --corruption {unread[0]}.")
    return _source({shift: blocks.get(shift) or _tree_block(trees[shift]) for shift in shifts})


def _from_data_directory(request: Request) -> tuple[dict[Shift, Path], list[Path]]:
    if CLEAN in request.settings.domains:
        raise StreamsError("The released ImageNet-C has no clean images. Give --source with ImageNet's own.")
    folder = data_directory()
    trees = _trees(folder) if folder.is_dir() else {}
    lacking = {shift.name for shift in request.settings.shifts if shift not in trees}
    remotes = [remote for remote, names in ARCHIVES.items() if lacking & set(names)]
    found = {archive.name: archive for archive in (_archives(folder) if folder.is_dir() else [])}
    download([remote for remote in remotes if remote.name not in found], folder / "imagenet_c", request)
    return trees, [found.get(remote.name, folder / "imagenet_c" / remote.name) for remote in remotes]


def _trees(path: Path) -> dict[Shift, Path]:
    """The severity folders, given one of them, a corruption's folder, or a folder up to three levels above."""
    if not path.is_dir():
        return {}
    for named in (Path(os.path.abspath(path)), path.resolve()):
        if named.name in _SEVERITIES and named.parent.name.lower() in CORRUPTIONS:
            return {Shift(named.parent.name.lower(), int(named.name)): path}
    level = [Path(os.path.abspath(path))]
    for _ in range(4):
        trees: dict[Shift, Path] = {}
        for folder in (folder for folder in level if folder.name.lower() in CORRUPTIONS):
            if any(WNID.match(child.name) for child in subfolders(folder)):
                raise StreamsError(
                    f"{folder} does not say which severity it holds. Move its classes to {folder}/<1-5>/."
                )
            for child in (child for child in subfolders(folder) if child.name in _SEVERITIES):
                if (other := trees.setdefault(Shift(folder.name.lower(), int(child.name)), child)) != child:
                    raise StreamsError(f"Both {other} and {child} could be meant. Give a --source that holds only one.")
        if trees:
            return trees
        level = [child for folder in level for child in subfolders(folder) if not WNID.match(child.name)]
    return {}


def _archives(path: Path) -> list[Path]:
    if path.is_file():
        return [path] if is_archive(path) else []
    names = {remote.name for remote in ARCHIVES}
    folders = [path, *(folder for folder in subfolders(path) if "imagenet" in folder.name.lower())]
    return [
        file
        for folder in folders
        for file in children(folder)
        if is_archive(file) and f"{file.name.split('.')[0]}.tar" in names
    ]


def _tree_block(folder: Path) -> Block:
    names = [name for name in images_under(folder) if "/" in name]
    return names, lambda at: Picture(str(folder / names[at]), folder / names[at])


def _read_blocks(path: Path, wanted: set[Shift], spool: IO[bytes]) -> tuple[dict[Shift, Block], set[Shift]]:
    """The wanted blocks of an archive, and all shifts seen in it.

    The plan needs the whole file list first, and the archives cannot seek, so wanted files wait in the spool.
    """
    spans: dict[Shift, dict[str, tuple[int, int]]] = defaultdict(dict)
    seen = set()
    with read_archive(path) as (archive, members):
        for member in members:
            corruption, severity, wnid, name = ["", "", "", *member.name.split("/")][-4:]
            if corruption.lower() in CORRUPTIONS and severity in _SEVERITIES and is_image(name):
                seen.add(shift := Shift(corruption.lower(), int(severity)))
                if shift in wanted:
                    spans[shift][f"{wnid}/{name}"] = spool.tell(), spool.write(read_member(archive, member, 2**24))

    def block(shift: Shift) -> Block:
        names = sorted(spans[shift])

        def picture(at: int) -> Picture:
            offset, size = spans[shift][names[at]]
            spool.seek(offset)
            return Picture(f"{shift.name}/{shift.severity}/{names[at]} in {path}", spool.read(size))

        return names, picture

    return {shift: block(shift) for shift in spans}, seen


def _source(blocks: dict[Shift, Block]) -> Source:
    space = standard_space("imagenet_c")

    def identify(names: Sequence[str]) -> tuple[dict[str, int], dict[str, int]]:
        labels = space.labels([name.partition("/")[0] for name in names], names)
        ids = source_ids(names, labels)
        return dict(zip(ids, labels, strict=True)), {source_id: at for at, source_id in enumerate(ids)}

    first, (first_names, first_picture) = next(iter(blocks.items()))
    if not first_names:
        raise StreamsError(f"{first.name}/{first.severity} holds no <wnid>/<file> images. Extract it again.")
    catalogue, first_rows = identify(first_names)
    rows = {}
    for shift, (names, _) in blocks.items():
        labels, rows[shift] = (catalogue, first_rows) if names == first_names else identify(names)
        if labels != catalogue:
            source_id, label = min(labels.items() ^ catalogue.items())
            raise StreamsError(
                f"{space.classes[label]}/{source_id} is in only one of {first.name}/{first.severity} and "
                f"{shift.name}/{shift.severity}. All corruptions must hold the same images; extract them again."
            )
    sample = first_picture(0)
    with sample.open() as image:
        size, png = (image.height, image.width), image.format == "PNG"
    if max(size) > MAX_SIDE:
        raise StreamsError(
            f"{sample.name} is {size[0]}×{size[1]}, past the limit of {MAX_SIDE} a side for stored images."
        )
    nonstandard = departures("imagenet_c", catalogue, len(space.classes))
    nonstandard += [f"the images are {size[0]}×{size[1]}, not 224×224"] * (size != (224, 224))
    return Source(
        space,
        {shift.name: catalogue for shift in blocks},
        lambda shift, source_id: blocks[shift][1](rows[shift][source_id]),
        Rendering(size, "png" if png else "jpg", "copy"),
        nonstandard,
    )
