"""Finding each domain's images: in `<domain>/<class>/`, at a path of its own, by a column, or in a download."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from streams.console import say
from streams.datasets.definition import NAME, Dataset
from streams.errors import StreamsError, some
from streams.plan.settings import plain_domain
from streams.sources.domains.download import data_directory, download
from streams.sources.files import Tree, subfolders
from streams.sources.forms.detection import is_tree, list_images
from streams.sources.forms.folders import list_class_folders
from streams.sources.forms.request import Request
from streams.sources.ids import letters
from streams.sources.labels.listing import Listing
from streams.sources.labels.splits import are_splits
from streams.sources.labels.trees import Files, folders_in_split, in_split

SEARCH_DEPTH = 3


def find(request: Request) -> dict[str, Listing]:
    if request.places:
        return {name: _list_place(replace(request, location=place), name) for name, place in request.places.items()}
    if request.location is None:
        return _downloaded(request)
    if (path := request.path) and is_tree(path, request):
        request.read.add(path)
        return _known_folders(path, request) if request.dataset.domains else _own_folders(path, request)
    return by_domain(list_images(request), request)


def by_domain(listing: Listing, request: Request) -> dict[str, Listing]:
    """Part a listing by its domain column, or else by the domains' folders in its paths."""
    known = _folder_names(request.dataset)
    given = listing.domains or [
        next((part for part in name.split("/")[:-1] if letters(part) in known), "") for name in listing.names
    ]
    if not any(given):
        return {_only_domain(request): listing}
    rows = defaultdict(list)
    for row, name in enumerate(given):
        if known and letters(name) not in known:
            raise StreamsError(
                f"{listing.names[row]} is in none of the domains {some(request.dataset.domains, 9)}. Move or remove it."
            )
        rows[known.get(letters(name), name)].append(row)
    return {name: listing.take(rows[spelt]) for name, spelt in _named(list(rows)).items()}


def _list_place(request: Request, name: str) -> Listing:
    path = request.path
    if path and path.is_file() and is_tree(path, request):
        request.read.add(path)
        return _class_folders(request.tree(path), request)
    listing = list_images(request)
    if listing.domains and len(set(listing.domains)) > 1:
        raise StreamsError(f"{request.location} has several domains, not only {name}. Give it as --source.")
    return listing


def _own_folders(path: Path, request: Request) -> dict[str, Listing]:
    tree = request.tree(path)
    if not are_splits(tree.tops) or any(name.count("/") > 2 for name in tree.names):  # else they are the domains
        tree = in_split(tree, request.splits)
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
    files = [path / archive.name for archive in request.dataset.archives_of(wanted)]
    archived = {name: listing for file in files if file.is_file() for name, listing in _archived(file, request).items()}
    return archived or by_domain(list_images(request), request)


def _archived(path: Path, request: Request) -> dict[str, Listing]:
    whole = request.tree(path)
    images = {Path(name).parent: Path(name) for name in whole.names}.values()  # one of each class folder
    folders = sorted({path / above for image in images for above in image.parent.parents if above.name})
    found = _shallowest(folders, path, request, lambda top: (i for i in images if path / i.parent.parent == top))
    trees = {name: whole.under(folder.relative_to(path).as_posix()) for name, folder in found.items()}
    return {name: _class_folders(tree, request) for name, tree in (trees or {_only_domain(request): whole}).items()}


def _search(root: Path, request: Request) -> dict[str, Path]:
    known = _folder_names(request.dataset)
    level = [root.resolve() if letters(root.resolve().name) in known else root.absolute()]
    for _ in range(SEARCH_DEPTH + 1):
        # A domain holds folders. VisDA also has a class named train, which holds images.
        folders = [folder for folder in level if letters(folder.name) in known and subfolders(folder)]
        if found := _shallowest(folders, root.absolute(), request, lambda top: top.glob("*/*")):
            return found
        level = [child for folder in level for child in subfolders(folder)]
    return {}


def _shallowest(folders: Sequence[Path], root: Path, request: Request, files: Files) -> dict[str, Path]:
    known, found = _folder_names(request.dataset), dict[str, Path]()
    named = [folder for folder in folders if letters(folder.name) in known]
    for folder in sorted(folders_in_split(named, root, request.splits, files), key=lambda folder: len(folder.parts)):
        name = known[letters(folder.name)]
        if not set(found.values()) & set(folder.parents) and found.setdefault(name, folder) != folder:
            raise StreamsError(f"Both {found[name]} and {folder} could be meant. Give a --source that holds only one.")
    return found


def _downloaded(request: Request) -> dict[str, Listing]:
    dataset, home = request.dataset, data_directory() / request.dataset.name
    found = _search(home, request) if home.is_dir() else {}
    extracted = {name: found[name] for name in request.natural_domains if name in found}
    lacking = [name for name in request.natural_domains if name not in found]
    if lacking and not dataset.archives:
        raise request.needs_source(", or --domain NAME=PATH for each domain")
    download(archives := dataset.archives_of(lacking), home, request)
    request.read |= {*extracted.values(), *(home / archive.name for archive in archives)}
    listings = {name: _class_folders(Tree.of_folder(folder), request) for name, folder in extracted.items()}
    for archive in archives:
        listings = _archived(home / archive.name, request) | listings
    return listings


def _class_folders(tree: Tree, request: Request) -> Listing:
    if listing := list_class_folders(in_split(tree, request.splits), request, own_domains=True):
        return listing
    raise StreamsError(
        f"{tree.root} has no class folders with images. Arrange them as <domain>/<class>/, or give a list."
    )


def _only_domain(request: Request) -> str:
    """The domain of a source that names none."""
    dataset, names = request.dataset, request.natural_domains
    if len(names) != 1:
        raise StreamsError(
            f"{request.location} does not say which domain its images are from.\n"
            "Give <domain>/<class>/ folders, a list with a domain column, or --domain NAME=PATH for each."
        )
    if len(dataset.domains) > 1:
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


def _folder_names(dataset: Dataset) -> dict[str, str]:
    return {letters(folder): name for name in dataset.domains for folder in (name, dataset.folders.get(name, name))}
