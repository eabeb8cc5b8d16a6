"""From a recipe's words to one checked run, on a benchmark that may still have to be built."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import ValidationError

import streams
from adapters.core.adapter import Adapter
from adapters.core.learner import Learner
from adapters.core.options import ADJUSTMENT_KEYS, LearnerOptions, PanSettings
from adapters.errors import AdaptersError
from adapters.methods import find_method, name_of
from adapters.results.spec import RunSpec
from adapters.studies.recipe import Table, check_keys, check_switches

SMOKE_IMAGES = "training-digits.npz"  # the clean images of a smoke run

_SOURCE_KEYS = ("source", "labels", "split", "first_label")
_RUN_KEYS = [name for name in RunSpec.model_fields if name not in ("benchmark", "options")]
_PLACEMENT_KEYS = ("device", "memory", "record", "tracker")


@dataclass(frozen=True)
class Overrides:
    """What the command line changes in a recipe. Its paths are absolute."""

    sources: Mapping[str, str] = field(default_factory=dict)  # by dataset
    weights: Mapping[str, str] = field(default_factory=dict)  # by model
    run: Table = field(default_factory=dict)
    smoke: bool = False


@dataclass(frozen=True)
class Stage:
    """A benchmark that runs need. `build` holds the arguments that make it, unless it was given ready-made."""

    name: str
    location: str
    build: Table | None

    @property
    def is_built(self) -> bool:
        return self.build is None or streams.is_current(out=self.location, **self.build)


@dataclass(frozen=True)
class Job:
    name: str  # its folder, below the sweep's
    stage: Stage
    spec: RunSpec


@dataclass(frozen=True)
class Maker:
    """Paths in the recipe are relative to `home`, and benchmarks are built under `benchmarks`."""

    home: Path
    benchmarks: Path
    overrides: Overrides

    def settings(self, entry: Table, seed: int) -> streams.Settings:
        check_keys(entry, [*streams.Settings.model_fields, *_SOURCE_KEYS, "path", "run"], "benchmark key")
        options = {key: value for key, value in entry.items() if key not in (*_SOURCE_KEYS, "path")}
        options |= {"dataset": self.plugin(options["dataset"])} if "dataset" in options else {}
        implied: Table = {"layout": "compact", "seed": seed}
        if isinstance(sources := entry.get("source"), dict):  # one for each domain
            own = not streams.Settings.parse(dataset=options.get("dataset")).record.domains
            implied |= {"own_domains": own or None, "domains": list(sources)}
        settings = streams.Settings.parse(**implied | options)
        check_switches(options, settings)
        return settings

    def stage(self, entry: Table, seed: int) -> Stage:
        if "path" in entry and len(entry) > 1:
            raise AdaptersError("A benchmark given by path is already built. Remove its other settings.")
        if "path" in entry and not self.overrides.smoke:
            return Stage(f"{_safe(Path(str(entry['path'])).name)}-{digest(entry)}", self._path(entry["path"]), None)
        settings = self.settings({"dataset": "digits"} if "path" in entry else entry, seed)
        origin = {key: entry[key] for key in _SOURCE_KEYS if key in entry}
        if isinstance(sources := origin.get("source"), dict):  # building takes every domain it has a source for
            wanted = [settings.base] if settings.base else settings.domain_names
            origin["source"] = {name: path for name, path in sources.items() if self._domain(entry, name) in wanted}
        for name in {settings.record.name, entry.get("dataset")} & self.overrides.sources.keys():
            origin["source"] = self.overrides.sources[str(name)]
        if self.overrides.smoke:
            settings, origin = _smoke_benchmark(settings), {}
        build = settings.model_dump(mode="json", exclude_none=True)
        name = f"{settings.slug}-{digest(build | origin | {'dataset': settings.record.name})}"
        origin |= {key: self._paths(origin[key]) for key in ("source", "labels") if key in origin}
        return Stage(name, str((self.benchmarks / name).resolve()), build | origin)

    def method(self, run: Table) -> type[Adapter]:
        if "method" not in run:
            check_keys(run, [*_RUN_KEYS, *LearnerOptions.model_fields], "run key")
            raise AdaptersError('Each [[methods]] table needs a method, such as method = "tent".')
        return find_method(self.plugin(run["method"]))[0]

    def options(self, run: Table) -> set[str]:
        """The method's options that bear on this run."""
        method = self.method(run)
        idle = ADJUSTMENT_KEYS if issubclass(method, Learner) and not run["la"] else ()
        pans = PanSettings.model_fields if issubclass(method, Learner) and run.get("pan") else ()
        return {*method.Options.model_fields, *pans} - {*idle, "logit_adjustment"}

    def effective(self, run: Table) -> Table | None:
        """Without the keys that have no bearing. None for logit adjustment on a method that trains nothing."""
        method = self.method(run)
        known = [*LearnerOptions.model_fields, *PanSettings.model_fields, *method.Options.model_fields]
        check_keys(run, [*_RUN_KEYS, *known], "run key")
        run = run | {"la": run.get("logit_adjustment", run.get("la", False))}
        if not isinstance(run["la"], bool):
            raise AdaptersError(f"la = {run['la']!r} in the recipe must be true or false, without quotes.")
        if run["la"] and not issubclass(method, Learner):
            return None
        bearing = {*_RUN_KEYS, *self.options(run)}
        return {key: value for key, value in run.items() if key in bearing}

    def job(self, stage: Stage, run: Table, folder: str = "runs") -> Job:
        """`run` is `effective`."""
        method, run = self.method(run), dict(run)
        if isinstance(run.get("model"), str) and run["model"] in self.overrides.weights:
            run["weights"] = self.overrides.weights[run["model"]]
        spec = self._spec(stage, run, method)  # a mistake in what a smoke run replaces is still a mistake
        if self.overrides.smoke:
            run = _smoke_run(run)
            digits = {"clean_images": str((self.benchmarks / SMOKE_IMAGES).resolve())} if spec.clean_images else {}
            spec = self._spec(stage, run | digits, method)
        added = "+la" * spec.la + "+pan" * bool(spec.options.get("pan"))
        name = f"{_safe(name_of(method, spec.method))}{added}-{run_identity(run)}"
        return Job(f"{folder}/{stage.name}/{name}", stage, spec)

    def plugin(self, name: object) -> str:
        file, _, attribute = str(name).rpartition(":")
        return f"{self._path(file)}:{attribute}" if file.endswith(".py") else str(name)

    def _spec(self, stage: Stage, run: Table, method: type[Adapter]) -> RunSpec:
        run = run | {key: self.plugin(run[key]) for key in ("method", "model", "tracker") if key in run}
        run |= {key: self._path(run[key]) for key in ("weights", "clean_images") if key in run}
        spec = RunSpec.parse(benchmark=stage.location, **run)
        check_switches(run, spec)
        try:
            check_switches(spec.options, method.Options(**spec.options))
        except ValidationError as error:
            raise AdaptersError.invalid("option", error) from None
        return spec

    def _domain(self, entry: Table, name: str) -> str:
        """As settings spell it."""
        return self.settings(entry | {"domains": [name], "base": None}, 0).domains[0]

    def _paths(self, paths: object) -> str | dict[str, str]:
        """A source may be a table of them, by domain."""
        return (
            {name: self._path(path) for name, path in paths.items()} if isinstance(paths, dict) else self._path(paths)
        )

    def _path(self, path: object) -> str:
        return str(path) if str(path).startswith("hf://") else str((self.home / Path(str(path)).expanduser()).resolve())


def run_identity(run: Table) -> str:
    """From the recipe's own words, so that a run's folder is the same wherever the recipe and the output lie."""
    return digest({key: value for key, value in run.items() if key not in _PLACEMENT_KEYS})


def digest(words: object) -> str:
    return hashlib.sha256(json.dumps(words, sort_keys=True, default=str).encode()).hexdigest()[:8]


def _smoke_benchmark(settings: streams.Settings) -> streams.Settings:
    """The recipe's ratio, severity and scenario on a few digits, which need no download."""
    kept = settings.model_dump(include={"severity", "seed", "scenario", "concentration", "imbalance"})
    domains = ["gaussian_noise", "contrast"][: 1 + (settings.scenario in ("continual", "mixed"))]
    return streams.Settings.parse(
        dataset="digits", cir=settings.cir, domains=domains, length=72, holdout=0.02, layout="compact", **kept
    )


def _smoke_run(run: Table) -> Table:
    kept = {key: value for key, value in run.items() if key not in ("weights", "clean_images", "domains")}
    return kept | {"model": "digits", "batch_size": 24, "eval_points": 2} | ({"warmup": 0} if run["la"] else {})


def _safe(name: str) -> str:
    return re.sub(r"[^\w.-]", "_", name)[:60]
