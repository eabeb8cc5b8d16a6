"""What the user chooses of a report: its rows, their names, the metrics and the size of its figures."""

from collections.abc import Collection, Mapping, Sequence

from boltons.iterutils import redundant, unique

from adapters.errors import AdaptersError
from adapters.report.labels import NEVER_BEGAN, Label
from adapters.report.layout import printable

Size = tuple[float, float | None]  # inches; with no height, what the panels need

_INCHES = (2, 30)
_NEVER_HIDDEN = ("oracle", "sampled", NEVER_BEGAN)


def named(word: str, labels: Collection[Label]) -> list[Label]:
    """`tent+la` is each variant of TENT with LA, and a whole label is itself. Case and spaces do not count."""
    found = [label for label in labels if _plain(word) in (_plain(label.full), _plain(label._replace(detail="").full))]
    if not found:
        raise AdaptersError.unknown("row", word, unique(label.full for label in labels))
    return found


def exactly(word: str, labels: Collection[Label]) -> list[Label]:
    """The same, but a word that is some row's whole label, such as `tent`, is that row alone."""
    return spelt_out([word], labels) or named(word, labels)


def spelt_out(words: Sequence[str], labels: Collection[Label]) -> list[Label]:
    return [label for label in labels if _plain(label.full) in map(_plain, words)]


def chosen_rows(words: Sequence[str], labels: Collection[Label]) -> list[Label]:
    """In the order asked for."""
    return unique(label for word in words for label in named(word, labels)) or list(labels)


def renamed(names: Mapping[str, str], labels: Collection[Label]) -> dict[Label, Label]:
    """A method's new name keeps its parts and details. A whole label's replaces all but its warnings."""
    result = {label: label for label in labels}
    methods = {_plain(label.method) for label in labels}
    for word, name in sorted(names.items(), key=lambda pair: _plain(pair[0]) not in methods):
        if not (name := printable(name).strip()):
            raise AdaptersError(f"The name for {word} is empty. Give --name {word}=TEXT.")
        if _plain(word) in methods:
            family = (label for label in labels if _plain(label.method) == _plain(word))
            result |= {label: label._replace(method_shown=name) for label in family}
        else:
            for label in exactly(word, labels):
                details = [detail.partition("=")[0] for detail in label.detail.split(", ")]
                kept = ", ".join(each for each in _NEVER_HIDDEN if each in details and each not in name.lower())
                result[label] = result[label]._replace(shown=f"{name} ({kept})" if kept else name)
    if twice := redundant(map(str, result.values())):
        raise AdaptersError(f"Two rows would be called {twice[0]}. Give each its own --name, by its whole label.")
    return result


def figure_size(text: str) -> Size:
    try:
        width, *height = sides = [float(side) for side in text.lower().replace("×", "x").split("x", 1)]
    except ValueError:
        sides = []
    if not sides or not all(_INCHES[0] <= side <= _INCHES[1] for side in sides):
        raise AdaptersError(
            f"--figure-size is WIDTH or WIDTHxHEIGHT in inches from {_INCHES[0]} to {_INCHES[1]}, not {text!r}."
        )
    return width, height[0] if height else None


def _plain(text: str) -> str:
    return "".join(text.lower().split())
