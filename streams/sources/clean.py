"""One set of clean images, to be corrupted here."""

from streams.console import say
from streams.plan.settings import CLEAN
from streams.sources import domains
from streams.sources.domain_layouts import by_domain
from streams.sources.ids import source_ids
from streams.sources.labelling import settle_labels
from streams.sources.labels import fixed_space, own_space
from streams.sources.listing import list_images
from streams.sources.preprocessing import rendering_for
from streams.sources.source import Request, Source, departures
from streams.sources.splits import are_splits
from streams.sources.tree_splits import without_imagenet_training


def open_clean(request: Request) -> Source:
    settings, record = request.settings, request.record
    listing = list_images(request)
    if listing.domains and are_splits(set(listing.domains)):
        listing = listing.in_split(listing.domains, request.splits, request.location)
    if listing.domains and record.takes_any_domains and settings.own_domains is None:
        if not settings.domains:
            say("Each value of the source's domain column becomes a domain. --no-own-domains would pool them.")
            return domains.from_listings(request, by_domain(listing, request))
        corrupted = "" if settings.domains == (CLEAN,) else ", as corruptions were named"
        say(f"The source's domain column is ignored{corrupted}. Pass --own-domains to build its domains.")
    space = fixed_space(record) or own_space(listing.labels, listing.names, listing.classes, listing.trained)
    labels = settle_labels(listing, space, record)
    ids = source_ids(listing.names, labels)
    catalogue = without_imagenet_training(dict(zip(ids, labels, strict=True)), request)
    rows = {source_id: row for row, source_id in enumerate(ids) if source_id in catalogue}
    return Source(
        space,
        dict.fromkeys(settings.domain_names, catalogue),
        lambda _, source_id: listing.picture(rows[source_id]),
        rendering_for(settings, map(listing.picture, rows.values()), corrupt=True),
        departures(record, catalogue),
    )
