"""Clean images held as arrays: an .npz file, or CIFAR's own Python files."""

import io
import pickle
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from streams.datasets import BUILT_IN, Dataset
from streams.errors import StreamsError, some
from streams.sources.files import is_archive, read_archive, read_member
from streams.sources.labels.listing import Listing
from streams.sources.labels.splits import TRAIN, Splits, column_marks, is_split, kind_of
from streams.sources.pictures import Picture

_ROLES = {"images": re.compile(r"x|data|im(a?ge?)?s?"), "labels": re.compile(r"y|labels?|targets?")}
_MARK_BYTES = 256  # for each image, in an array that could mark its split


def list_npz(path: Path, splits: Splits) -> Listing:
    try:
        with np.load(path, allow_pickle=False) as arrays:
            pairs = _pairs(arrays, path)
            # Beside arrays for testing, the plain ones are for training, and the other way round.
            if "" in pairs and len(pairs) > 1:
                pairs["test" if set(map(kind_of, pairs)) == {None, TRAIN} else TRAIN] = pairs.pop("")
            images, labels = (arrays[key] for key in pairs["" if "" in pairs else splits.one(pairs, path)])
            classes = arrays["classes"].astype(str).tolist() if "classes" in arrays else None
            listing = list_arrays(path, images, labels, classes)
            if "" not in pairs:
                training = [arrays[keys[1]] for name, keys in pairs.items() if kind_of(name) == TRAIN]
                splits.trained |= {label for y in training for label in checked_labels(y, len(y), path)}
                return listing
            marks = column_marks(_columns(arrays, len(images), pairs[""]), path)
    except (ValueError, TypeError, zipfile.BadZipFile, zlib.error, EOFError):
        raise StreamsError(f"{path} is damaged or holds pickled objects. Save plain arrays with numpy.savez.") from None
    if not marks:
        splits.named(path.stem)
        return listing
    rows = splits.rows(marks, path, listing.labels)
    return listing.take(rows)._replace(names=[str(row) for row in range(len(rows))])


def _pairs(keys: Collection[str], path: Path) -> dict[str, tuple[str, str]]:
    """For each split, the keys of its images and labels, such as x_test and y_test. The plain pair is under ""."""
    found: dict[str, dict[str, str]] = defaultdict(dict)
    for key in keys:
        words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=^[XY])(?=[a-z])", " ", key).lower())
        split, rest = " ".join(filter(kind_of, words)), "".join(word for word in words if not kind_of(word))
        for role, pattern in _ROLES.items():
            if pattern.fullmatch(rest) and (split or key == role):
                found[split][role] = key
    pairs = {split: (roles["images"], roles["labels"]) for split, roles in found.items() if len(roles) == len(_ROLES)}
    if not pairs:
        raise StreamsError(f"{path} holds {some(keys, 6)}. It needs arrays named images and labels.")
    return pairs


def _columns(arrays: Any, count: int, taken: Collection[str]) -> Iterator[tuple[str, list[str]]]:
    """The arrays with a value for each image. One of row numbers, such as test_indices, becomes a flag."""
    for key in sorted(set(arrays) - {*taken, "classes"}):
        if arrays.zip.getinfo(f"{key}.npy").file_size > _MARK_BYTES * (count + 1):
            continue
        try:
            values = arrays[key]
        except ValueError:
            if re.search("split|set|train|test|val|fold|partition", key, re.IGNORECASE):
                raise
            continue
        is_flag = values.shape == (count,) and set(values.tolist()) <= {0, 1}
        numbers_rows = re.search("idx|ind|ids|rows", key, re.IGNORECASE) or is_split(key)
        if (kind := kind_of(key)) and numbers_rows and values.dtype.kind in "iu" and not is_flag:
            yield kind, np.isin(np.arange(count), values).astype(str).tolist()
        elif values.shape in [(count,), (count, 1)]:
            yield key, values.ravel().astype(str).tolist()


