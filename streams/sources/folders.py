"""A folder of class folders."""

from pathlib import Path

from streams.console import say
from streams.errors import StreamsError, some
from streams.render import Picture
from streams.sources.files import images_under, subfolders
from streams.sources.ids import text
from streams.sources.labels import LabelSpace
from streams.sources.source import Listing

_SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}


def list_class_folders(root: Path, space: LabelSpace | None) -> Listing | None:
    """None if no image lies in a subfolder. `space` is the dataset's label space, if it has a fixed one."""
    names = images_under(root, report=bool(subfolders(root)))
    while True:
        loose, names = [name for name in names if "/" not in name], [name for name in names if "/" in name]
        tops = sorted({name.partition("/")[0] for name in names})
        if not names:
            return None
        if loose:
            say(f"Ignoring images in {root} that are in no class folder: {some(loose)}.")
        if len(tops) > 1 or (space and space.find(tops[0]) is not None):
            break
        root, names = root / tops[0], [name.partition("/")[2] for name in names]  # a wrapper, such as val/
    if {top.lower() for top in tops} <= _SPLITS:
        raise StreamsError(f"{root} holds splits ({some(tops)}), not classes. Give one of them as --source.")
    if space is None and (empty := [folder.name for folder in subfolders(root) if folder.name not in tops]):
        say(f"Folders without images are not classes and take no label: {some(empty)}.")
    labels = [text(name.partition("/")[0]) for name in names]
    return Listing(names, labels, lambda row: Picture(str(root / names[row]), root / names[row]))
