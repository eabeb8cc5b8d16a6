"""Natural domains: each has images of its own, and all share one label space."""

from collections.abc import Mapping

from streams.console import say
from streams.corruptions import CORRUPTIONS
from streams.errors import StreamsError, some
from streams.plan.settings import CLEAN
from streams.sources.domain_layouts import find_domains
from streams.sources.ids import source_ids
from streams.sources.labelling import settle_labels
from streams.sources.labels import LabelSpace, as_number, fixed_space, own_space
from streams.sources.preprocessing import rendering_for
from streams.sources.source import Listing, Request, Source, departures
from streams.sources.splits import is_split
from streams.sources.tree_splits import without_imagenet_training


def open_domains(request: Request) -> Source:
    return from_listings(request, find_domains(request))


def from_listings(request: Request, listings: Mapping[str, Listing]) -> Source:
    """The label space comes from all the listings, so that it is the same whichever domains are built."""
    record, names = request.record, _chosen(request, list(listings))
    space = fixed_space(record) or _shared_space(listings)
    catalogues, nonstandard = {}, []
    rows: dict[str, int] = {}
    for name in names:
        if not record.domains and is_split(name):
            request.splits.named(name)
        labels = settle_labels(listings[name], space, record)
        # Domains reuse file names, and an id must mean one image in the whole benchmark.
        ids = [f"{name}/{source_id}" for source_id in source_ids(listings[name].names, labels)]
        catalogues[name] = without_imagenet_training(dict(zip(ids, labels, strict=True)), request)
        rows |= {source_id: row for row, source_id in enumerate(ids)}
        nonstandard += departures(record, catalogues[name], name)
    present = [set(catalogue.values()) for catalogue in catalogues.values()]
    if not (shared := set.intersection(*present)):
        raise StreamsError(f"No class is in all of {some(names)}. Give each class one name in every domain.")
    if partial := sorted(set.union(*present) - shared):
        say(f"Classes that some domain lacks are scored, but never visible: {some(space.classes[c] for c in partial)}.")
    pictures = (picture for listing in listings.values() for picture in listing.pictures())
    return Source(
        space,
        catalogues,
        lambda shift, source_id: listings[shift.name].picture(rows[source_id]),
        rendering_for(request.settings, pictures, corrupt=bool(request.settings.base)),
        nonstandard,
        own_domains=not record.domains,
    )


def _chosen(request: Request, held: list[str]) -> list[str]:
    """The domains to build. Unless some were named, those that the source holds will do."""
    settings = request.settings
    wanted = [name for name in request.natural_domains if name != CLEAN or name in held]
    if not wanted:
        return sorted(held)
    if not settings.domains and not set(wanted) <= set(held):
        wanted = [name for name in wanted if name in held] or [name for name in request.record.domains if name in held]
        say(f"The source holds only {some(wanted, 9)}; building from that.")
    for name in sorted(set(wanted) - set(held)):
        if name in CORRUPTIONS:
            raise StreamsError(f"Your own domains are not corrupted. For {name}, give one of them alone as --source.")
        raise StreamsError(
            f"The source has no domain {name}; it has {some(sorted(held), 9)}. Change --domain or --source."
        )
    return wanted


def _shared_space(listings: Mapping[str, Listing]) -> LabelSpace:
    declared = {tuple(listing.classes) for listing in listings.values() if listing.classes}
    named = {
        name: bool(listing.classes) or any(as_number(label) is None for label in listing.labels)
        for name, listing in listings.items()
    }
    if len(declared) > 1 or len(set(named.values())) > 1:
        raise StreamsError(
            f"The domains {some(listings)} name or number their classes in different ways. Label them alike."
        )
    labels = [label for listing in listings.values() for label in listing.labels]
    images = [name for listing in listings.values() for name in listing.names]
    trained = {label for listing in listings.values() for label in listing.trained}
    return own_space(labels, images, min(declared, default=None), trained)
