"""One variant of a method in one setting, with a result for each seed."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

from adapters.report.estimates import Estimate
from adapters.report.facts import Facts, variant_of
from adapters.runs.result import Result

HARDLY = 10  # percent of steps

Replicate = tuple[str, int]  # the benchmark's content and the run's seed


@dataclass(frozen=True, eq=False)
class Row:
    """Wherever a `domain` is asked for, None stands for the average over the domains."""

    replicates: dict[Replicate, Result]
    repeats: int  # results left out, because their benchmark and seed were there already
    chosen: frozenset[str]  # the options that the user set; the others are known to be defaults

    @classmethod
    def of(cls, results: list[Result]) -> Self:
        replicates: dict[Replicate, Result] = {}
        for result in sorted(results, key=lambda result: not result.run.drift):  # of two, keep the fuller record
            replicates.setdefault((result.benchmark.content, result.run.seed), result)
        chosen = frozenset.intersection(*(frozenset(result.run.options) for result in results))
        return cls(replicates, len(results) - len(replicates), chosen)

    @property
    def results(self) -> list[Result]:
        return list(self.replicates.values())

    @property
    def first(self) -> Result:
        return self.results[0]

    @cached_property
    def variant(self) -> Facts:
        return variant_of(self.first)

    @property
    def is_norm(self) -> bool:
        return self.first.method == "norm" and not self.first.method_digest

    @property
    def trains(self) -> bool:
        return "logit_adjustment" in self.first.options

    @property
    def hardly_updates(self) -> bool:
        return self.trains and self.estimate("updated").mean < HARDLY

    @property
    def never_adjusts(self) -> bool:
        """LA is on, but every stream ends within its warm-up. Without resets the steps add up."""
        steps = [domain.curve.step[-1] for domain in self.first.domains.values()]
        continues = self.first.benchmark.settings.scenario in ("continual", "gradual")
        return self.first.la and self.variant["warmup"] >= (sum(steps) if continues else max(steps))

    def estimate(self, metric: str, domain: str | None = None) -> Estimate:
        return Estimate(list(self._scores(metric, domain).values()))

    def minus(self, other: "Row", metric: str, domain: str | None = None) -> Estimate | None:
        """The paired difference, over the replicates that both rows have."""
        ours, theirs = self._scores(metric, domain), other._scores(metric, domain)
        differences = [score - theirs[replicate] for replicate, score in ours.items() if replicate in theirs]
        return Estimate(differences) if differences else None

    def _scores(self, metric: str, domain: str | None) -> dict[Replicate, float]:
        scores = {
            replicate: getattr(result if domain is None else result.domains[domain], metric)
            for replicate, result in self.replicates.items()
        }
        return {replicate: score for replicate, score in scores.items() if score is not None}
