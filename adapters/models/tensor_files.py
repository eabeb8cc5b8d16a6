"""Reading the tensors in a stranger's file, without running anything that is in it."""

import json
import pickle
import re
import zipfile
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from adapters.errors import AdaptersError

MAX_NESTING = 6

_RUNS_CODE = re.compile(r"(os|posix|nt|sys|subprocess|_?io|shutil|socket)\.|builtins\.(eval|exec|open|__import__)$")
# A file from before PyTorch 1.6 cannot be asked which classes it names. These are the usual ones.
_USUAL_CLASSES = ["argparse.Namespace", "numpy.core.multiarray.scalar", "numpy.dtype"]
_DAMAGE = (
    pickle.UnpicklingError,
    safetensors.SafetensorError,
    RuntimeError,
    EOFError,
    LookupError,
    ValueError,
    TypeError,
)


class _Blank:
    """Stands in for a class that a checkpoint names, such as that of a script's arguments."""

    def __new__(cls, *_: Any) -> Any:
        return OrderedDict()  # the safe unpickler can give it both items and attributes


class _Opaque:
    """The same for NumPy's objects, whose state is a tuple. NumPy's own unpickling can be made to read any address."""

    _state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.code = arguments[0] if arguments else None  # of a dtype, such as "U5"

    def __setstate__(self, state: Any) -> None:
        self._state = state

    def tolist(self) -> list[Any] | None:
        """An array's values, flattened."""
        match self._state:
            case (_, _, _, _, list(objects)):
                return objects
            case (_, _, _Opaque(code=str(code)), _, bytes(data)):
                with suppress(TypeError, ValueError):
                    return np.frombuffer(data, code).tolist()
        return None


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Every tensor in the file's nested dictionaries, under its keys joined by dots."""
    with _readably(path):
        content = safetensors.torch.load_file(path) if path.suffix == ".safetensors" else _unpickle(path)
    if not (tensors := dict(_flattened(content, "", set()))):
        raise AdaptersError(f"{path} holds no state dict. If it holds a whole model, save that model's state_dict().")
    return tensors


def read_entries(path: Path) -> dict[str, Any]:
    """What the file holds beside its weights. An object, such as a script's arguments, comes as a dictionary."""
    with _readably(path):
        if path.suffix != ".safetensors":
            content = _unpickle(path, lazily=True)
            entries = content.items() if isinstance(content, Mapping) else ()
            return {name: value | vars(value) if type(value) is OrderedDict else value for name, value in entries}
        with safetensors.safe_open(path, "pt") as file:
            texts = file.metadata() or {}
    for name, text in texts.items():
        with suppress(ValueError):
            texts[name] = json.loads(text)
    return texts


def tables_in(content: Any, depth: int = 4) -> Iterator[Mapping[Any, Any]]:
    """A dictionary and those nested in it, the outermost first."""
    level = [content]
    for _ in range(depth):
        tables = {id(each): each for each in level if isinstance(each, Mapping)}.values()
        yield from tables
        level = [inner for each in tables for value in each.values() for inner in _items_of(value)]


def _items_of(value: Any) -> list[Any]:
    """A list may hold dictionaries, as that of a config's transforms does."""
    if type(value) is OrderedDict:  # an object's attributes
        return [value | vars(value)]
    return value[:100] if isinstance(value, list) else [value]


@contextmanager
def _readably(path: Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        if "legacy .tar" in str(error):
            raise AdaptersError(
                f"{path} is in PyTorch's legacy tar format, which cannot be read safely.\n"
                "If you trust it, load it with torch.load(weights_only=False) and save it again."
            ) from None
        raise AdaptersError(
            f"{path} is damaged, or holds more than tensors and would run code when loaded.\n"
            "Save the model's state_dict() alone, or as safetensors."
        ) from None


def _unpickle(path: Path, lazily: bool = False) -> Any:
    names = _USUAL_CLASSES
    if is_zip := zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if any(name.endswith("/constants.pkl") for name in archive.namelist()):
                raise AdaptersError(f"{path} is a TorchScript program, not weights. Save its state_dict() instead.")
        names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    stand_ins: Any = [(_Opaque if n.startswith("numpy.") else _Blank, n) for n in names if not _RUNS_CODE.match(n)]
    with torch.serialization.safe_globals(stand_ins):
        return torch.load(path, map_location="cpu", weights_only=True, mmap=lazily and is_zip)


def _flattened(content: Any, prefix: str, seen: set[int]) -> Iterator[tuple[str, Tensor]]:
    if not isinstance(content, Mapping) or id(content) in seen or prefix.count(".") > MAX_NESTING:
        return
    seen.add(id(content))
    for key, value in content.items():
        if isinstance(value, Tensor):
            yield f"{prefix}{key}", value
        else:
            yield from _flattened(value, f"{prefix}{key}.", seen)
