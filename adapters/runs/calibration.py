"""The images that a method sees before the stream."""

import hashlib
from pathlib import Path

import numpy as np
import torch

import streams
from adapters.core.adapter import Adapter
from adapters.core.calibration import images_wanted, students
from adapters.core.session import Session
from adapters.errors import AdaptersError, caution
from adapters.runs.feed import Feed, as_input, spans_for

_APART = {
    "clean": "less any that look like a scored image",
    "corrupted": "less any that look like a scored image's corrupted pixels",
    "none": "which are among the scored images",
}


class Calibration:
    """Clean images if the user has given some. Otherwise, where the method allows it, the stream's first."""

    def __init__(self, session: Session, name: str, benchmark: streams.Benchmark, source: Path | None) -> None:
        self._session, method = session, session.method
        self._method, self._wanted = method, method.calibration_images
        self._longest = max(domain.length for domain in benchmark.manifest.domains)
        self._images: np.ndarray | None = None
        self._labels: np.ndarray | None = None
        self.saved_files = _saved_files(method)
        labelled = any("source labels" in each.needs for each in students(method))
        self._claim = ""
        self.drawn_from: str | None = None
        if source and (count := images_wanted(method)):
            found = streams.source_images(benchmark, source, count, labelled)
            self._images, self._labels, self.drawn_from = found.images, found.labels, found.digest
            # The exact number can differ by seed, and seeds whose results say different things are not averaged.
            self._claim = (
                f"up to {found.offered} clean images{', labelled' if labelled else ''}, {_APART[found.apart_from]}"
            )
            if lacking := found.offered - len(found.images):
                caution(f"{lacking:,} of the {found.offered:,} clean images look like scored ones, and were left out.")
            if found.labels is not None and (kept := method.options.kept_outputs) is not None:
                rows = np.isin(found.labels, kept)
                self._images, self._labels = found.images[rows], np.searchsorted(kept, found.labels[rows])
        elif "source images" in method.assembly.needs:
            raise AdaptersError(
                f"{name} needs {'labelled ' if labelled else ''}source images. Give --clean-images PATH."
            )

    @property
    def uses_source(self) -> bool:
        return self._images is not None or bool(self.saved_files)

    @property
    def digest(self) -> str | None:
        arrays = [array.tobytes() for array in (self._images, self._labels) if array is not None]
        arrays += [file.expanduser().read_bytes() for file in self.saved_files.values()]
        return hashlib.sha256(b"".join(arrays)).hexdigest() if arrays else None

    @property
    def description(self) -> str | None:
        if self._images is not None:
            return self._claim
        claims = [f"saved {name.replace('_', ' ')}" for name in self.saved_files]
        if count := min(self._wanted, self._longest):
            claims.insert(0, f"substitute: the stream's first {count} images, shifted and unlabelled")
        return "; ".join(claims) or None

    def before_run(self) -> None:
        if self._images is None:
            return
        spans = spans_for(self._method, len(self._images))
        batches = (as_input(torch.from_numpy(self._images[span]).to(self._method.device)) for span in spans)
        if self._labels is None:
            self._session.calibrate(batches)
        else:
            self._session.calibrate(zip(batches, (torch.from_numpy(self._labels[span]) for span in spans), strict=True))

    def after_reset(self, stream: Feed) -> None:
        if self._images is None and self._wanted:
            self._session.calibrate(stream.batches(spans_for(self._method, min(self._wanted, len(stream)))))


def _saved_files(method: Adapter) -> dict[str, Path]:
    """By option: the files that stand in for source images, as earlier calibrations saved them."""
    named = (option for part in method.assembly.added for option in part.options)
    return {
        name: value for name, value in named if name not in method.assembly.choices.in_use() and isinstance(value, Path)
    }
