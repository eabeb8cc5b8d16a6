"""A run that is checked and ready: its model is loaded, its options are settled and its key is known."""

import hashlib
import json
from itertools import pairwise, zip_longest
from pathlib import Path
from typing import Any

import torch
from pydantic_core import to_jsonable_python

import streams
from adapters.core.learner import Learner
from adapters.core.options import BATCH_SIZES, family_of
from adapters.core.process import seeded
from adapters.errors import AdaptersError, caution, gather_cautions
from adapters.methods import create, find_method, find_part, name_of
from adapters.models import Target, load_fitted
from adapters.models.loading.checkpoints import file_and_entry
from adapters.parts import LogitAdjustment
from adapters.provenance import code_of
from adapters.reads import digest_with_reads, watching
from adapters.results.result import RESULT, BenchmarkFacts, DomainResult, Result, Scores, conventions
from adapters.results.spec import EVALUATION_POINTS, Role, RunSpec
from adapters.runs import machine
from adapters.runs.calibration import Calibration
from adapters.runs.feed import stream_spans
from adapters.runs.scoring.schedule import scored_steps
from adapters.runs.scoring.trajectory import Earlier
from adapters.runs.speed.owner import process_is_ours


class Ready:
    def __init__(self, spec: RunSpec, device: torch.device) -> None:
        self.spec, self.device = spec, device
        self.notes: list[str] = []
        self.benchmark = streams.load(spec.benchmark)
        self.domains = _domains(self.benchmark, spec)
        if self.benchmark.is_online and (spec.holdout_share or spec.holdout_stats == "stream"):
            raise AdaptersError("An online benchmark has no hold-out. Leave out --holdout-share and --holdout-stats.")
        with gather_cautions(self.notes), seeded(0):  # the user's files may draw, or set a seed
            method, self._method_digest = find_method(spec.method, spec.options)
            self._name, parts = name_of(method, spec.method), dict(map(find_part, spec.parts))
            if not method.declares_state and (spec.holdout_stats == "stream" or spec.save_model):
                raise AdaptersError(
                    f"{self._name} keeps its statistics to itself, so --holdout-stats stream and --save-model "
                    "cannot work. Write it as a subclass of adapters.Learner."
                )
            target = Target(self.benchmark, self.domains[0], spec.options.get("logits_at"))
            with watching(f"{spec.model} {spec.method} {spec.parts} {spec.options}") as read:
                self._model = load_fitted(spec.model, spec.weights, self.benchmark.class_names, target)
                self.benchmark = (self._model.target or target).benchmark
                options = self._options(issubclass(method, Learner))
                self.session = create(method, self._model.module.to(device), parts, **options)
                self.method, self.session.checks_inputs = self.session.method, False
                self._prepare()
            self._read = digest_with_reads((), read)
            self.calibration = Calibration(self.session, self._name, self.benchmark, spec.clean_images)
        self.options = to_jsonable_python(self.method.assembly.choices.in_use())
        if idle := sorted(spec.options.keys() - type(self.method.options).model_fields.keys()):
            self.notes.append(f"{self._name} has no use for {', '.join(idle)}, so the run is the same without.")
        self._code, self._parts_code = code_of(self.method, parts)
        self._require_adjustment()
        self._adaptation = self._adaptation_key(spec.seed)
        self.earlier = self._earlier(spec.trajectory) if spec.trajectory else None
        self.key = self.key_with(spec.seed)

    @property
    def input_files(self) -> list[Path]:
        spec = self.spec
        files = [
            spec.weights and file_and_entry(spec.weights)[0],
            *self.calibration.saved_files.values(),
            spec.trajectory and spec.trajectory / RESULT,
        ]
        return [file for file in files if file]

    def steps_of(self, domain: str) -> int:
        return len(stream_spans(self.method, self.benchmark, domain))

    def result(self, domains: dict[str, DomainResult], seconds: float) -> Result:
        manifest, options = self.benchmark.manifest, self.method.options
        return Result(
            **Scores.mean_of(domains.values()),
            key=self.key,
            adaptation=self._adaptation,
            method=self._name,
            la=self.spec.la,
            run=self.spec,
            options=self.options,
            benchmark=BenchmarkFacts(
                **{name: value for name, value in manifest if name in BenchmarkFacts.model_fields},
                source=self.benchmark.source_digest,
                images=self.benchmark.image_digests,
            ),
            model=self._model.description,
            method_digest=self._method_digest,
            code=self._code,
            parts_code=self._parts_code,
            calibration=self.calibration.description,
            source_images=self.calibration.drawn_from,
            source_data=self.calibration.uses_source,
            outputs=options.kept_outputs,
            notes=self.notes,
            conventions=conventions(self.benchmark, getattr(options, "variant", "") == "authors"),
            environment=self._environment(),
            seconds=round(seconds, 2),
            domains=domains,
        )

    def _environment(self) -> dict[str, Any]:
        """Where the steps were taken, as their costs are measured there."""
        here = machine.environment(self.device)
        return self.earlier.result.environment | {"scored_on": here} if self.earlier else here

    def _options(self, learns: bool) -> dict[str, Any]:
        spec, benchmark, classes = self.spec, self.benchmark, len(self.benchmark.classes)
        present = benchmark.present_classes
        masked = benchmark.masks_outputs if spec.mask_outputs is None else spec.mask_outputs
        if not present and (masked or spec.options.get("prior") == "oracle"):
            raise AdaptersError("No frame has a class, so there is none for --mask-outputs or the oracle prior.")
        is_recorded = benchmark.manifest.settings.chosen_scenario.is_recorded  # and so is expected to show few
        if len(present) < classes and not (masked or is_recorded) and spec.mask_outputs is None:
            caution(
                f"The source has {len(present):,} of the {classes:,} classes, and all {classes:,} outputs compete. "
                "--mask-outputs drops the others."
            )
        forgot_la = (
            "la" not in spec.model_fields_set and spec.options.keys() & LogitAdjustment.Options.model_fields.keys()
        )
        return {
            **({"variant": "authors"} if learns and benchmark.scored_every else {}),
            **({"family": benchmark.dataset.family} if benchmark.dataset.family else {}),
            **spec.options,
            **spec.model_dump(include=RunSpec.names(Role.TO_METHOD)),
            "logit_adjustment": None if forgot_la else spec.la,  # None has its settings refused
            "kept_outputs": present if masked and len(present) < classes else None,
            "cir": benchmark.manifest.settings.cir or len(benchmark.phases(self.domains[0])[0].visible) / len(present),
        }

    def _prepare(self) -> None:
        spec, manifest, classes = self.spec, self.benchmark.manifest, len(self.benchmark.classes)
        family = self.method.options.family or family_of(classes, manifest.image_size)
        if spec.compile and process_is_ours():
            torch.compiler.reset()  # or earlier runs in this process would use up its recompilations
        self.session.prepare((spec.batch_size or BATCH_SIZES.get(family, 1), 3, *manifest.image_size))
        if (predicted := self.method.network.classifier.all_classes) != classes:
            raise AdaptersError(
                f"{spec.model} predicts {predicted:,} classes, but the benchmark has {classes:,}. "
                f"Use a model trained for {self.benchmark.dataset.name}."
            )

    def _require_adjustment(self) -> None:
        """A stream that ends within the warm-up would give the plain method's score under the name of LA."""
        steps, adjustment = 0, self.method.assembly.find(LogitAdjustment)
        for name, following in zip_longest(self.domains, self.domains[1:]):
            steps = self.steps_of(name) + (0 if self.benchmark.resets_before(name) else steps)
            ends = following is None or self.benchmark.resets_before(following)
            if adjustment and ends and steps <= (warmup := adjustment.options.warmup):
                raise AdaptersError(
                    f"LA would never begin: {name} ends after {steps:,} steps, within the warm-up of {warmup:,}. "
                    "Give a shorter --warmup, such as 0, or a longer stream."
                )

    def _earlier(self, folder: Path) -> Earlier:
        earlier, spec = Earlier(folder), self.spec
        if earlier.result.adaptation != self._adaptation:
            raise AdaptersError(
                f"The trajectory in {folder} is of a run with {self.why_not(earlier.result)}, so it cannot be scored "
                "here. Change only how it is scored, or run it again."
            )
        for name in self.domains:
            if name not in earlier.result.domains:
                raise AdaptersError.unknown(f"domain of {folder}", name, earlier.result.domains)
            size, every = self.method.options.batch_size, self.benchmark.scored_every
            earlier.require_steps(name, scored_steps(self.steps_of(name), size, spec.eval_points, every))
        self.notes += [note for note in earlier.result.notes if note not in self.notes]
        return earlier

    def key_with(self, seed: int) -> str:
        spec, earlier = self.spec, self.earlier.result.key if self.earlier else None
        points = spec.eval_points or (None if self.benchmark.scored_every else EVALUATION_POINTS)
        scoring = spec.model_dump(include=RunSpec.names(Role.SCORING)) | {
            "domains": self.domains,
            "eval_points": points,
        }
        return _digest([self._adaptation_key(seed), earlier, scoring, self.device.type])

    def _adaptation_key(self, seed: int) -> str:
        """Paths are left out and contents put in: a moved file is the same run, and a changed one is not."""
        decisive: list[Any] = [
            [self._code, self._parts_code],
            self.benchmark.manifest.content,
            self._model.description["digest"],
            self._model.description.get("architecture"),
            self._name,
            self._method_digest,
            self._read,
            self.options | {"seed": seed},
            self.method.options.kept_outputs,
            [self.method.options.shortcuts, self.method.options.cuda_graph],
            self.calibration.digest,
        ]
        if self.benchmark.manifest.open_classes:  # the model's names for its outputs decide the labels
            decisive.append(self.benchmark.classes)
        return _digest(decisive)

    def why_not(self, earlier: Result) -> str:
        """What sets another run's result apart from this one, as far as the result says."""
        causes = {
            "another benchmark": earlier.benchmark.content != self.benchmark.manifest.content,
            "another method": earlier.method != self._name,
            "another revision of the method or of tta-streams": earlier.code != self._code,
            "other code for the method": earlier.method_digest != self._method_digest,
            "other code for a part": earlier.parts_code != self._parts_code,
            "other weights or code for the model": earlier.model.get("digest") != self._model.description["digest"],
        }
        return next((cause for cause, applies in causes.items() if applies), "other settings or input files")


def _digest(facts: list[Any]) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()


def _domains(benchmark: streams.Benchmark, spec: RunSpec) -> list[str]:
    chosen = {benchmark.manifest.domain(name).name for name in spec.domains or benchmark.domains}
    for before, name in pairwise(benchmark.domains):
        if name in chosen and before not in chosen and not benchmark.resets_before(name):
            raise AdaptersError(
                f"{name} continues from {before} without a reset. Add --domain {before}, or run them all."
            )
    return [name for name in benchmark.domains if name in chosen]
