"""The forms that images come in, each reduced to ids, labels and a way to get at a picture."""

from dataclasses import replace

from streams.errors import StreamsError
from streams.plan.settings import Shift
from streams.sources import clean, corruption_arrays, corruption_trees, domain_lists, domains
from streams.sources.source import Request, Source
from streams.sources.splits import ALL
from streams.sources.tree_splits import heed_own_name

__all__ = ["Request", "Source", "open_source"]


def open_source(request: Request) -> Source:
    source = _open(request)
    heed_own_name(request)
    _refuse_unheeded(request, source)
    _check_subset(request, source)
    return replace(source, nonstandard=[*source.nonstandard, *request.splits.departures])


def _open(request: Request) -> Source:
    settings, record = request.settings, request.record
    if not record.domains and not settings.own_domains:
        form = corruption_arrays if record.released == "arrays" else corruption_trees
        return form.open_released(request) or clean.open_clean(request)
    natural = domain_lists.open_listed(request) if record.lists else domains.open_domains(request)
    if not settings.base:
        return natural
    base = Shift(settings.base, 0)
    return replace(
        natural,
        catalogues=dict.fromkeys(settings.domain_names, natural.catalogues[base.name]),
        picture=lambda _, source_id: natural.picture(base, source_id),
    )


def _refuse_unheeded(request: Request, source: Source) -> None:
    """What was asked for must have had its effect, whichever form the source turned out to have."""
    record, rendering, where = request.record, source.rendering, request.location or "The source"
    if request.splits.asked not in (None, ALL) and not request.splits.found:
        raise StreamsError(f"{where} marks no split as {request.splits.asked!r}. Leave out --split.")
    if request.labels and request.labels not in request.read:
        raise StreamsError(f"{where} has labels of its own. Leave out --labels, or give a folder of images.")
    as_it_is = "The source is already corrupted, and passes through as it is."
    if request.settings.constants and not rendering.corrupt:
        raise StreamsError(f"{as_it_is} Leave out --constants.")
    if record.image_format not in (None, rendering.image_format) or record.grey != rendering.grey:
        raise StreamsError(f"{as_it_is} Leave image_format and grey out of the record of {record.name}.")


def _check_subset(request: Request, source: Source) -> None:
    space = source.label_space
    if subset := {space.label(name, "the subset") for name in request.record.subset}:
        for catalogue in source.catalogues.values():
            if outside := next((name for name, label in catalogue.items() if label not in subset), None):
                raise StreamsError(
                    f"{outside} has class {space.classes[catalogue[outside]]}, which is not among the {len(subset)} "
                    f"of {space.title}.\nCheck that this is the dataset you named."
                )
