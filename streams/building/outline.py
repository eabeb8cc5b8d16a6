"""What a build will take and give, without making it. Where the data is absent, the standard set's shape will do."""

import time
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np
from PIL import Image

from streams.building.builder import Build, Places, parse_settings, plan_build, prepare
from streams.building.staging import group_items, make_job, render_job, worker_count
from streams.errors import StreamsError
from streams.plan import Catalogue, Domain, Item
from streams.plan.settings import Settings, Shift
from streams.sources import Source
from streams.sources.download import data_directory
from streams.sources.labels import fixed_space
from streams.sources.render import Picture, Rendering
from streams.store.benchmark import Benchmark

MINIATURE_PIXELS = 2_000_000  # in each of its two splits
MINIATURE_IMAGES = 64, 512  # and the fewest and the most that this may be
WRITTEN_BYTES_PER_SECOND = 2e8


class Extent(NamedTuple):
    """Of one domain: positions, distinct images among them, and scored images."""

    name: str
    reset: bool
    length: int
    distinct: int
    holdout: int


class Outline(NamedTuple):
    domains: list[Extent]
    sample: Benchmark  # one that a method can be timed on
    bytes: int = 0
    scratch_bytes: int = 0  # held beside it while it is built
    seconds: float = 0  # to build, without any download
    downloads: tuple[tuple[str, int], ...] = ()  # the names and sizes of archives that are not here yet
    made_up: bool = False  # whether the images are stand-ins, and the sizes typical ones

    @classmethod
    def of(cls, built: Benchmark) -> "Outline":
        extents = [Extent(d.name, d.reset, d.length, d.distinct, d.holdout) for d in built.manifest.domains]
        return cls(extents, built)


def outline(
    dataset: str,
    scratch: str | PathLike[str],
    *,
    source: Places | None = None,
    labels: str | PathLike[str] | None = None,
    split: str | None = None,
    first_label: int = 0,
    workers: int | None = None,
    **settings: Any,
) -> Outline:
    """Of `build` with these arguments. It downloads nothing, and writes only a few images, into `scratch`."""
    parsed, folder, started = parse_settings(dataset, source, **settings), Path(scratch), time.perf_counter()
    try:
        with prepare(parsed, None, source, labels, split, None, first_label) as planned:
            seconds = time.perf_counter() - started + _rendering_seconds(planned, workers or joblib.cpu_count())
            return _outline(planned, folder, *planned.size, seconds)
    except StreamsError:
        if source is not None or not (standard := _standard_source(parsed)):
            raise
    planned, record = plan_build(parsed, standard), parsed.record
    images, each = sum(map(len, group_items(planned.plan, standard))), record.sample_bytes or 0
    absent = [
        (archive.name, archive.size or 0)
        for archive in record.archives_of([parsed.base] if parsed.base else parsed.domain_names)
        if not (data_directory() / record.name / archive.name).exists()
    ]
    made_up = _outline(planned, folder, planned.samples * each, images * each, time.perf_counter() - started)
    return made_up._replace(downloads=tuple(absent), made_up=True)


def _outline(planned: Build, folder: Path, size: int, scratch: int, seconds: float) -> Outline:
    extents = [Extent(d.name, d.reset, len(d.order), len(d.pool), len(d.holdout)) for d in planned.plan]
    height, width = planned.description.image_size
    count = int(np.clip(MINIATURE_PIXELS // (height * width), *MINIATURE_IMAGES))
    miniature = Build(planned.source, [_beginning(planned.plan[0], count)], planned.description).write(folder, 1)
    seconds += (size + scratch) / WRITTEN_BYTES_PER_SECOND
    return Outline(extents, miniature, size, scratch, seconds)


def _beginning(domain: Domain, count: int) -> Domain:
    """The pool is in order of first appearance, so the first positions show its first images."""
    order = domain.order[:count]
    pool = domain.pool[: order.max() + 1]
    return replace(domain, phases=domain.phases[:1], pool=pool, order=order, holdout=domain.holdout[:count])


def _rendering_seconds(planned: Build, workers: int) -> float:
    source, groups = planned.source, group_items(planned.plan, planned.source)

    def timed(some: Sequence[list[Item]]) -> float:
        started = time.perf_counter()
        for items in some:
            render_job(make_job(items, source), source.rendering, 0)
        return (time.perf_counter() - started) / len(some)

    timed(groups[:1])  # which compiles the corruptions
    each = timed(groups[:: max(1, len(groups) // 16)])
    return each * len(groups) / worker_count(source.rendering, sum(map(len, groups)), workers)


def _standard_source(settings: Settings) -> Source | None:
    """As many images as the standard set has, all of them smooth noise. None if there is no such set."""
    record = settings.record
    labels = [label for label, name in enumerate(record.classes) if not record.subset or name in record.subset]
    usual = (record.per_class or 0) * len(labels)
    counts = {name: record.counts.get(settings.base or name, usual) for name in settings.domain_names}
    if not ((space := fixed_space(record)) and record.size and record.sample_bytes and all(counts.values())):
        return None
    size = record.size, record.size

    def catalogue(count: int) -> Catalogue:
        return {f"{number:08d}": labels[number % len(labels)] for number in range(count)}

    def picture(_: Shift, source_id: str) -> Picture:
        coarse = np.random.default_rng(int(source_id)).integers(0, 256, (8, 8, 3), np.uint8)
        return Picture(source_id, np.asarray(Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)))

    catalogues = {count: catalogue(count) for count in set(counts.values())}
    rendering = Rendering(size, "jpg" if record.size >= 64 and not settings.natural else "png", "exact")
    return Source(space, {name: catalogues[count] for name, count in counts.items()}, picture, rendering, [])
