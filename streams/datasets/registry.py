"""Finding a dataset: built in, registered by an installed package, or named as `file.py:DATASET`."""

import importlib
import importlib.metadata
import os
import pkgutil
import runpy
from functools import cache

from streams.datasets import builtin
from streams.datasets.definition import Dataset
from streams.errors import StreamsError

ENTRY_POINTS = "tta_streams.datasets"

_FILES = [f"{builtin.__name__}.{file.name}" for file in pkgutil.iter_modules(builtin.__path__)]
BUILT_IN: dict[str, Dataset] = {module.DATASET.name: module.DATASET for module in map(importlib.import_module, _FILES)}


def installed() -> dict[str, str]:
    """The `module:name` of each dataset that a package registers. None of them is imported."""
    entries = (entry for package in importlib.metadata.distributions() for entry in package.entry_points)
    return {entry.name: entry.value for entry in entries if entry.group == ENTRY_POINTS and entry.name not in BUILT_IN}


def locate(name: str) -> str:
    """What a user typed, as a built-in name or as a reference that holds from any folder."""
    where, colon, attribute = name.rpartition(":")
    if colon:
        return f"{os.path.abspath(os.path.expanduser(where))}:{attribute}" if where.endswith(".py") else name
    if name.endswith(".py"):
        raise StreamsError(f"Name the Dataset in that file too, as in {name}:DATASET.")
    if name.replace("-", "_") in BUILT_IN:
        return name.replace("-", "_")
    if name not in (others := installed()):
        raise StreamsError.unknown("dataset", name, [*BUILT_IN, *others])
    return others[name]


def open_dataset(name: str) -> Dataset:
    """Only a reference runs code, and no stored file can hold one. Any other unknown name gives a blank one."""
    if ":" not in name:
        return BUILT_IN.get(name) or Dataset(name)
    where, _, attribute = name.rpartition(":")
    if where.endswith(".py") and not os.path.isfile(where):
        raise StreamsError(f"{where} does not exist.")
    return _load(where, attribute, os.stat(where).st_mtime_ns if where.endswith(".py") else 0)


@cache
def _load(where: str, attribute: str, _edited: int) -> Dataset:
    try:
        names = runpy.run_path(where) if where.endswith(".py") else vars(importlib.import_module(where))
    except StreamsError:
        raise
    except Exception as error:
        raise StreamsError(f"Cannot load {where}: {type(error).__name__}: {error}") from None
    if not isinstance(dataset := names.get(attribute), Dataset):
        raise StreamsError(f"{where} has no streams.Dataset named {attribute}. Define one: {attribute} = Dataset(...).")
    if dataset.name in BUILT_IN:
        raise StreamsError(f"{dataset.name} is a built-in dataset. Give the one in {where} a name of its own.")
    return dataset
