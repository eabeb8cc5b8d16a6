"""Source ids, which must name an image the same way in every form its dataset comes in."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from streams.errors import StreamsError
from streams.sources.files import is_image

_VALIDATION_IMAGE = re.compile(r"ILSVRC2012_val_(\d{8})(_n\d{8})?", re.IGNORECASE)  # the Hub's copy adds the wnid


def text(name: str) -> str:
    """A file name or label as valid Unicode, the same whether macOS or Linux wrote it."""
    return unicodedata.normalize("NFC", name.encode(errors="surrogateescape").decode(errors="backslashreplace"))


def letters(name: str) -> str:
    """A name less its case, spacing and punctuation: `Real World`, `Real_World` and `RealWorld` are alike."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def naturally(name: str) -> list[int | str]:
    """A key that sorts part.2 before part.10."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]


def stem(name: str) -> str:
    base = text(name).rpartition("/")[2]
    base = base.rpartition(".")[0] if is_image(base) else base
    if match := _VALIDATION_IMAGE.fullmatch(base):
        return f"ILSVRC2012_val_{match[1]}"
    return f"{int(base):05d}" if base.isascii() and base.isdigit() else base  # 7.png is row 7


def parent_folder(path: str) -> str:
    return f"/{path}".split("/")[-2]


def catalogue_of(names: Sequence[str], labels: Sequence[int], prefix: str = "") -> dict[str, int]:
    """Each image's label by its id: its file's stem; where stems clash, `label/stem`; and then `label/path`."""
    ids = [stem(name) for name in names]
    first: dict[str, str] = {}
    for source_id, name in zip(ids, names, strict=True):
        if source_id.startswith("ILSVRC2012_val_") and first.setdefault(source_id, name) != name:
            raise StreamsError(f"{first[source_id]} and {name} are the same ImageNet image. Remove one.")
    for longer in (list(ids), [text(name) for name in names]):
        counts = Counter(ids)
        ids = [f"{label}/{long}" if counts[i] > 1 else i for i, label, long in zip(ids, labels, longer, strict=True)]
    if len(set(ids)) < len(ids):
        raise StreamsError(f"Two images have the name {Counter(ids).most_common(1)[0][0]}. Rename one.")
    return {prefix + source_id: label for source_id, label in zip(ids, labels, strict=True)}
