"""Domains that `path label` lists define, as DomainNet-126's are. The images may be extracted or zipped."""

from collections.abc import Callable
from pathlib import Path

from streams.errors import StreamsError
from streams.sources.download import data_directory, download
from streams.sources.files import Tree, subfolders
from streams.sources.ids import source_ids
from streams.sources.label_files import Row, read_label_file
from streams.sources.labels import LabelSpace, as_number, parent_folder
from streams.sources.lists import unique_rows
from streams.sources.preprocessing import rendering_for
from streams.sources.render import Picture
from streams.sources.source import Request, Source, departures


def open_listed(request: Request) -> Source:
    record, names = request.record, request.natural_domains
    home = data_directory() / record.name
    root = home if request.location is None else request.path
    if root is None or root.is_file() or request.places:
        raise StreamsError(
            f"For {record.name}, --source is the folder that holds {names[0]}/ or {names[0]}.zip, and so on."
        )
    official = {name: archive for archive in record.lists for name in archive.holds}
    lists = {name: _find_list(name, official[name].name, request.labels or root) for name in names}
    if request.labels and not all(lists.values()):
        raise StreamsError(f"--labels must be a folder with {', '.join(official[name].name for name in names)}.")
    unextracted = record.archives_of(
        [name for name in names if request.location is None and not (home / name).is_dir()]
    )
    download(unextracted + [official[name] for name in names if not lists[name]], home, request)

    space = LabelSpace(record.title or record.name, record.classes)
    catalogues, paths, pictures, nonstandard = {}, {}, {}, []
    for name in names:
        file = lists[name] or home / official[name].name
        holds, pictures[name] = _images(root, name, request)
        request.read |= {file, request.labels or file}
        rows = list(unique_rows(read_label_file(file).rows, file).values())
        if missing := [row for row in rows if not holds(row.path)]:
            raise StreamsError(
                f"{missing[0].path} and {len(missing) - 1:,} other image(s) of {file} are not under {root}.\n"
                "Use the release that the lists were made for, or remove those lines to build a subset."
            )
        labels = [_label(row, file, space, request.first_label) for row in rows]
        ids = source_ids([row.path for row in rows], labels)
        catalogues[name] = dict(zip(ids, labels, strict=True))
        paths[name] = dict(zip(ids, (row.path for row in rows), strict=True))
        nonstandard += departures(record, catalogues[name], name)
    every = (pictures[name](path) for name in names for path in paths[name].values())
    return Source(
        space,
        catalogues,
        lambda shift, source_id: pictures[shift.name](paths[shift.name][source_id]),
        rendering_for(request.settings, every, corrupt=bool(request.settings.base)),
        nonstandard,
    )


def _find_list(domain: str, name: str, where: Path) -> Path | None:
    if where.is_file():
        return where if where.name.startswith(domain) else None
    folders = [where, *subfolders(where)] if where.is_dir() else []
    return next((file for folder in folders if (file := folder / name).is_file()), None)


def _label(row: Row, file: Path, space: LabelSpace, first: int = 0) -> int:
    """The list's label, which must be the one that the class folder has in the standard lists."""
    folder = parent_folder(row.path)
    label, standard = as_number(row.label), space.find(folder)
    if label is None or label - first != standard:
        known = f"is not one of {space.title}'s classes" if standard is None else f"is {space.title}'s class {standard}"
        raise StreamsError(
            f"Line {row.line} of {file} gives label {row.label} to {folder!r}, which {known}.\n"
            f"Use the standard {len(space.classes)}-class lists, which count from 0; without --labels they are fetched."
        )
    return label - first


def _images(root: Path, domain: str, request: Request) -> tuple[Callable[[str], bool], Callable[[str], Picture]]:
    """Whether a listed path is there, and its picture."""
    folders = [root.absolute().parent if root.name == domain else root, *subfolders(root)]
    if tree := next((folder for folder in folders if (folder / domain).is_dir()), None):
        request.read.add(tree / domain)
        return (
            lambda path: ".." not in path.split("/") and path.startswith(f"{domain}/") and (tree / path).is_file(),
            lambda path: Picture(str(tree / path), tree / path),
        )
    if not (file := next((path for folder in folders if (path := folder / f"{domain}.zip").is_file()), None)):
        raise StreamsError(f"{root} has neither {domain}/ nor {domain}.zip. Supply it, or choose others with --domain.")
    request.read.add(file)
    zipped = Tree.of_zip(file, request.resources)
    return set(zipped.names).__contains__, zipped.picture
