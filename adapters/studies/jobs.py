"""From a recipe's words to one checked run, on a benchmark that may still have to be built."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import streams
from adapters.core.adapter import Adapter
from adapters.core.choices import all_options
from adapters.core.options import LearnerOptions, Options
from adapters.core.part import Part, Watcher
from adapters.errors import AdaptersError, validated
from adapters.methods import find_method, name_of, parts_for, parts_refused
from adapters.parts import SWITCHED
from adapters.results.spec import Role, RunSpec
from adapters.studies.recipe import Table, check_keys, check_switches

SMOKE_IMAGES = "training-digits.npz"  # the clean images of a smoke run

_SOURCE_KEYS = ("source", "labels", "split", "first_label", "unknown_source")
_RUN_KEYS = [name for name in RunSpec.model_fields if name not in ("benchmark", "options")]
_LEARNING_KEYS = list(all_options(LearnerOptions, *SWITCHED).model_fields)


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
    twin: str | None = None  # the name of an earlier job that differs only in its seed

    def on(self, device: str) -> "Job":
        return replace(self, spec=self.spec.model_copy(update={"device": device}))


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
            own = not streams.Settings.parse(dataset=options.get("dataset")).definition.domains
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
        for name in {settings.definition.name, entry.get("dataset")} & self.overrides.sources.keys():
            origin["source"] = self.overrides.sources[str(name)]
        if self.overrides.smoke:
            settings, origin = _smoke_benchmark(settings), {}
        build = settings.model_dump(mode="json", exclude_none=True)
        name = f"{settings.slug}-{digest(build | origin | {'dataset': settings.definition.name})}"
        origin |= {key: self._paths(origin[key]) for key in ("source", "labels", "unknown_source") if key in origin}
        origin |= {"ids": self._path(settings.ids_file)} if settings.ids_file else {}
        return Stage(name, str((self.benchmarks / name).resolve()), build | origin)

    def method(self, run: Table) -> type[Adapter]:
        if "method" not in run:
            check_keys(run, [*_RUN_KEYS, *_LEARNING_KEYS], "run key")
            raise AdaptersError('Each [[methods]] table needs a method, such as method = "tent".')
        return find_method(self.plugin(run["method"]), self._with_base(run))[0]

    def parts(self, run: Table) -> list[type[Part]]:
        """Those that the run's method has or is offered."""
        if not isinstance(names := run.get("parts", []), list):
            raise AdaptersError('parts must be a list, such as parts = ["file.py:Class"].')
        method = self.method(run)
        return [*method.with_parts, *parts_for(method, self._plugins(names))]

    def parts_on(self, run: Table) -> list[type[Part]]:
        always, switches = self.method(run).with_parts, run | {"logit_adjustment": run["la"]}
        return [part for part in self.parts(run) if part in always or not part.switch or switches.get(part.switch)]

    def options(self, run: Table) -> set[str]:
        """The options of the method, and of the parts that are on."""
        offered = {part.switch for part in self.parts(run) if part.switch}
        own = all_options(self.method(run).Options, *self.parts_on(run)).model_fields
        return {*own, *offered} - {"logit_adjustment"}

    def row(self, run: Table) -> str:
        """The method and its switches, as in `tent+la`. A monitor makes no other row."""
        keys = [key_of(part) for part in SWITCHED if not issubclass(part, Watcher)]
        switches = [key for key in keys if run.get(key) is True]
        return "+".join([_safe(name_of(self.method(run), run["method"])), *switches])

    def effective(self, run: Table) -> Table | None:
        """Without the keys that have no bearing. None if it turns on a part that the method cannot take."""
        method = self.method(run)
        check_keys(run, [*_RUN_KEYS, *_LEARNING_KEYS, *self._all_options(run).model_fields], "run key")
        run = run | {"la": run.get("logit_adjustment", run.get("la", False))}
        if not isinstance(run["la"], bool):
            raise AdaptersError(f"la = {run['la']!r} in the recipe must be true or false, without quotes.")
        if any(run.get(key_of(part)) is True for part in parts_refused(method)):
            return None
        bearing = {*_RUN_KEYS, *self.options(run)}
        return {key: value for key, value in run.items() if key in bearing}

    def job(self, stage: Stage, run: Table, folder: str = "runs") -> Job:
        """`run` is `effective`."""
        method, run = self.method(run), dict(run)
        if isinstance(run.get("model"), str) and run["model"] in self.overrides.weights:
            run["weights"] = self.overrides.weights[run["model"]]
        spec = self._spec(stage, run)  # a mistake in what a smoke run replaces is still a mistake
        if self.overrides.smoke:
            run = _smoke_run(run, method)
            digits = {"clean_images": str((self.benchmarks / SMOKE_IMAGES).resolve())} if spec.clean_images else {}
            spec = self._spec(stage, run | digits)
        return Job(f"{folder}/{stage.name}/{self.row(run)}-{run_identity(run)}", stage, spec)

    def plugin(self, name: object) -> str:
        file, _, attribute = str(name).rpartition(":")
        return f"{self._path(file)}:{attribute}" if file.endswith(".py") else str(name)

    def absolute(self, run: Table) -> Table:
        """With every file that it names found from `home`."""
        run = self._with_base(run) | {key: self._plugins(run[key]) for key in RunSpec.names(Role.PLUGIN) if key in run}
        return run | {key: self._path(run[key]) for key in RunSpec.names(Role.PATH) if key in run}

    def _plugins(self, names: object) -> Any:
        return [self.plugin(name) for name in names] if isinstance(names, list) else self.plugin(names)

    def _with_base(self, run: Table) -> Table:
        """The method that a wrapper is given may be in a file too."""
        return run | {"base": self.plugin(run["base"])} if isinstance(run.get("base"), str) else run

    def _all_options(self, run: Table) -> type[Options]:
        return all_options(self.method(run).Options, *self.parts(run))

    def _spec(self, stage: Stage, run: Table) -> RunSpec:
        options, run = self._all_options(run), self.absolute(run)
        spec = RunSpec.parse(benchmark=stage.location, **run)
        check_switches(run, spec)
        check_switches(spec.options, validated(options, spec.options, "option"))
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


