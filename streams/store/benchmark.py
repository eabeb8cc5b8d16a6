"""Reading a built benchmark."""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

import numpy as np

from streams.datasets import Dataset
from streams.errors import StreamsError
from streams.plan import Domain, Item, Phase
from streams.plan.chance import ranked
from streams.store.index import IMAGES, ORDER, Location, read_index
from streams.store.manifest import MANIFEST, Manifest
from streams.store.samples import Samples, Transform

SAMPLED_IMAGES = 64


class Benchmark:
    """A benchmark folder. A file is checked against the manifest before anything is served from it.

    `fetch`, for a remote benchmark, brings the named files into the folder.
    """

    def __init__(
        self, path: Path, domains: Sequence[str] | None = None, fetch: Callable[[list[str]], None] | None = None
    ) -> None:
        self.path = path.absolute()
        self.manifest = Manifest.read(path / MANIFEST)
        self._fetch = fetch
        self._checked: dict[str, tuple[int, ...]] = {}
        wanted = [self.manifest.domain(name) for name in domains or ()] or self.manifest.domains
        self.domains = [domain.name for domain in self.manifest.domains if domain in wanted]

    def __repr__(self) -> str:
        return f"<Benchmark {self.manifest.settings.slug} {self.fingerprint}>"

    @property
    def fingerprint(self) -> str:
        return self.manifest.fingerprint

    @property
    def identifier(self) -> str:
        """The one thing to cite: it covers the plan, as the fingerprint does, and every image's bytes."""
        return self.manifest.identifier

    @property
    def dataset(self) -> Dataset:
        return self.manifest.record

    @property
    def default_model(self) -> str | None:
        return self.dataset.default_model

    @property
    def masks_outputs(self) -> bool:
        """Whether the field scores this dataset over the outputs of `present_classes` alone."""
        return bool(self.dataset.subset)

    @property
    def class_names(self) -> list[str]:
        """`classes` in words, for prompts and captions."""
        readable = self.dataset.readable
        return [readable.get(name, name).replace("_", " ") for name in self.classes]

    @property
    def present_classes(self) -> list[int]:
        """The labels that are scored or streamed."""
        return sorted({*self._scored_counts, *self.visible_classes})

    @property
    def source_digest(self) -> str:
        """The same for every seed. It covers the source's class names, class sizes and image form, not its pixels."""
        manifest = self.manifest
        form = [manifest.classes, manifest.origin, manifest.nonstandard, manifest.image_size, manifest.image_format]
        return hashlib.sha256(json.dumps([*form, sorted(self._scored_counts.items())]).encode()).hexdigest()[:16]

    @property
    def image_digests(self) -> dict[str, str]:
        """Of a few images, chosen so that two seeds share some. Empty if we corrupted them, which takes a seed."""
        if self.manifest.origin == "corrupted" and self.manifest.settings.corrupted:
            return {}
        _, locations = self._index(self.domains[0])
        digests = {f"{item.shift.name}/{item.source_id}": place.sha256[:8] for item, place in locations.items()}
        return {name: digests[name] for name in ranked(digests, 0, "sample")[:SAMPLED_IMAGES]}

    @cached_property
    def _scored_counts(self) -> Counter[int]:
        """Corruptions share their images, so one of them tells all."""
        domains = self.domains if self.manifest.settings.natural else self.domains[:1]
        return Counter(item.label for domain in domains for item in self._index(domain)[0].holdout)

    @property
    def classes(self) -> list[str]:
        """The name of each label in the full label space."""
        return list(self.manifest.classes)

    @property
    def visible_classes(self) -> list[int]:
        """The labels that the stream ever shows. `phases` says when."""
        return self.manifest.visible_classes

    @property
    def scored_every(self) -> int | None:
        """Positions between evaluation points under the authors' protocol, where `holdout` is the whole domain."""
        return self.manifest.scored_every

    def phases(self, domain: str) -> list[Phase]:
        return list(self.manifest.domain(domain).phases)

    def resets_before(self, domain: str) -> bool:
        """Whether the model returns to its source state before this domain's stream."""
        return self.manifest.domain(domain).reset

    def stream(self, domain: str, transform: Transform | None = None) -> Samples:
        plan, locations = self._rows(domain)
        split = "stream" if self.manifest.settings.layout == "sequence" else "pool"
        return self._samples(domain, split, plan.pool, plan.order, locations[: len(plan.pool)], transform)

    def holdout(self, domain: str, transform: Transform | None = None) -> Samples:
        plan, locations = self._rows(domain)
        order = np.arange(len(plan.holdout))
        return self._samples(domain, "holdout", plan.holdout, order, locations[len(plan.pool) :], transform)

    def _index(self, domain: str) -> tuple[Domain, dict[Item, Location]]:
        """For an image's size and hash, which are the same in both splits."""
        plan, locations = self._rows(domain)
        return plan, dict(zip(plan.pool + plan.holdout, locations))

    def _rows(self, domain: str) -> tuple[Domain, list[Location]]:
        record = self.manifest.domain(domain)
        self._require([f"{domain}/{IMAGES}", f"{domain}/{ORDER}"])
        return read_index(self.path / domain, record)

    def _samples(
        self,
        domain: str,
        split: str,
        items: list[Item],
        order: np.ndarray,
        locations: list[Location],
        transform: Transform | None,
    ) -> Samples:
        self._require(path for path in self.manifest.files if path.startswith(f"{domain}/{split}-"))
        return Samples(self.path / domain, split, items, order, locations, self.manifest.image_size, transform)

    def _require(self, paths: Iterable[str]) -> None:
        """Checked here rather than on first read, so that a DataLoader's workers do not each hash every shard."""
        paths = list(paths)
        if self._fetch:
            self._fetch(paths)
        with ThreadPoolExecutor() as threads:
            for fault in filter(None, threads.map(self._fault, paths)):
                absent = not (self.path / paths[0]).parent.exists()
                hint = " If you pulled only some domains, name them with --domain." * absent
                raise StreamsError(f"{fault}. Fetch or build the benchmark again.{hint}")

    def _fault(self, path: str) -> str | None:
        file = self.path / path
        if path not in self.manifest.files:
            return f"{file} is not in the manifest"
        stat = file.stat() if file.exists() else None
        state = (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) if stat else ()
        if self._checked.get(path) != state and (fault := self.manifest.files[path].fault(file)):
            return f"{file} {fault}"
        self._checked[path] = state
        return None
