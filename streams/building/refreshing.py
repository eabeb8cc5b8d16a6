"""Keeping a stored benchmark true to its source, without reading the source each time.

A receipt beside the benchmark notes the state of all that the build read. If that has changed, the build is made
again, and only its outcome says whether the benchmark is outdated.
"""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import HfApi
from huggingface_hub.utils import httpx
from pydantic import BaseModel, ValidationError

from streams.building.builder import DifferentBenchmark, Pathish, Places, parse_settings, prepare
from streams.console import say
from streams.datasets import BUILT_IN, Dataset, locate, open_record
from streams.durable import write_atomically
from streams.errors import StreamsError
from streams.locking import locked
from streams.sources.files import files_under
from streams.sources.tables import hub_repository
from streams.store.benchmark import Benchmark
from streams.store.manifest import MANIFEST, Manifest

_READING = ("labels", "split", "first_label")


class Receipt(BaseModel):
    content: str  # of the benchmark
    arguments: str  # a digest of the build's
    record: str  # and of the dataset's record
    arrays: str | None  # and of the images that the record itself supplies
    states: dict[str, str | None]  # of each file, folder or repository that was read

    def is_outdated(self, record: Dataset) -> bool:
        """What has gone has not changed: the benchmark is then all that is left of it."""
        return (
            _record_digest(record) != self.record
            or _arrays_digest(record) not in (None, self.arrays)
            or any(_state(place) not in (None, state) for place, state in self.states.items())
        )


def is_current(dataset: str, out: Pathish, *, source: Places | None = None, **options: Any) -> bool:
    """Whether `refresh` with these arguments would take `out` as it is, without a look at the images."""
    receipt = _receipt(Path(out).expanduser())
    same = receipt and receipt.arguments == _arguments_digest(source, options)
    return bool(receipt and same and not receipt.is_outdated(_record(dataset)))


def refresh(
    dataset: str,
    out: Pathish,
    *,
    source: Places | None = None,
    workers: int | None = None,
    download: bool = False,
    **options: Any,
) -> Benchmark:
    """As `build`, but quick if nothing has changed. An outdated benchmark is moved aside, and a new one built."""
    folder = Path(out).expanduser().absolute()
    if is_current(dataset, folder, source=source, **options):
        return Benchmark(folder)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with locked(folder.with_name(f".{folder.name}.lock")):  # the parts of a job array start together
        if is_current(dataset, folder, source=source, **options):
            return Benchmark(folder)
        receipt = _receipt(folder)
        may_serve = (folder / MANIFEST).exists() and not (receipt and receipt.is_outdated(_record(dataset)))
        try:
            _build(dataset, folder, source, workers, download and not may_serve, options)
        except (StreamsError, FileNotFoundError):
            if not (may_serve and (folder / MANIFEST).exists() and _is_gone(source, options)):
                raise
            say(f"The source of {folder} is not at hand, so the benchmark is used as it is.")
    return Benchmark(folder)


def _build(
    dataset: str, folder: Path, source: Places | None, workers: int | None, download: bool, options: dict[str, Any]
) -> None:
    reading = {name: options[name] for name in _READING if name in options}
    settings = parse_settings(dataset, source, **{name: options[name] for name in options.keys() - reading})
    with prepare(settings, folder, source, confirm=lambda _: download, **reading) as planned:
        remote = [place for place in _places(source, options) if place.startswith("hf://")]
        states = {place: _state(place) for place in [*remote, *sorted(map(os.path.abspath, planned.read))]}
        say(planned.summary())
        try:
            built = planned.write(folder, workers, strict=True)
        except DifferentBenchmark:
            names = (folder.with_name(f"{folder.name}-superseded-{number}") for number in count(1))
            aside = folder.rename(next(name for name in names if not name.exists()))
            say(f"The source or the dataset's record has changed since {folder.name} was built. It is now {aside}.")
            built = planned.write(folder, workers)
    receipt = Receipt(
        content=built.manifest.content,
        arguments=_arguments_digest(source, options),
        record=_record_digest(settings.record),
        arrays=_arrays_digest(settings.record),
        states=states,
    )
    write_atomically(_receipt_file(folder), receipt.model_dump_json().encode())


def _receipt_file(folder: Path) -> Path:
    """Not within the benchmark, whose bytes do not depend on where its source lay."""
    return folder.absolute().with_name(f".{folder.absolute().name}.source.json")


def _receipt(folder: Path) -> Receipt | None:
    try:
        receipt = Receipt.model_validate_json(_receipt_file(folder).read_bytes())
        return receipt if receipt.content == Manifest.read(folder / MANIFEST).content else None
    except (FileNotFoundError, ValidationError, StreamsError):
        return None


def _arguments_digest(source: Places | None, options: Mapping[str, Any]) -> str:
    """A link may since have been pointed elsewhere."""
    targets = [os.path.realpath(place) for place in _places(source, options) if not place.startswith("hf://")]
    return _digest([json.dumps([source, options], sort_keys=True, default=str), *targets])


def _record(dataset: str) -> Dataset:
    return open_record(locate(dataset))


def _record_digest(record: Dataset) -> str:
    """Of its values, which may come from other files than its own. A built-in record never changes."""
    return record.name if record.name in BUILT_IN else _digest(v for v in vars(record).values() if not callable(v))


def _arrays_digest(record: Dataset) -> str | None:
    if not record.arrays or record.name in BUILT_IN:
        return None
    try:
        return _digest(hashlib.sha256(np.asarray(array).tobytes()).digest() for array in record.arrays())
    except FileNotFoundError:
        return None


def _places(source: Places | None, options: Mapping[str, Any]) -> list[str]:
    given = [*(source.values() if isinstance(source, Mapping) else [source]), options.get("labels")]
    return [os.path.expanduser(place) for place in given if place]


def _is_gone(source: Places | None, options: Mapping[str, Any]) -> bool:
    """Without a source of the user's, there are only the released files, and they never change."""
    places = _places(source, options)
    return not places or None in map(_state, places)


def _state(place: str) -> str | None:
    """None if it is not at hand. An empty folder is not, as it may be where a disk was mounted."""
    if place.startswith("hf://"):
        repo, revision = hub_repository(place)
        try:
            return HfApi().dataset_info(repo, revision=revision).sha
        except (OSError, httpx.HTTPError):
            return None
    images, others = files_under(Path(place)) if os.path.isdir(place) else ([""], [])
    paths = (os.path.join(place, name) if name else place for name in images + others)
    stats = [(path, os.stat(path)) for path in paths if os.path.exists(path)]
    return _digest((path, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for path, s in stats) if stats else None


def _digest(facts: Iterable[object]) -> str:
    return hashlib.sha256(repr(list(facts)).encode()).hexdigest()[:16]
