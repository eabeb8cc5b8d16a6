"""Label spaces: what a folder name, a class name or a number means for each dataset."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from streams.console import say
from streams.datasets import Dataset
from streams.errors import StreamsError, some
from streams.sources.ids import letters, parent_folder

MAX_CLASSES = 100_000
WNID = re.compile(r"n\d{8}(?!\d)", re.IGNORECASE)


class LabelSpace:
    def __init__(self, title: str, classes: Sequence[str], aliases: Mapping[str, int] | None = None) -> None:
        self.title, self.classes = title, list(classes)
        counts = Counter(classes)
        self._exact = {name: label for label, name in enumerate(classes) if counts[name] == 1}
        self._loose = dict(aliases or {}) | _unambiguous(classes)

    def find(self, name: str) -> int | None:
        """The label of a class name. `n01440764_tench` and `tench, Tinca tinca` are names too."""
        if name in self._exact:
            return self._exact[name]
        wnid = WNID.match(name)
        return self._loose.get(_plain(wnid[0] if wnid else name.partition(",")[0]))

    def label(self, given: str | int, image: str) -> int:
        if (number := self._number(given)) is None:
            raise StreamsError(
                f"{given!r}, the class of {image}, is not one of {self.title}'s ({some(self.classes)}).\n"
                "Rename or remove it, or build your own classes with the folder dataset."
            )
        if not 0 <= number < len(self.classes):
            raise StreamsError(
                f"{image} has label {number}, but {self.title}'s labels run from 0 to {len(self.classes) - 1}.\n"
                "If they count from 1, pass --first-label 1. Otherwise check that this is the dataset you named."
            )
        return number

    def visible(self, name: str) -> int:
        """The label of a class named in --classes."""
        if (label := self._number(name)) is None or not 0 <= label < len(self.classes):
            raise StreamsError.unknown("class", name, self.classes)
        return label

    def _number(self, given: str | int) -> int | None:
        label = self.find(given) if isinstance(given, str) else None
        number = as_number(given) if label is None else label
        if number is None and len(twins := [at for at, name in enumerate(self.classes) if name == given]) > 1:
            raise StreamsError(f"Classes {some(twins)} are all named {given!r}. Give the one you mean by its number.")
        return number

    def labels(
        self, given: Sequence[str | int], images: Sequence[str], names: Sequence[str] | None = None
    ) -> list[int]:
        """Each image's label. With `names`, a number is an index into them, whose order need not be ours."""
        examples = dict(zip(given[::-1], images[::-1], strict=True))  # the first image of each
        if not names or list(names) == self.classes:
            meaning = {token: self.label(token, examples[token]) for token in dict.fromkeys(given)}
            return [meaning[token] for token in given]
        declared, kept = LabelSpace("the source", names), self._kept_places(names)
        indexes, meaning, taken = declared.labels(given, images), {}, dict[int, int]()
        for index, token in dict(zip(indexes, given, strict=True)).items():
            meaning[index] = label = self.label(index if index in kept else names[index], examples[token])
            if (other := taken.setdefault(label, index)) != index:
                raise StreamsError(
                    f"The source's classes {other} and {index} are both named as {self.title}'s "
                    f"{self.classes[label]}. Rename one."
                )
        return [meaning[index] for index in indexes]

    def _kept_places(self, names: Sequence[str]) -> set[int]:
        """English names vary and repeat, so in a list that mostly agrees with ours the rest keep their places.

        The exception is a name that has moved: it is another class's, and is not also in that class's place.
        """
        found = [self.find(name) for name in names]
        settled = {index for index, label in enumerate(found) if label == index}
        if len(settled) <= 0.9 * len(self.classes):
            return set()
        return {index for index, label in enumerate(found) if label is None or label in settled}


def as_number(token: str | int) -> int | None:
    if isinstance(token, int):
        return token
    match = re.fullmatch(r"(-?[0-9]{1,18})([.,]0+)?", token)  # spreadsheets save 3 as 3.0
    return int(match[1]) if match else None


def fixed_space(dataset: Dataset) -> LabelSpace | None:
    """None if the source decides the classes."""
    if not dataset.classes:
        return None
    aliases = _unambiguous([dataset.readable.get(name, name) for name in dataset.classes])
    return LabelSpace((dataset.title or dataset.name).removesuffix("-C"), dataset.classes, aliases)


def own_classes(given: Sequence[str | int], images: Sequence[str], trained: Collection[str | int]) -> list[str]:
    """The classes of a user's own dataset that declares none: by number, or else in sorted order of name.

    A class that only the training split has keeps its place, or every label after it would be one too low.
    """
    tokens = {*given, *trained}
    numbers = {as_number(token) for token in tokens}
    if any(isinstance(token, str) for token in tokens) and numbers != set(range(len(tokens))):
        classes = sorted(map(str, tokens))
        if None not in numbers:
            say(
                f"The class folders are not numbered 0 to {len(classes) - 1}, so they are sorted as text, as "
                f"torchvision does: {some(classes)}. If they count from 1, pass --first-label 1."
            )
        spellings = Counter(map(letters, classes))
        if alike := [repr(name) for name in classes if spellings[letters(name)] > 1]:
            say(f"{some(alike)} differ only in letter case or punctuation; they count as different classes.")
        if untested := [repr(name) for name in sorted(map(str, tokens - set(given)))]:
            say(f"Classes with only training images, which keep their labels: {some(untested)}. Check their spelling.")
        if lone := [repr(name) for name, count in Counter(given).items() if count == 1]:
            say(f"Classes with one image, which take a label like any other: {some(lone)}. Check their spelling.")
    else:
        folders = _folder_names([as_number(token) or 0 for token in given], images)
        classes = numbered_classes({number: str(number) for number in numbers if number is not None} | folders)
        if sorted(tokens) != sorted(tokens, key=lambda token: as_number(token) or 0):
            say("Each class folder's number is its label. torchvision's ImageFolder would put 10 before 2.")
    return classes


def numbered_classes(names: Mapping[int, str], quiet: bool = False) -> list[str]:
    """A name for every label up to the highest. One that no image has is named by its number."""
    if (count := max(names) + 1) > MAX_CLASSES:
        raise StreamsError(f"Label {count - 1:,} is past the limit of {MAX_CLASSES:,} classes. Number classes from 0.")
    if not quiet and (empty := sorted(set(range(count)) - set(names))):
        hint = " If yours count from 1, pass --first-label 1." if 0 in empty else ""
        say(f"No image has label {some(empty)}. Labels count from 0, so the model needs {count} outputs.{hint}")
    return [names.get(label, str(label)) for label in range(count)]


def _folder_names(labels: Sequence[int], images: Sequence[str]) -> dict[int, str]:
    """Name numbered classes after their folders, if each has one of its own."""
    pairs = {(label, parent_folder(image)) for label, image in zip(labels, images, strict=True)}
    folders = dict(pairs)
    worded = all(name and as_number(name) is None for name in folders.values())
    return folders if worded and len(pairs) == len(folders) == len(set(folders.values())) else {}


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", name.casefold()).strip()


def _unambiguous(names: Sequence[str]) -> dict[str, int]:
    counts = Counter(map(_plain, names))
    return {_plain(name): label for label, name in enumerate(names) if counts[_plain(name)] == 1}
