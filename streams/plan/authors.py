"""What the authors' protocol needs beyond the plan: when to score, and how a stream departs from theirs."""

from collections.abc import Iterator, Sequence

from streams.plan.domain import Domain
from streams.plan.settings import OVERSAMPLE, Settings

UNRUN_SCORED_EVERY = 1000  # for a dataset that the paper lacks: as they score CIFAR-100-C


def scored_every(settings: Settings) -> int | None:
    if settings.protocol != "authors":
        return None
    return settings.record.authors.scored_every if settings.record.authors else UNRUN_SCORED_EVERY


def departures(settings: Settings, plan: Sequence[Domain]) -> Iterator[str]:
    """Why a plan under the authors' protocol is not exactly their experiment, whatever the source."""
    if settings.protocol != "authors":
        return
    authors, visible = settings.record.authors, plan[0].visible
    if not authors:
        yield f"the paper does not run this dataset, so it is scored every {UNRUN_SCORED_EVERY:,} positions"
    theirs = [set(settings.record.class_sets[name]) for name in authors.class_sets.values()] if authors else []
    if visible not in theirs and settings.cir != 1:
        drawn = "a related set" if settings.related else "a random set"
        if settings.cir and settings.select == "authors":
            lacking = "" if settings.related else ", as the dataset has no hierarchy"
            yield f"they left no class list for CIR {settings.cir:g}, so the classes are {drawn}{lacking}"
        else:
            chosen = drawn if settings.cir else settings.class_set or "named with --classes"
            yield f"the classes are {chosen}, not the paper's list"
    if any(not set(domain.pool) <= set(domain.holdout) for domain in plan):
        yield "some images are streamed and not scored"
    if any(len(domain.order) != OVERSAMPLE * len(domain.holdout) for domain in plan):
        yield f"the stream is not {OVERSAMPLE:g} times as long as the domain"
