"""The images that a method sees before the stream."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

import streams
from adapters.core.adapter import Adapter
from adapters.errors import AdaptersError, caution
from adapters.runs.feed import Feed, as_input, batch_spans

_APART = {
    "clean": "less any that look like a scored image",
    "corrupted": "less any that look like a scored image's corrupted pixels",
    "none": "which are among the scored images",
}


class Calibration:
    """Clean images if the user has given some. Otherwise, where the method allows it, the stream's first."""

    def __init__(self, adapter: Adapter, name: str, benchmark: streams.Benchmark, source: Path | None) -> None:
        self._adapter, self._wanted = adapter, adapter.calibration_images
        self._longest = max(domain.length for domain in benchmark.manifest.domains)
        self._images: np.ndarray | None = None
        self._labels: np.ndarray | None = None
        self._lasts = type(adapter).calibrate is Adapter.calibrate  # one that a user overrides may not outlast a reset
        self._saved: Path | None = adapter.options.class_statistics if adapter.pan else None
        labelled = "source labels" in adapter.needs or bool(adapter.pan and not self._saved)
        self._claim = ""
        if source and (count := adapter.takes_source_images if labelled else self._wanted):
            found = streams.source_images(benchmark, source, count, labelled)
            self._images, self._labels = found.images, found.labels
            # The exact number can differ by seed, and seeds whose results say different things are not averaged.
            self._claim = (
                f"up to {found.offered} clean images{', labelled' if labelled else ''}, {_APART[found.apart_from]}"
            )
            if lacking := found.offered - len(found.images):
                caution(f"{lacking:,} of the {found.offered:,} clean images look like scored ones, and were left out.")
            if found.labels is not None and (kept := adapter.options.kept_outputs) is not None:
                self._keep(found.images, found.labels, kept)
        elif "source images" in adapter.needs:
            raise AdaptersError(
                f"{name} needs {'labelled ' if labelled else ''}source images. Give --clean-images PATH."
            )

    @property
    def uses_source(self) -> bool:
        return self._images is not None or self._saved is not None

    @property
    def digest(self) -> str | None:
        arrays = [array.tobytes() for array in (self._images, self._labels) if array is not None]
        arrays += [self._saved.expanduser().read_bytes()] if self._saved else []
        return hashlib.sha256(b"".join(arrays)).hexdigest() if arrays else None

    @property
    def description(self) -> str | None:
        if self._images is not None:
            return self._claim
        count = min(self._wanted, self._longest)
        substitute = f"substitute: the stream's first {count} images, shifted and unlabelled" if count else None
        return "; ".join(filter(None, [substitute, "saved class statistics" if self._saved else None])) or None

    def before_run(self) -> None:
        if self._images is not None and self._lasts:
            self._on_source(self._images)

    def after_reset(self, stream: Feed) -> None:
        if self._images is None and self._wanted:
            self._adapter.calibrate(stream.batches(self._spans(min(self._wanted, len(stream)))))
        elif self._images is not None and not self._lasts:
            self._on_source(self._images)

    def _on_source(self, images: np.ndarray) -> None:
        spans = self._spans(len(images))
        batches = (as_input(torch.from_numpy(images[span]).to(self._adapter.device)) for span in spans)
        if self._labels is None:
            self._adapter.calibrate(batches)
        else:
            self._adapter.calibrate(zip(batches, (torch.from_numpy(self._labels[span]) for span in spans), strict=True))

    def _spans(self, length: int) -> list[slice]:
        return batch_spans(length, self._adapter.options.batch_size, self._adapter.predictor.smallest_batch)

    def _keep(self, images: np.ndarray, labels: np.ndarray, kept: Sequence[int]) -> None:
        rows = np.isin(labels, kept)
        self._images, self._labels = images[rows], np.searchsorted(kept, labels[rows])
