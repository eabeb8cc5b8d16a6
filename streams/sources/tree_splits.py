"""The test images of a tree that is divided by its folders, its file names, or lists that lie beside the images."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from streams.errors import StreamsError
from streams.plan import Catalogue
from streams.plan.split import is_scored
from streams.sources.files import Tree
from streams.sources.ids import stem
from streams.sources.source import Request
from streams.sources.split_lists import listed_marks
from streams.sources.splits import ALL, TRAIN, VALIDATION, are_splits, is_split, kind_of, path_marks, split_depths

_IMAGENET_TRAINING = re.compile(r"n\d{8}_(?!ILSVRC|(val|test)_?\d).+")


def in_split(tree: Tree, request: Request) -> Tree:
    """The chosen split's images, named as if there were no folder for it."""
    splits, domains = request.splits, request.record.domains
    if not (marks := path_marks(tree.names, domains) or (splits.asked != ALL and listed_marks(tree))):
        return tree
    rows = splits.rows(marks, tree.root)
    if splits.asked == ALL:
        return tree
    depths = split_depths(tree.names, domains)
    short = [_without(name, depth) for name, depth in zip(tree.names, depths, strict=True)]
    paths = {short[row]: tree.names[row] for row in rows}
    if len(paths) < len(rows):
        raise StreamsError(
            f"{tree.root} has one file name both inside and outside its splits. Give one split's folder."
        )
    training = [name for name, mark in zip(short, marks, strict=True) if mark and kind_of(mark) == TRAIN]
    # Within its own folder, a split may have a label file, and empty class folders.
    root = (
        tree.root / tops.pop() if len(tops := {_top(tree.names[row], depths[row]) for row in rows}) == 1 else tree.root
    )
    return replace(
        tree,
        root=root,
        names=sorted(paths),
        picture=lambda name: tree.picture(paths[name]),
        lists=(),
        training=training,
    )


def folders_in_split(folders: Sequence[Path], root: Path, request: Request) -> list[Path]:
    """Of folders that a search has found below `root`, those that lie in no other split."""
    names = [folder.relative_to(root).as_posix() if folder.is_relative_to(root) else "" for folder in folders]
    if all(depth is None for depth in split_depths(names, request.record.domains)):
        return list(folders)
    marks = path_marks(names, request.record.domains) or []
    return [folders[row] for row in request.splits.rows(marks, request.location or root)]


def heed_own_name(request: Request) -> None:
    """An undivided source may itself be a split's folder, or lie in one."""
    if request.splits.found or (request.labels and kind_of(request.labels.stem)):
        return
    for place in filter(None, [request.location, *request.places.values()]):
        path = Path(os.path.abspath(os.path.expanduser(place)))
        folder = path if kind_of(path.stem) else path.parent
        if not (kind := kind_of(folder.name)) or folder.name in request.record.domains or not folder.is_dir():
            continue
        others = (other.name for other in folder.parent.glob("*/") if kind_of(other.name) not in (None, kind))
        if (folder == path and is_split(folder.name)) or any(are_splits([folder.name, other]) for other in others):
            request.splits.named(folder.name)


def without_imagenet_training(catalogue: Catalogue, request: Request) -> Catalogue:
    """ImageNet marks its splits in file names. Beside validation images, a training image stays only if not scored."""
    splits, pattern = request.splits, request.settings.score_only
    stems = {name: stem(name) for name in catalogue}
    training = {name for name in catalogue if _IMAGENET_TRAINING.fullmatch(stems[name])}
    scored = {name for name in training if is_scored(name, pattern)}
    if splits.asked == ALL or not any(name.startswith("ILSVRC2012_val_") for name in stems.values()):
        if scored:
            splits.depart(f"{len(scored):,} images are named as ImageNet's training images are")
        return catalogue
    if splits.asked and not splits.found:
        chosen = splits.choose([VALIDATION, TRAIN] if training else [VALIDATION], request.location or "The source")
        return {name: label for name, label in catalogue.items() if (name in training) == (TRAIN in chosen)}
    if scored:
        splits.tell(
            f"Leaving out {len(scored):,} of ImageNet's training images, such as {min(scored)}. --split all keeps them."
        )
    return {name: label for name, label in catalogue.items() if name not in scored}


def _without(name: str, depth: int | None) -> str:
    return "/".join(part for at, part in enumerate(name.split("/")) if at != depth)


def _top(name: str, depth: int | None) -> str:
    return name.partition("/")[0] if depth == 0 else ""
