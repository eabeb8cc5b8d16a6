"""A recorded stream may show only some of a model's classes. Its labels then become the model's own numbers."""

from collections.abc import Sequence
from pathlib import Path

import streams
from adapters.errors import AdaptersError, caution
from adapters.models.loading.opened import Opened
from adapters.models.order.lists import saved_lists
from adapters.models.order.names import matched

# A build that does not know the model's classes takes these labels for marks.
_MARKS = {"unknown": ("unknown", "ood"), "unlabelled": ("none", "na", "n/a", "null", "unlabelled", "unlabeled")}


def in_models_numbers(
    benchmark: streams.Benchmark, opened: Opened, weights: Path | None, count: int
) -> streams.Benchmark:
    """No output is dropped, as the deployed model had all `count` of them."""
    classes, words, shown = benchmark.classes, benchmark.class_names, benchmark.present_classes
    if opened.is_prompted:
        caution(
            f"The model was made for only the {len(classes):,} classes of the stream. "
            "For all of them to compete, build with a classes.txt beside the log."
        )
        return benchmark
    saved = (names for lists in saved_lists(weights, opened.folder, {*classes, *words}) for names in lists.values())
    names = next((list(each) for each in (*saved, opened.class_names or ()) if len(each) == count), None)
    _refuse_marked_classes(benchmark, names or ())
    found = matched(names, classes, words) if names and classes else {}
    found = {label: found[label] for label in shown if label in found and not classes[label].isdecimal()}
    if benchmark.manifest.open_classes == "numbers" and len(found) < len(shown):
        if shown[-1] >= count:
            raise AdaptersError(
                f"The stream has label {shown[-1]}, but the model's outputs are 0 to {count - 1}.\n"
                "If the labels count from 1, build with --first-label 1. For a frame of no known class, write unknown."
            )
        found = {label: label for label in shown}
    elif shown and not names:
        if count == len(classes):
            return benchmark  # it shows them all, so they are in sorted order like any other source's
        raise AdaptersError(
            f"The stream names {len(classes):,} classes, and the model has {count:,} outputs without names.\n"
            "List the model's classes in classes.txt, beside --weights or beside the log. "
            "Or label by number, or build with the model's dataset in place of folder."
        )
    renumbered = benchmark.for_model(names or list(map(str, range(count))), found)
    if foreign := [classes[label] for label in shown if label not in found]:
        caution(f"Labels that are none of the model's classes count as unknown: {', '.join(foreign[:20])}.")
    return renumbered


def _refuse_marked_classes(benchmark: streams.Benchmark, names: Sequence[str]) -> None:
    for mark, words in _MARKS.items():
        is_used = any(getattr(domain, mark) for domain in benchmark.manifest.domains)
        if is_used and (name := next((name for name in names if name.casefold() in words), None)):
            raise AdaptersError(
                f"The model has a class named {name}, but the stream's frames of that name are marked as {mark}.\n"
                "Build it with the model's classes in classes.txt beside the log."
            )
