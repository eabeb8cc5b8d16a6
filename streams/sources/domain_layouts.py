"""Finding each domain's images: in `<domain>/<class>/`, at a path of its own, by a column, or in a download."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from streams.console import say
from streams.datasets import Dataset
from streams.datasets.record import NAME
from streams.errors import StreamsError, some
from streams.plan.settings import plain_domain
from streams.sources.download import data_directory, download
from streams.sources.files import Tree, subfolders
from streams.sources.folders import list_class_folders
from streams.sources.ids import letters
from streams.sources.labels import fixed_space
from streams.sources.listing import counted_from_zero, is_tree, list_images
from streams.sources.source import Listing, Request
from streams.sources.splits import are_splits
from streams.sources.tree_splits import folders_in_split, in_split

SEARCH_DEPTH = 3


def find_domains(request: Request) -> dict[str, Listing]:
    if request.places:
        return {name: _list_place(replace(request, location=place), name) for name, place in request.places.items()}
    if request.location is None:
        return _downloaded(request)
    if (path := request.path) and is_tree(path, request):
        request.read.add(path)
        return _known_folders(path, request) if request.record.domains else _own_folders(path, request)
    return by_domain(list_images(request), request)


def by_domain(listing: Listing, request: Request) -> dict[str, Listing]:
    """Part a listing by its domain column, or else by the domains' folders in its paths."""
    known = _folder_names(request.record)
    given = listing.domains or [
        next((part for part in name.split("/")[:-1] if letters(part) in known), "") for name in listing.names
    ]
    if not any(given):
        return {_only_domain(request): listing}
    rows = defaultdict(list)
    for row, name in enumerate(given):
        if known and letters(name) not in known:
            raise StreamsError(
                f"{listing.names[row]} is in none of the domains {some(request.record.domains, 9)}. Move or remove it."
            )
        rows[known.get(letters(name), name)].append(row)
    return {name: listing.take(rows[spelt]) for name, spelt in _named(list(rows)).items()}


def _list_place(request: Request, name: str) -> Listing:
    path = request.path
    if path and path.is_file() and is_tree(path, request):
        request.read.add(path)
        return _class_folders(Tree.of(path, request.resources, request.scratch), request)
    listing = list_images(request)
    if listing.domains and len(set(listing.domains)) > 1:
        raise StreamsError(f"{request.location} has several domains, not only {name}. Give it as --source.")
    return listing


def _own_folders(path: Path, request: Request) -> dict[str, Listing]:
    tree = Tree.of(path, request.resources, request.scratch)
    if not are_splits(tree.tops) or any(name.count("/") > 2 for name in tree.names):  # else they are the domains
        tree = in_split(tree, request)
    while len(tree.tops) == 1 and all(name.count("/") > 2 for name in tree.names if "/" in name):
        tree = tree.under(tree.tops[0])  # a wrapper, such as kfold/
    if not tree.tops:  # a flat folder, whose list may have a domain column
        return by_domain(list_images(request), request)
    return {name: _class_folders(tree.under(top), request) for name, top in _named(tree.tops).items()}


def _known_folders(path: Path, request: Request) -> dict[str, Listing]:
    """A standard dataset's domains, given one of their folders, a folder above them, or an archive."""
    wanted = request.natural_domains
    if path.is_file():
        return _archived(path, request)
    if found := _search(path, request):
        # Unwanted domains are not walked, unless there are no others.
        names = [name for name in found if name in wanted] or list(found)
        return {name: _class_folders(Tree.of_folder(found[name]), request) for name in names}
    files = [path / archive.name for archive in request.record.archives_of(wanted)]
    archived = {name: listing for file in files if file.is_file() for name, listing in _archived(file, request).items()}
    return archived or by_domain(list_images(request), request)


def _archived(path: Path, request: Request) -> dict[str, Listing]:
    whole = Tree.of(path, request.resources, request.scratch)
    class_folders = {Path(name).parent for name in whole.names}
    found = _shallowest(sorted({above for folder in class_folders for above in folder.parents}), Path(), request)
    trees = {name: whole.under(folder.as_posix()) for name, folder in found.items()} or {_only_domain(request): whole}
    return {name: _class_folders(tree, request) for name, tree in trees.items()}


def _search(root: Path, request: Request) -> dict[str, Path]:
    known = _folder_names(request.record)
    level = [root.resolve() if letters(root.resolve().name) in known else root.absolute()]
    for _ in range(SEARCH_DEPTH + 1):
        # A domain holds folders. VisDA also has a class named train, which holds images.
        folders = [folder for folder in level if letters(folder.name) in known and subfolders(folder)]
        if found := _shallowest(folders, root.absolute(), request):
            return found
        level = [child for folder in level for child in subfolders(folder)]
    return {}


def _shallowest(folders: Sequence[Path], root: Path, request: Request) -> dict[str, Path]:
    known, found = _folder_names(request.record), dict[str, Path]()
    folders = folders_in_split([folder for folder in folders if letters(folder.name) in known], root, request)
    for folder in sorted(folders, key=lambda folder: len(folder.parts)):
        name = known[letters(folder.name)]
        if not set(found.values()) & set(folder.parents) and found.setdefault(name, folder) != folder:
            raise StreamsError(f"Both {found[name]} and {folder} could be meant. Give a --source that holds only one.")
    return found


def _downloaded(request: Request) -> dict[str, Listing]:
    record, home = request.record, data_directory() / request.record.name
    extracted = _search(home, request) if home.is_dir() else {}
    lacking = [name for name in request.natural_domains if name not in extracted]
    if lacking and not record.archives:
        where = f" It comes from {record.homepage}" if record.homepage else ""
        raise StreamsError(f"{record.name} needs --source, or --domain NAME=PATH for each domain.{where}")
    download(archives := record.archives_of(lacking), home, request)
    request.read |= {extracted[name] for name in request.natural_domains if name in extracted}
    request.read |= {home / archive.name for archive in archives}
    listings = {
        name: _class_folders(Tree.of_folder(extracted[name]), request)
        for name in request.natural_domains
        if name in extracted
    }
    for archive in archives:
        listings = _archived(home / archive.name, request) | listings
    return listings


def _class_folders(tree: Tree, request: Request) -> Listing:
    if listing := list_class_folders(in_split(tree, request), fixed_space(request.record), own_domains=True):
        return counted_from_zero(listing, request)
    raise StreamsError(
        f"{tree.root} has no class folders with images. Arrange them as <domain>/<class>/, or give a list."
    )


def _only_domain(request: Request) -> str:
    """The domain of a source that names none."""
    record, names = request.record, request.natural_domains
    if len(names) != 1:
        raise StreamsError(
            f"{request.location} does not say which domain its images are from.\n"
            "Give <domain>/<class>/ folders, a list with a domain column, or --domain NAME=PATH for each."
        )
    if len(record.domains) > 1:
        say(f"{request.location} names no domain, so it is taken as {names[0]}.")
    return names[0]


def _named(spellings: Sequence[str]) -> dict[str, str]:
    """From each domain's name to how the source spells it."""
    names: dict[str, str] = {}
    for spelt in spellings:
        if not re.fullmatch(NAME, name := plain_domain(spelt)) or names.setdefault(name, spelt) != spelt:
            raise StreamsError(
                f"{spelt!r} cannot name a domain: each needs a name of its own, of a to z, digits, _ and -.\n"
                "Rename it, or give each as --domain NAME=PATH."
            )
    return names


def _folder_names(record: Dataset) -> dict[str, str]:
    return {letters(folder): name for name in record.domains for folder in (name, record.folders.get(name, name))}
