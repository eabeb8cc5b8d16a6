"""Building a benchmark: source, plan, size check, images, shards."""

import hashlib
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from statistics import fmean
from typing import Any

import joblib
from rich.filesize import decimal

from streams.building.staging import StagedImages, group_items, make_job, render_job, stage
from streams.console import say
from streams.datasets import BUILT_IN, Dataset
from streams.errors import StreamsError, some
from streams.plan import Domain, Item, authors, fingerprint, make_plan
from streams.plan.settings import SEVERITY, Settings, plain_domain
from streams.sources import Request, Source, open_source
from streams.sources.splits import Splits
from streams.store.benchmark import Benchmark
from streams.store.layout import content_digest
from streams.store.manifest import Description, Facts
from streams.store.shards import sample_size
from streams.store.workspace import Workspace, nearest_folder
from streams.store.write import write_benchmark

Pathish = str | PathLike[str]
Places = Pathish | Mapping[str, Pathish]  # one source, or one for each domain
SIZE_SAMPLE = 256  # images rendered to estimate the size


class DifferentBenchmark(StreamsError):
    """The folder holds another one."""


@dataclass
class Build:
    """A planned benchmark, none of it written yet."""

    source: Source
    plan: list[Domain]
    description: Description
    read: Collection[Path] = ()  # the files and folders that it comes from

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(len(self.description.classes), (domain.digest for domain in self.plan))

    @cached_property
    def size(self) -> tuple[int, int]:
        """Estimated bytes of the benchmark, and of the images held beside it while it is written."""
        settings, groups = self.description.settings, self._groups
        sample = groups[:: max(1, len(groups) * len(groups[0]) // SIZE_SAMPLE)]
        jobs = (make_job(items, self.source) for items in sample)
        sizes = [len(image) for job in jobs for image in render_job(job, self.source.rendering, settings.seed)[0]]
        return round(self.samples * fmean(map(sample_size, sizes))), round(sum(map(len, groups)) * fmean(sizes))

    @property
    def samples(self) -> int:
        """How many the shards will hold."""
        sequence = self.description.settings.layout == "sequence"
        return sum(len(domain.order if sequence else domain.pool) + len(domain.holdout) for domain in self.plan)

    @cached_property
    def _groups(self) -> list[list[Item]]:
        return group_items(self.plan, self.source)

    def summary(self) -> str:
        first, size = self.plan[0], self.description.image_size
        return (
            f"{self.fingerprint}: {len(self.plan)} domain{'s' * (len(self.plan) > 1)}, "
            f"{len(first.phases[0].visible)} of {len(self.description.classes)} classes visible, "
            f"{sum(len(domain.order) for domain in self.plan):,} positions, "
            f"{sum(map(len, self._groups)):,} distinct images.\n"
            f"Images: {size[0]}×{size[1]} {self.description.image_format}, {self.description.provenance}.\n"
            f"About {decimal(self.size[0])} on disk, and {decimal(self.size[1])} more while building."
        )

    def write(
        self,
        out: Path,
        workers: int | None = None,
        overwrite: bool = False,
        inspect: Callable[[StagedImages], None] | None = None,
        strict: bool = False,
    ) -> Benchmark:
        """`inspect` sees the rendered images, and may raise to stop the build before any shard is written.

        With `strict` or `overwrite`, a benchmark that only describes its source differently is a different one too.
        """
        workers = workers or joblib.cpu_count()
        workspace = Workspace(out)
        existing = workspace.existing()
        different = DifferentBenchmark(f"{out} holds a different benchmark. Choose another --out, or pass --overwrite.")
        ours = self.fingerprint, *_meaning(self.description, strict or overwrite)
        same_plan = existing and (existing.fingerprint, *_meaning(existing, strict or overwrite)) == ours
        if existing and not same_plan and not overwrite:
            raise different
        if existing and not same_plan:
            workspace.require_own_card()
        workspace.require_space(self.size[1] if same_plan else sum(self.size))
        job = hashlib.sha256((self.fingerprint + self.description.model_dump_json()).encode()).hexdigest()
        with workspace.open(job):
            images = stage(self._groups, self.source, self.description.settings.seed, workspace.scratch, workers)
            if inspect:
                inspect(images)
            same = existing and same_plan and existing.content == content_digest(self.plan, images)
            if existing and not same and not overwrite:
                raise different
            if existing and same and not any(record.fault(out / path) for path, record in existing.files.items()):
                say(f"{out} already holds this benchmark.")
            else:
                workspace.require_space(sum(self.size))
                workspace.commit(write_benchmark(workspace, self.description, self.plan, images, workers))
        return Benchmark(out)


def _meaning(description: Description, strict: bool) -> tuple[object, ...]:
    """What tells two benchmarks apart even if their plans and images are the same."""
    remarks = (description.nonstandard, description.scored_every) if strict else ()
    return description.settings.layout, description.settings.dataset, description.classes, description.facts, *remarks


def parse_settings(dataset: str, source: Places | None, **options: Any) -> Settings:
    """A source for each domain also says which domains there are."""
    if isinstance(source, Mapping):
        own = not Settings.parse(dataset=dataset).record.domains
        if own and options.get("own_domains") is False:
            raise StreamsError("Each --domain NAME=PATH is a domain of its own. Leave out --no-own-domains.")
        options["own_domains"] = options.get("own_domains") or own or None
        named = list(options.get("domains") or ())
        options["domains"] = named + [name for name in source if name not in named]
    return Settings.parse(dataset=dataset, **options)


@contextmanager
def prepare(
    settings: Settings,
    out: Path | None,
    source: Places | None = None,
    labels: Pathish | None = None,
    split: str | None = None,
    confirm: Callable[[str], bool] | None = None,
    first_label: int = 0,
) -> Iterator[Build]:
    """Open the source and plan the benchmark. The source stays open within the block."""
    if out:
        Workspace(out).existing()  # refuse someone's files before reading an archive for minutes
    label_file = Path(labels).expanduser() if labels else None
    location, places = _locations(source)
    scratch = nearest_folder(out or Path())
    splits = Splits(None if split is None else str(split), lone_is_whole=bool(settings.record.counts))
    request = Request(settings, settings.record, location, label_file, splits, scratch, confirm, first_label, places)
    with request.resources:
        opened = open_source(request)
        planned = plan_build(settings, opened)
        description = planned.description
        if settings.severity != SEVERITY and not description.settings.corrupted:
            say(f"No image is corrupted, so --severity {settings.severity} changes none of them.")
        for reason in description.nonstandard:
            say(f"Non-standard source: {reason}.")
        if description.scored_every:
            say(description.scoring)
        if description.departures:
            say(f"Not exactly the authors' experiment: {'; '.join(description.departures)}.")
        yield replace(planned, read=request.read)


def plan_build(settings: Settings, source: Source) -> Build:
    settings = settings.changed(domains=tuple(source.catalogues), own_domains=source.own_domains or None)
    plan = make_plan(settings, source.catalogues, [source.label_space.visible(name) for name in settings.classes])
    return Build(source, plan, _describe(settings, source, plan))


def _locations(source: Places | None) -> tuple[str | None, dict[str, str]]:
    if isinstance(source, Mapping):
        if len(places := {plain_domain(name): str(place) for name, place in source.items()}) < len(source):
            raise StreamsError(f"Two of the domains {some(source)} have one name. Give each its own.")
        return None, places
    if not isinstance(source, str | PathLike | None):
        raise StreamsError("Give one source, or a mapping from each domain's name to its source.")
    return None if source is None else str(source), {}


def _describe(settings: Settings, source: Source, plan: list[Domain]) -> Description:
    record, rendering, classes = settings.record, source.rendering, tuple(source.label_space.classes)
    departures = list(authors.departures(settings, plan))
    if settings.protocol == "authors" and record.authors:
        departures += ["the source is not the standard set"] * bool(source.nonstandard)
        departures += ["the images are not the released ones"] * rendering.corrupt
    stored = settings
    if record.name not in BUILT_IN:  # readers get no reference to the user's code, so they must be told more
        stored = settings.model_copy(update={"dataset": record.name, "own_domains": settings.natural or None})
    return Description(
        settings=stored,
        origin="corrupted" if rendering.corrupt else "released",
        nonstandard=tuple(source.nonstandard),
        image_size=rendering.size,
        image_format=rendering.image_format,
        encoder=rendering.encoder,
        classes=classes,
        scored_every=authors.scored_every(settings),
        departures=tuple(departures),
        facts=None if record.name in BUILT_IN else _facts(record, classes),
    )


def _facts(record: Dataset, classes: tuple[str, ...]) -> Facts:
    readable = {name: record.readable[name] for name in classes if name in record.readable}
    return Facts.model_validate({name: getattr(record, name) for name in Facts.model_fields} | {"readable": readable})


def build(
    dataset: str,
    out: Pathish | None = None,
    *,
    source: Places | None = None,
    labels: Pathish | None = None,
    split: str | None = None,
    first_label: int = 0,
    workers: int | None = None,
    overwrite: bool = False,
    download: bool = False,
    **settings: Any,
) -> Benchmark:
    """`streams build` as a function. `settings` are the fields of `Settings`; `download` is `--yes`."""
    parsed = parse_settings(dataset, source, **settings)
    folder = Path(out or parsed.slug).expanduser()
    with prepare(parsed, folder, source, labels, split, lambda _: download, first_label) as planned:
        say(planned.summary())
        return planned.write(folder if out else Path(planned.description.settings.slug), workers, overwrite)


def estimate_size(
    dataset: str,
    *,
    source: Places | None = None,
    labels: Pathish | None = None,
    split: str | None = None,
    first_label: int = 0,
    **settings: Any,
) -> int:
    """About how many bytes `build` would write."""
    parsed = parse_settings(dataset, source, **settings)
    with prepare(parsed, None, source, labels, split, None, first_label) as planned:
        return planned.size[0]
