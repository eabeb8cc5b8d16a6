"""Which runs stand behind each row of a published setting's tables."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from boltons.iterutils import bucketize, unique

from adapters.errors import AdaptersError
from adapters.models import NAMED
from adapters.results.metrics import find_metric
from adapters.results.spec import RunSpec
from adapters.studies.jobs import Job, Maker
from adapters.studies.plan import Cell, cells_of
from adapters.studies.recipe import Table, listed
from adapters.studies.setting import Figure, Line, Published, Setting, Sheet

_WITH_FLAGS = ("method", "model", "seed", "weights", "clean_images")
_FOR_EVERY_RUN = set(RunSpec.model_fields) - {"la", "parts"}


@dataclass(frozen=True)
class Request:
    """How a user wants a setting run. Its paths are absolute."""

    added: Sequence[str] = ()  # methods, each perhaps with switches, as in `tent+la`
    only: Sequence[str] = ()  # rows
    model: str | None = None
    seeds: Sequence[int] = ()
    clean_images: Path | None = None
    options: Table = field(default_factory=dict)

    @property
    def for_every_run(self) -> Table:
        return {name: value for name, value in self.options.items() if name in _FOR_EVERY_RUN}

    @property
    def for_added(self) -> Table:
        """The published methods keep their published options."""
        return {name: value for name, value in self.options.items() if name not in _FOR_EVERY_RUN}


class Reproduction:
    def __init__(self, setting: Setting, maker: Maker, request: Request) -> None:
        _check(setting, request)
        self._request, self._maker, self._has_source = request, maker, not setting.calibrates_on_stream
        setting = _narrowed(setting, request)
        self.jobs: dict[str, Job] = {}
        added = [table for row in request.added for table in _method_tables(setting, row, request.for_added)]
        self._cells = cells_of(setting, self._maker)
        self._added = cells_of(setting.model_copy(update={"methods": added}), self._maker) if added else []
        rows = unique(self._maker.row(cell.run) for cell in self._cells + self._added)
        for row in request.only:
            if row not in rows:
                raise AdaptersError.unknown("row", row, rows)
        tables = bucketize(setting.published, lambda each: repr([each.model, each.where, each.metric]))
        self.sheets = [self._sheet(sources) for sources in tables.values()]
        if not self.jobs:
            reasons = unique(f"{line.row} {line.absence}" for sheet in self.sheets for line in sheet.lines)
            raise AdaptersError(f"Nothing is left to run: {'; '.join(reasons)}.")

    def fetch_models(self) -> None:
        """So that weights that cannot be had show before a dataset is built."""
        for name, weights in unique((job.spec.model, job.spec.weights) for job in self.jobs.values()):
            if name in NAMED:
                NAMED[name](weights)

    def _sheet(self, sources: list[Published]) -> Sheet:
        """It has the rows that have figures or, if none has, all of the setting's. Then come the added ones."""
        first = sources[0]
        figures = {row: figure for source in sources for row, figure in source.figures.items()}
        rows = self._rows(first, self._cells)
        wanted = unique([*(row for row in rows if row in figures or row in self._request.only), *figures])
        lines = [self._line(row, rows.get(row, []), figures.get(row)) for row in (wanted if figures else rows)]
        lines += [self._line(row, cells, is_added=True) for row, cells in self._rows(first, self._added).items()]
        domains = unique(domain for figure in figures.values() for domain in figure.by_domain)
        return Sheet(Path(first.model).name, first.where, find_metric(self._maker.plugin(first.metric)), domains, lines)

    def _rows(self, table: Published, cells: list[Cell]) -> dict[str, list[Cell]]:
        wanted = table.where | {"model": table.model}
        words = [cell.benchmark | cell.run for cell in cells]
        for name, value in wanted.items():
            if cells is self._cells and not any(each.get(name) == value for each in words):
                raise AdaptersError(f"[[published]] is for {name} = {value!r}, which no run of the setting has.")
        matches = [all(each.get(name, value) == value for name, value in wanted.items()) for each in words]
        chosen = [cell for cell, is_match in zip(cells, matches, strict=True) if is_match]
        return bucketize(chosen, lambda cell: self._maker.row(cell.run))

    def _line(self, row: str, cells: list[Cell], figure: Figure | None = None, is_added: bool = False) -> Line:
        if not cells:
            return Line(row, figure, absence="is not among the setting's methods")
        if self._request.only and row not in self._request.only and not is_added:
            return Line(row, figure, absence="was not asked for")
        parts = [self._maker.method(cells[0].run), *self._maker.parts_on(cells[0].run)]
        images = self._request.clean_images or cells[0].run.get("clean_images")
        # The others' runs stay the same, and so stay finished, when a user brings clean images later.
        takes_images = is_added or (self._has_source and any(part.calibration_images for part in parts))
        if takes_images and not (images or is_added):  # EATA could use the stream's, but that is another experiment
            return Line(row, figure, absence="needs --clean-images")
        extra = {"clean_images": str(images)} if images and takes_images else {}
        by_seed = {seed: list(self._jobs(row, group, extra)) for seed, group in bucketize(cells, "seed").items()}
        return Line(row, figure, list(by_seed.values()), is_added)

    def _jobs(self, row: str, cells: list[Cell], extra: Table) -> Iterator[str]:
        """One for each benchmark."""
        for group in bucketize(cells, lambda cell: repr(cell.benchmark)).values():
            if any(cell.run != group[0].run for cell in group):
                raise AdaptersError(f"A table has one run of {row} for each seed, but this would have several.")
            job = self._maker.job(self._maker.stage(group[0].benchmark, group[0].seed), group[0].run | extra)
            yield self.jobs.setdefault(job.name, job).name


def _check(setting: Setting, request: Request) -> None:
    if setting.tune:
        raise AdaptersError("A published setting fixes its options, so it has no [tune]. Tune with `adapters sweep`.")
    for name in request.options:
        if name in _WITH_FLAGS:
            raise AdaptersError(f"Give {name} as --{name.replace('_', '-')}, not with --set.")
    if request.for_added and not request.added:
        raise AdaptersError(
            f"--set {next(iter(request.for_added))} is for a method that --method adds. "
            "The published ones keep their options."
        )


def _narrowed(setting: Setting, request: Request) -> Setting:
    """To the seeds and the model that were asked for. Nothing was published for another model than the setting's."""
    changes: Table = {"seeds": unique(request.seeds)} if request.seeds else {}
    if request.model:
        changes["published"] = [table for table in setting.published if table.model == request.model]
    if request.model and not changes["published"]:
        if any("model" in table for table in setting.methods):
            raise AdaptersError("This setting's options differ from model to model, so it has none for another one.")
        changes["methods"] = [table | {"model": request.model} for table in setting.methods]
        changes["run"] = setting.run | {"model": request.model}
        changes["published"] = [
            Published(model=request.model, metric=table.metric, where=table.where) for table in setting.published
        ]
    return setting.model_copy(update=changes)


def _method_tables(setting: Setting, row: str, options: Table) -> list[Table]:
    """A method that the setting has starts from the setting's options."""
    file, colon, words = row.rpartition(":")
    name, *switches = words.split("+")
    method = file + colon + name
    own = [table for table in setting.methods if method in listed(table.get("method"))]
    return [table | {"method": method, "la": False} | dict.fromkeys(switches, True) | options for table in own or [{}]]