def list_arrays(where: object, images: np.ndarray, labels: np.ndarray, classes: list[str] | None = None) -> Listing:
    images = _images(np.asarray(images), where)
    rows, checked = [str(row) for row in range(len(images))], checked_labels(np.asarray(labels), len(images), where)
    return Listing(rows, checked, lambda row: Picture(f"row {row} of {where}", np.array(images[row])), classes)


def checked_labels(labels: np.ndarray, count: int, where: object) -> list:
    if labels.shape not in [(count,), (count, 1)]:
        raise StreamsError(
            f"{where} has {count:,} images but labels of shape {labels.shape}. Give one label per image."
        )
    if labels.dtype.kind in "US":
        return labels.ravel().astype(str).tolist()
    if labels.dtype.kind not in "biuf" or not np.array_equal(labels, np.round(labels)) or np.isinf(labels).any():
        raise StreamsError(f"The labels in {where} must be whole numbers or class names.")
    return labels.ravel().astype(int).tolist()


def _images(images: np.ndarray, where: object) -> np.ndarray:
    if images.dtype != np.uint8:
        raise StreamsError(f"The images in {where} are {images.dtype}, whose range is ambiguous. Save them as uint8.")
    if images.ndim == 4 and images.shape[1] in (1, 3) and images.shape[3] > 4:
        images = images.transpose(0, 2, 3, 1)
    if images.ndim == 4 and images.shape[3] == 1:
        images = images[..., 0]
    if images.ndim != 3 and (images.ndim != 4 or images.shape[3] not in (3, 4)):
        raise StreamsError(f"The images in {where} have shape {images.shape}. Save them as N×H×W×3 or N×H×W.")
    return images


class _ArraysOnly(pickle.Unpickler):
    """CIFAR's files are pickles, so allow the few names that a NumPy array needs and no other code."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            "numpy.ndarray": np.ndarray,
            "numpy.dtype": np.dtype,
            "numpy.core.multiarray._reconstruct": np.empty(0).__reduce__()[0],
            "numpy.core.numeric._frombuffer": np.empty(1).__reduce_ex__(5)[0],
            "_codecs.encode": lambda text, _: text.encode("latin1"),
        }
        if (found := allowed.get(f"{module}.{name}".replace("._core.", ".core."))) is None:
            raise pickle.UnpicklingError(f"it would run {module}.{name}")
        return found


def find_cifar_file(path: Path, dataset: Dataset) -> Path | None:
    """The test file that torchvision downloads, or its archive, given it or a folder above it."""
    if path.is_file():
        return path if is_archive(path) or path.name in ("test", "test_batch") else None
    names = [dataset.pickled, *(other.pickled for other in BUILT_IN.values() if other.pickled)]  # to name a mix-up
    return next((file for name in names for file in (path / name, path / Path(name).name) if file.is_file()), None)


def list_cifar_file(path: Path, dataset: Dataset) -> Listing:
    if is_archive(path):
        with read_archive(path) as (archive, members):
            tests = (member for member in members if Path(member.name).name in ("test", "test_batch"))
            data = next((read_member(archive, member) for member in tests), b"")
    else:
        data = path.read_bytes()
    try:
        batch = _ArraysOnly(io.BytesIO(data), encoding="latin1").load()
        batch = {key.decode() if isinstance(key, bytes) else key: value for key, value in batch.items()}
        images = batch["data"].reshape(-1, 3, 32, 32)
        classes = 100 if "fine_labels" in batch else 10
        labels = np.asarray(batch["fine_labels" if classes == 100 else "labels"])
    except (pickle.UnpicklingError, EOFError, KeyError, ValueError, TypeError, AttributeError) as error:
        raise StreamsError(f"{path} holds no CIFAR test set ({error}). Download it again.") from None
    if classes != len(dataset.classes):
        raise StreamsError(f"{path} is the test set of CIFAR-{classes}, not {dataset.name}. Name the other dataset.")
    return list_arrays(path, images, labels)
