"""DomainNet-126: the images, extracted or zipped, and AdaContrast's lists, which alone define the labels."""

import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path

from streams.errors import StreamsError
from streams.render import Picture, Rendering
from streams.sources.download import Remote, data_directory, download
from streams.sources.files import subfolders
from streams.sources.ids import source_ids
from streams.sources.labels import LabelSpace, as_number, standard_space
from streams.sources.lists import Row, read_rows, unique_rows
from streams.sources.source import Request, Source

STANDARD_SIZES = {"sketch": 24_147, "painting": 30_042, "clipart": 18_523, "real": 69_622}

_IMAGES = "http://csr.bu.edu/ftp/visda/2019/multi-source"
ARCHIVES = {
    "sketch": Remote(f"{_IMAGES}/sketch.zip", 2633992926, "658d8009644040ff7ce30bb2e820850f"),
    "painting": Remote(f"{_IMAGES}/groundtruth/painting.zip", 3679366174, "1ae32cdb4f98fe7ab5eb0a351768abfd"),
    "clipart": Remote(f"{_IMAGES}/groundtruth/clipart.zip", 1270909081, "cd0d8f2d77a4e181449b78ed62bccf1e"),
    "real": Remote(f"{_IMAGES}/real.zip", 6062039589, "dcc47055e8935767784b7162e7c7cca6"),
}
_LISTS = "https://raw.githubusercontent.com/DianCh/AdaContrast/c3c8b880131f2658d6fd0d5ed14d71f326174d57/datasets/domainnet-126"
LISTS = {
    "sketch": Remote(f"{_LISTS}/sketch_list.txt", 963323, "9b19a9de144b44a961c1e3cca59b26b0"),
    "painting": Remote(f"{_LISTS}/painting_list.txt", 1312543, "0b15c9105ca6d244d3a6acbfd2f567d6"),
    "clipart": Remote(f"{_LISTS}/clipart_list.txt", 782730, "5e6a74972af17b0aefeff289871271f0"),
    "real": Remote(f"{_LISTS}/real_list.txt", 2503856, "d985145a809d0827909f60f4f1cb7390"),
}


def open_domainnet(request: Request) -> Source:
    names, home = request.settings.domain_names, data_directory() / "domainnet126"
    root = home if request.location is None else request.path
    if root is None or root.is_file():
        raise StreamsError("For domainnet126, --source is the folder that holds sketch/ or sketch.zip, and so on.")
    lists = {name: _find_list(name, request.labels or root) for name in names}
    if request.labels and not all(lists.values()):
        raise StreamsError(f"--labels must be a folder with {', '.join(LISTS[name].name for name in names)}.")
    unextracted = [ARCHIVES[name] for name in names if request.location is None and not (home / name).is_dir()]
    download(unextracted + [LISTS[name] for name in names if not lists[name]], home, request)

    space = standard_space("domainnet126")
    catalogues, paths, pictures, nonstandard = {}, {}, {}, []
    for name in names:
        file = lists[name] or home / LISTS[name].name
        rows = list(unique_rows(read_rows(file), file).values())
        holds, pictures[name] = _images(root, name, request)
        if missing := [row for row in rows if not holds(row.path)]:
            raise StreamsError(
                f"{missing[0].path} and {len(missing) - 1:,} other image(s) of {file} are not under {root}.\n"
                "Use the cleaned DomainNet, or remove those lines to build a subset."
            )
        labels = [_label(row, file, space) for row in rows]
        ids = source_ids([row.path for row in rows], labels)
        catalogues[name] = dict(zip(ids, labels, strict=True))
        paths[name] = dict(zip(ids, (row.path for row in rows), strict=True))
        if len(rows) != STANDARD_SIZES[name]:
            nonstandard.append(f"{name} has {len(rows):,} images, where the standard list has {STANDARD_SIZES[name]:,}")
    return Source(
        space,
        catalogues,
        lambda shift, source_id: pictures[shift.name](paths[shift.name][source_id]),
        Rendering((224, 224), "png", "squash"),
        nonstandard,
    )


def _find_list(domain: str, where: Path) -> Path | None:
    if where.is_file():
        return where if where.name.startswith(domain) else None
    folders = [where, *subfolders(where)] if where.is_dir() else []
    return next((file for folder in folders if (file := folder / LISTS[domain].name).is_file()), None)


def _label(row: Row, file: Path, space: LabelSpace) -> int:
    """The list's label, which must be the one that the class folder has in the standard lists."""
    folder = f"/{row.path}".split("/")[-2]
    label, standard = as_number(row.label), space.find(folder)
    if label is None or label != standard:
        known = "is not one of DomainNet-126's classes" if standard is None else f"is DomainNet-126's class {standard}"
        raise StreamsError(
            f"Line {row.line} of {file} gives label {row.label} to {folder!r}, which {known}.\n"
            "Use AdaContrast's 126-class lists; without --labels they are downloaded."
        )
    return label


def _images(root: Path, domain: str, request: Request) -> tuple[Callable[[str], bool], Callable[[str], Picture]]:
    """Whether a listed path is there, and its picture."""
    folders = [root.absolute().parent if root.name == domain else root, *subfolders(root)]
    if tree := next((folder for folder in folders if (folder / domain).is_dir()), None):
        return (
            lambda path: ".." not in path.split("/") and path.startswith(f"{domain}/") and (tree / path).is_file(),
            lambda path: Picture(str(tree / path), tree / path),
        )
    if not (file := next((zipped for folder in folders if (zipped := folder / f"{domain}.zip").is_file()), None)):
        raise StreamsError(f"{root} has neither {domain}/ nor {domain}.zip. Supply it, or choose others with --domain.")
    damaged = StreamsError(f"{file} is not a whole zip archive. Download it again.")
    try:
        archive = request.resources.enter_context(zipfile.ZipFile(file))
    except zipfile.BadZipFile:
        raise damaged from None

    def picture(path: str) -> Picture:
        try:
            with archive.open(path) as member:
                return Picture(f"{path} in {file}", member.read(2**28))
        except (zipfile.BadZipFile, zlib.error):
            raise damaged from None

    return set(archive.namelist()).__contains__, picture
