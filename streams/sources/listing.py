"""Telling which form one set of labelled images has."""

from dataclasses import replace
from pathlib import Path

from streams.errors import StreamsError
from streams.sources import arrays, folders, lists, tables
from streams.sources.files import Tree, children, is_archive, is_list
from streams.sources.labels import as_number, counted_from, fixed_space
from streams.sources.source import Listing, Request
from streams.sources.splits import is_split
from streams.sources.tree_splits import in_split


def list_images(request: Request) -> Listing:
    listing = _listing(request)
    if not listing.names:
        raise StreamsError(f"{request.location} holds no images.")
    return counted_from_zero(listing, request)


def counted_from_zero(listing: Listing, request: Request) -> Listing:
    if not (first := request.first_label):
        return listing
    trained = {number - first for label in listing.trained if (number := as_number(label)) and number >= first}
    return replace(listing, labels=counted_from(listing.labels, listing.names, first), trained=trained)


def is_tree(path: Path | None, request: Request) -> bool:
    """Whether folder names, rather than a list or a table, label the images."""
    if path is None or request.labels or tables.parquet_files(path):
        return False
    return path.is_dir() or is_archive(path) or path.suffix.lower() == ".zip"


def _listing(request: Request) -> Listing:
    record, path = request.record, request.path
    if record.arrays:
        if request.location:
            raise StreamsError(f"The {record.name} dataset takes no --source. Build your own with the folder dataset.")
        return arrays.list_arrays(f"the {record.name} dataset", *record.arrays())
    if request.location is None:
        home = f" It comes from {record.homepage}" if record.homepage else ""
        raise StreamsError(
            f"{record.name} needs --source: class folders, a label list, an .npz file or a Hub dataset.{home}"
        )
    if path and path.is_dir() and request.labels:
        return lists.list_labelled(request.labels, path, request)
    if path is None or tables.parquet_files(path):
        return tables.list_table(request.location, request)
    request.read.add(path)
    if record.pickled and (file := arrays.find_cifar_file(path, record)):
        request.splits.choose(["test"], file)
        return arrays.list_cifar_file(file, record)
    if path.is_dir():
        return _list_folder(path, request)
    if path.suffix.lower() == ".npz":
        return arrays.list_npz(path, request.splits)
    if is_list(path.name):
        return lists.list_labelled(path, path.parent, request)
    remedy = "Extract it first" if is_tree(path, request) else "Give a folder, list, .npz or .parquet"
    raise StreamsError(f"{path} is not a source that {record.name} can be built from. {remedy}.")


def _list_folder(path: Path, request: Request) -> Listing:
    whole = Tree.of_folder(path)
    if not whole.names and (files := {file.stem: file for file in children(path) if file.suffix.lower() == ".npz"}):
        return arrays.list_npz(lists.one_file(files, path, request), request.splits)
    # A flat folder's label file says which split each image is in, and the images' names need not.
    tree = in_split(whole, request) if _has_classes(whole) or any(map(is_split, whole.tops)) else whole
    if listing := folders.list_class_folders(tree, fixed_space(request.record), request.settings.own_domains):
        return listing
    root = tree.root if lists.label_files_in(tree.root) else path
    return lists.list_labelled(lists.find_list(root, request), root, request)


def _has_classes(tree: Tree) -> bool:
    return len({name.rpartition("/")[0] for name in tree.names} - {""}) > 1
