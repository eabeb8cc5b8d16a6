"""The names of a model's outputs, in the forms in which people save them."""

import csv
import json
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from adapters.errors import caution, first_line
from adapters.models.tensor_files import read_entries, tables_in

MAX_BYTES = 4 * 2**20
ClassLists = dict[str, list[str]]  # by where each was found

_KEYS = ("class_names", "classes", "label_names", "id2label", "label2id", "class_to_idx", "idx_to_class", "CLASSES")
_HOLDERS = ("pretrained_cfg", "config", "cfg", "args", "hyper_parameters", "meta", "dataset_meta")
_STEM = re.compile(
    r"(.+[._-])?((id|idx|index)(2|_to_))?(class(es)?|labels?|synsets?|categories)"
    r"([._-]?(names?|list|map(ping)?|index|indices|words)|(2|_to_)(id|idx|index))?",
    re.IGNORECASE,
)
_SUFFIXES = (".txt", ".names", ".csv", ".tsv", ".json", ".yaml", ".yml")
_HEADING = re.compile(r"((class|label|category)(es|s)?[ _]?)?(id|idx|index|names?|number)?", re.IGNORECASE)


def saved_lists(weights: Path | None, folder: Path | None, known: Collection[str]) -> Iterator[ClassLists]:
    """Those in the weights file, then in a config beside it, then in the weights' own files, then in other files."""
    entries = read_entries(weights) if weights else {}
    if weights and (names := names_in(entries)):
        yield {weights.name: names}
    if not (home := weights.parent if weights else folder):
        return
    files = sorted(file for file in home.iterdir() if file.suffix in _SUFFIXES and _STEM.fullmatch(file.stem))
    own = [file for file in files if weights and re.match(rf"{re.escape(weights.stem)}[._-](?!\d)", file.name)]
    if class_map := _get(entries.get("args"), "class_map"):  # timm's flag
        own.append(home / Path(str(class_map)).name)
    for group in ([home / "config.json"], own, [file for file in files if file not in own]):
        yield {file.name: names for file in group if (names := _read(file, known))}


def names_in(holder: Any) -> list[str] | None:
    """Those that a checkpoint, a config or a module has under one of the usual keys."""
    sections = [_get(holder, name) for name in _HOLDERS]
    for table in (holder, *sections, *(inner for section in sections for inner in tables_in(section))):
        for key in _KEYS:
            if names := _listed(_get(table, key)):
                return names
    return None


def _get(holder: Any, key: str) -> Any:
    return holder.get(key) if isinstance(holder, Mapping) else getattr(holder, key, None)


def _listed(given: Any) -> list[str] | None:
    """From a list, or a table either way round. Names that only repeat the outputs' numbers are none."""
    if hasattr(given, "tolist"):
        given = given.tolist()
    if isinstance(given, Mapping):
        is_by_name = all(isinstance(value, int) for value in given.values())
        pairs = [(str(value), key) if is_by_name else (str(key), value) for key, value in given.items()]
        if not all(number.isdecimal() for number, _ in pairs):
            return None
        numbered = {int(number): name for number, name in pairs}
        first = min(numbered, default=0)
        given = [numbered.get(first + at) for at in range(len(pairs))] if first < 2 else None
    if not isinstance(given, list | tuple):
        return None
    given = [" ".join(map(str, name)) if isinstance(name, list | tuple) else name for name in given]  # [wnid, word]
    if not all(isinstance(name, str | int) for name in given):
        return None
    names = [str(name).strip() for name in given]
    return None if all(name in (str(at), f"LABEL_{at}") for at, name in enumerate(names)) else names


def _read(file: Path, known: Collection[str]) -> list[str] | None:
    if not file.is_file() or file.stat().st_size > MAX_BYTES:
        return None
    try:
        content = _content(file, known)
    except (ValueError, yaml.YAMLError, csv.Error) as error:
        caution(f"{file.name} cannot be read, so it names none of the model's outputs. {first_line(error)}")
        return None
    return names_in(content) or (None if file.stem == "config" else _listed(content))


def _content(file: Path, known: Collection[str]) -> Any:
    text = file.read_text(encoding="utf-8-sig")
    if file.suffix == ".json":
        return json.loads(text)
    if file.suffix in (".yaml", ".yml") or text.lstrip().startswith(("[", "{")):  # also what Python prints
        content = yaml.safe_load(text)
        return content.get("names", content) if isinstance(content, dict) else content
    lines = [line.strip() for line in text.splitlines() if line.strip(" \t,;") and not line.startswith("#")]
    if all(line in known for line in lines):  # then a number in a line is part of the name
        return lines
    if len(lines) == 1:
        return next(csv.reader(lines))
    if all(map(_HEADING.fullmatch, re.split(r'\s*[",;\t]+\s*', lines[0]))):
        del lines[0]
    for pattern in (r"(?P<at>\d+)[\s,;:]+(?P<name>.+)", r"(?P<name>.+?)[\s,;:]+(?P<at>\d+)"):
        table = {match["at"]: match["name"].strip('"') for line in lines if (match := re.fullmatch(pattern, line))}
        if len(table) == len(lines) < 2 * len(set(table.values())) and _listed(table):
            return table
    return [line.strip('"') for line in lines]
