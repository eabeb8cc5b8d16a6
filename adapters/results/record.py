"""The record on disk: every prediction of a run, the cost of every step, and its trajectory. It needs no torch."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from boltons.iterutils import chunked

import streams
from adapters.errors import AdaptersError
from adapters.results.unfinished import UNFINISHED

PREDICTIONS, STEPS, TRAJECTORY = "predictions.parquet", "steps.parquet", "trajectory.parquet"
SCHEMAS = {
    PREDICTIONS: pa.schema(
        {
            "domain": pa.string(),
            "split": pa.string(),  # stream or holdout
            "step": pa.int32(),  # the step that made the prediction, or after which the hold-out was scored
            "position": pa.int32(),  # in the stream, or in the hold-out
            "id": pa.string(),
            "label": pa.int32(),
            "visible": pa.bool_(),  # whether the stream showed this label's class at the time
            "prediction": pa.int32(),
            "confidence": pa.float32(),  # the probability of the prediction
            "log_prob": pa.float32(),  # of the label, and null for a frame without a class
            "logsumexp": pa.float32(),  # of the logits, and null unless the stream has such frames
        }
    ),
    STEPS: pa.schema(
        {
            "domain": pa.string(),
            "step": pa.int32(),
            "images": pa.int32(),
            "seconds": pa.float32(),
            "peak_bytes": pa.int64(),
            "forward": pa.int32(),
            "backward": pa.int32(),
        }
    ),
    TRAJECTORY: pa.schema({"domain": pa.string(), "step": pa.int32(), "state": pa.large_binary()}),  # safetensors
}
_PIECES_AT_ONCE = 32  # so that a very long stream is never in memory whole
_ENCODINGS = {"position": "DELTA_BINARY_PACKED"}
_ENCODINGS |= dict.fromkeys(["confidence", "log_prob", "logsumexp"], "BYTE_STREAM_SPLIT")


class Pieces:
    """The record of an unfinished run. Each evaluation point's piece is written before its checkpoint."""

    def __init__(self, out: Path, key: str) -> None:
        self._out, self._key = out, key

    def write(self, name: str, domain: str, step: int, table: pa.Table) -> None:
        path = self._path(name, domain, step)
        path.parent.mkdir(parents=True, exist_ok=True)
        with streams.open_atomically(path) as file:
            pq.write_table(table, file)

    def join(self, points: Mapping[str, Sequence[int]]) -> None:
        """Write the record, given each domain's evaluation steps. A file that lacks a piece is not written at all."""
        for name, schema in SCHEMAS.items():
            paths = [[self._path(name, domain, step) for step in steps] for domain, steps in points.items()]
            if not all(path.exists() for domain in paths for path in domain):
                continue  # the run began without a record, or its state is too large to keep
            with _writer(self._out / name, self._key) as writer:
                for some in (some for domain in paths for some in chunked(domain, _PIECES_AT_ONCE)):
                    tables = [schema.empty_table(), *map(_read, some)]  # an earlier run's rows may lack a column
                    writer.write_table(pa.concat_tables(tables, promote_options="default"))

    def _path(self, name: str, domain: str, step: int) -> Path:
        return self._out / UNFINISHED / self._key[:16] / f"{domain}.{step}.{name}"


def copy_record(source: Path, source_key: str, domains: Sequence[str], out: Path, key: str) -> None:
    for name in SCHEMAS:
        if (source / name).exists():
            with _writer(out / name, key) as writer:
                for domain in domains:
                    writer.write_table(read_domain(source / name, source_key, domain))


@contextmanager
def _writer(path: Path, key: str) -> Iterator[pq.ParquetWriter]:
    schema = SCHEMAS[path.name]
    encodings = {column: way for column, way in _ENCODINGS.items() if column in schema.names}
    with (
        streams.open_atomically(path) as file,
        pq.ParquetWriter(
            file,
            schema.with_metadata({"key": key}),
            compression="zstd",
            use_dictionary=[column for column in schema.names if column not in (*encodings, "state")],
            column_encoding=encodings,
        ) as writer,
    ):
        yield writer


def _read(path: Path) -> pa.Table:
    try:
        with pq.ParquetFile(path) as file:
            return file.read(use_threads=False)
    except (pa.ArrowException, OSError):
        raise AdaptersError(f"{path} is damaged. Delete it to finish the run without a record.") from None


def read_domain(path: Path, key: str, domain: str, **options: Any) -> pa.Table:
    """One domain's rows from a file of the run with this key. `options` are those of pyarrow's `read_table`."""
    try:
        table = pq.read_table(path, filters=[("domain", "=", domain)], **options)
    except (pa.ArrowException, OSError):
        raise AdaptersError(f"{path} is damaged. Move it away to use the result without it.") from None
    if (table.schema.metadata or {}).get(b"key") != key.encode():
        raise AdaptersError(f"{path} is the record of another run. Move it away to use the result without it.")
    return table.replace_schema_metadata()