def with_twins(jobs: Sequence[Job]) -> list[Job]:
    firsts: dict[str, str] = {}
    names = [firsts.setdefault(job.spec.model_dump_json(exclude={"seed"}), job.name) for job in jobs]
    return [job if name == job.name else replace(job, twin=name) for job, name in zip(jobs, names, strict=True)]


def key_of(part: type[Part]) -> str:
    """The recipe's key that turns it on."""
    return part.flag.removeprefix("--")


def run_identity(run: Table) -> str:
    """From the recipe's own words, so that a run's folder is the same wherever the recipe and the output lie."""
    return digest({key: value for key, value in run.items() if key not in RunSpec.names(Role.PLACEMENT)})


def digest(words: object) -> str:
    return hashlib.sha256(json.dumps(words, sort_keys=True, default=str).encode()).hexdigest()[:8]


def _smoke_benchmark(settings: streams.Settings) -> streams.Settings:
    """The recipe's ratio, severity and scenario on a few digits, which need no download."""
    kept = settings.model_dump(include={"severity", "seed", "scenario", "concentration", "imbalance"})
    scenario = settings.chosen_scenario
    domains = ["gaussian_noise", "contrast"] if scenario.continual or scenario.joined else ["gaussian_noise"]
    if settings.chosen_protocol.is_online:  # a list is of other images, but an order will do for any
        kept |= dict(scenario) | settings.model_dump(include={"protocol", "order"}) | {"length": 192}
        kept |= {"rounds": 2} if kept.get("rounds", 1) > 2 else {}
    else:
        kept |= {"length": 72, "holdout": 0.02}
    return streams.Settings.parse(dataset="digits", cir=settings.cir, domains=domains, layout="compact", **kept)


def _smoke_run(run: Table, method: type[Adapter]) -> Table:
    kept = {key: value for key, value in run.items() if key not in ("weights", "clean_images", "domains")}
    model = "adapters.guard.checks:small_vit" if "ViT" in method.needs else "digits"
    return kept | {"model": model, "batch_size": 24, "eval_points": 2} | ({"warmup": 0} if run["la"] else {})


def _safe(name: str) -> str:
    return re.sub(r"[^\w.-]", "_", name)[:60]
