"""Domains that `path label` lists define, as DomainNet-126's are. The images may be extracted or zipped."""

from pathlib import Path

from streams.errors import StreamsError
from streams.sources.domains.download import data_directory, download
from streams.sources.files import Tree, files_under, subfolders
from streams.sources.forms.request import Request
from streams.sources.ids import parent_folder
from streams.sources.labels.listing import Listing
from streams.sources.labels.rows import Row, read_rows, unique_rows
from streams.sources.labels.spaces import LabelSpace, as_number
from streams.sources.labels.tables import read_table
from streams.sources.pictures import Picture


def find(request: Request) -> dict[str, Listing]:
    dataset, names = request.dataset, request.natural_domains
    home = data_directory() / dataset.name
    root = home if request.location is None else request.path
    if root is None or root.is_file() or request.places:
        raise StreamsError(
            f"For {dataset.name}, --source is the folder that holds {names[0]}/ or {names[0]}.zip, and so on."
        )
    official = {name: archive for archive in dataset.lists for name in archive.holds}
    lists = {name: _find_list(name, official[name].name, request.labels or root) for name in names}
    if request.labels and not all(lists.values()):
        raise StreamsError(f"--labels must be a folder with {', '.join(official[name].name for name in names)}.")
    unextracted = [name for name in names if request.location is None and not (home / name).is_dir()]
    download(dataset.archives_of(unextracted) + [official[name] for name in names if not lists[name]], home, request)
    return {name: _listing(lists[name] or home / official[name].name, root, name, request) for name in names}


def _listing(file: Path, root: Path, domain: str, request: Request) -> Listing:
    tree = _images(root, domain, request)
    request.read |= {file, request.labels or file}
    rows, held = unique_rows(read_rows(read_table(file)).rows, file), set(tree.names)
    if missing := [row.path for row in rows if row.path not in held]:
        raise StreamsError(
            f"{missing[0]} and {len(missing) - 1:,} other image(s) of {file} are not under {root}.\n"
            "Use the release that the lists were made for, or remove those lines to build a subset."
        )
    space = LabelSpace(request.dataset.title or request.dataset.name, request.dataset.classes)
    labels = [_label(row, file, space, request.first_label) for row in rows]
    return Listing([row.path for row in rows], labels, lambda at: tree.picture(rows[at].path))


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
    return label


def _images(root: Path, domain: str, request: Request) -> Tree:
    """Named as the lists name them, from the domain's folder down."""
    folders = [root.absolute().parent if root.name == domain else root, *subfolders(root)]
    if above := next((folder for folder in folders if (folder / domain).is_dir()), None):
        request.read.add(above / domain)
        names = [f"{domain}/{name}" for name in files_under(above / domain)[0]]
        return Tree(above, names, lambda name: Picture.at(above / name))
    if not (file := next((path for folder in folders if (path := folder / f"{domain}.zip").is_file()), None)):
        raise StreamsError(f"{root} has neither {domain}/ nor {domain}.zip. Supply it, or choose others with --domain.")
    request.read.add(file)
    return request.tree(file)
