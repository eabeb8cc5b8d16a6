"""A domain's index: its distinct images with where to find them, and the order the stream shows them in."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streams.errors import StreamsError
from streams.plan import Domain, Item
from streams.settings import Shift
from streams.store.manifest import DomainRecord

IMAGES, ORDER = "images.parquet", "order.parquet"

_SCHEMA = pa.schema(
    {
        "split": pa.string(),
        "domain": pa.string(),
        "severity": pa.int8(),
        "source_id": pa.string(),
        "label": pa.int32(),
        "shard": pa.int32(),
        "offset": pa.int64(),
        "size": pa.int32(),
        "sha256": pa.string(),
    }
)


class Location(NamedTuple):
    """Where an image's bytes are, within its split's shards."""

    shard: int
    offset: int
    size: int
    sha256: str


def write_index(folder: Path, domain: Domain, locations: dict[Item, Location]) -> None:
    rows = [
        (split, *item.shift, item.source_id, item.label, *locations[item])
        for split, items in [("stream", domain.pool), ("holdout", domain.holdout)]
        for item in items
    ]
    pq.write_table(pa.table(list(zip(*rows, strict=True)), schema=_SCHEMA), folder / IMAGES, compression="zstd")
    pq.write_table(pa.table({"image": domain.order.astype(np.int32)}), folder / ORDER, compression="zstd")


def read_index(folder: Path, record: DomainRecord) -> tuple[Domain, dict[Item, Location]]:
    mismatch = StreamsError(f"The index in {folder} is not the one its manifest describes. Fetch or build it again.")
    try:
        with pq.ParquetFile(folder / IMAGES) as images, pq.ParquetFile(folder / ORDER) as positions:
            if (images.metadata.num_rows, positions.metadata.num_rows) != (
                record.distinct + record.holdout,
                record.length,
            ):
                raise mismatch
            columns = images.read(_SCHEMA.names, use_threads=False).cast(_SCHEMA).to_pydict()
            order = positions.read(use_threads=False)["image"].cast(pa.int32()).to_numpy()
    except (pa.ArrowException, KeyError, ValueError):
        raise mismatch from None
    shifts = map(Shift, columns["domain"], columns["severity"])
    items = list(map(Item, shifts, columns["source_id"], columns["label"]))
    locations = map(Location, *(columns[name] for name in Location._fields))
    domain = Domain(record.name, record.reset, record.phases, items[: record.distinct], order, items[record.distinct :])
    if domain.digest != record.digest or not np.array_equal(np.unique(order), np.arange(record.distinct)):
        raise mismatch
    return domain, dict(zip(items, locations, strict=True))
