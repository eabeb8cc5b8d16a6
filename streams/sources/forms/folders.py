"""A tree of class folders."""

from collections import defaultdict

from streams.console import say
from streams.errors import StreamsError, some
from streams.sources.files import Tree, subfolders
from streams.sources.forms.request import Request
from streams.sources.ids import parent_folder, text
from streams.sources.labels.listing import Listing
from streams.sources.labels.spaces import fixed_space
from streams.sources.labels.splits import are_splits


def list_class_folders(tree: Tree, request: Request, own_domains: bool | None) -> Listing | None:
    """None if no image lies in a subfolder."""
    space = fixed_space(request.dataset)
    while True:
        if not (tops := tree.tops):
            return None
        if loose := [name for name in tree.names if "/" not in name]:
            say(f"Ignoring images in {tree.root} that are in no class folder: {some(loose)}.")
        if len(tops) > 1 or (space and space.find(tops[0]) is not None):
            break
        tree = tree.under(tops[0])  # a wrapper, such as val/
    if len(tops) > 1 and are_splits(tops):
        raise StreamsError(f"{tree.root} holds splits ({some(tops)}), not classes. Give one of them as the source.")
    if len(set(map(text, tops))) < len(tops):
        raise StreamsError(
            f"Two folders in {tree.root} differ only in how their accents are encoded. Rename or join them."
        )
    listing = by_top_folder(tree, request)
    if space is None:
        if own_domains is not False:
            _refuse_two_readings(tree, bool(own_domains))
        folders = subfolders(tree.root) if tree.root.is_dir() else []
        if empty := [folder.name for folder in folders if folder.name not in {*tops, *request.splits.trained}]:
            say(f"Folders without images are not classes and take no label: {some(empty)}.")
    return listing


def by_top_folder(tree: Tree, request: Request) -> Listing:
    request.splits.trained |= {text(name.partition("/")[0]) for name in tree.training if "/" in name}
    names = [name for name in tree.names if "/" in name]
    return Listing(names, [text(name.partition("/")[0]) for name in names], lambda row: tree.picture(names[row]))


def _refuse_two_readings(tree: Tree, in_domain: bool) -> None:
    """Where inner folders recur under several outer ones, either level could be the classes."""
    outer = defaultdict(set)
    for name in tree.names:
        if name.count("/") > 1:
            outer[parent_folder(name).casefold()].add(name.partition("/")[0])
    if len(outer) > 1 and (recurring := sorted(name for name, tops in outer.items() if len(tops) > 1)):
        tops = some(tree.tops)
        if in_domain:
            remedy = "Give each domain's class folders as --domain NAME=PATH, or label the images in a list."
        else:
            remedy = f"If {tops} are domains, pass --own-domains; if they are classes, --no-own-domains."
        raise StreamsError(
            f"The classes in {tree.root} could be {tops}, or the {some(recurring)} within them.\n{remedy}"
        )
