"""Clean images in any form, to be corrupted here."""

from streams.errors import StreamsError
from streams.render import Rendering
from streams.sources import arrays, folders, lists, tables
from streams.sources.files import is_archive
from streams.sources.ids import source_ids
from streams.sources.labels import WNID, LabelSpace, own_space, standard_space
from streams.sources.source import Listing, Request, Source, departures

KEPT_SIDES = range(8, 513)  # a user's images that all have one size in this range keep it
JPEG_FROM_SIDE = 64


def open_clean(request: Request) -> Source:
    dataset = request.settings.dataset
    fixed = None if dataset == "folder" else standard_space(dataset)
    listing = _listing(request, fixed)
    if not listing.names:
        raise StreamsError(f"{request.location} holds no images.")
    space = fixed or own_space(listing.labels, listing.names, listing.classes)
    labels = space.labels(listing.labels, listing.names, listing.classes)
    if dataset == "imagenet_c":
        _check_imagenet_numbers(listing, labels, space)
    ids = source_ids(listing.names, labels)
    catalogue, rows = dict(zip(ids, labels, strict=True)), {source_id: row for row, source_id in enumerate(ids)}
    return Source(
        space,
        dict.fromkeys(request.settings.domain_names, catalogue),
        lambda _, source_id: listing.picture(rows[source_id]),
        _rendering(request, listing),
        departures(dataset, catalogue, len(space.classes)),
    )


def _listing(request: Request, space: LabelSpace | None) -> Listing:
    dataset, path = request.settings.dataset, request.path
    cifar, imagenet = dataset.startswith("cifar"), dataset == "imagenet_c"
    if dataset == "digits":
        if request.location:
            raise StreamsError("The digits dataset takes no --source. Build your own images with the folder dataset.")
        return arrays.list_digits()
    if request.location is None:
        raise StreamsError(f"{dataset} needs --source: class folders, a label list, an .npz file or a Hub dataset.")
    if path and request.labels:
        return lists.list_labelled(request.labels, path, imagenet)
    if path is None or tables.parquet_files(path):
        return tables.list_table(request.location, request.split, by_row=cifar)
    if cifar and (file := arrays.find_cifar_file(path, dataset)):
        return arrays.list_cifar_file(file, dataset)
    if path.is_dir():
        return folders.list_class_folders(path, space) or lists.list_labelled(lists.find_list(path), path, imagenet)
    if path.suffix.lower() == ".npz":
        return arrays.list_npz(path)
    if path.suffix.lower() in lists.LIST_SUFFIXES:
        return lists.list_labelled(path, path.parent, imagenet)
    remedy = (
        "Extract it first" if is_archive(path) or path.suffix == ".zip" else "Give a folder, list, .npz or .parquet"
    )
    raise StreamsError(f"{path} is not a source that {dataset} can be built from. {remedy}.")


def _check_imagenet_numbers(listing: Listing, labels: list[int], space: LabelSpace) -> None:
    """Tools renumber a subset of classes from 0, which would silently mislabel every image."""
    for name, label in zip(listing.names, labels, strict=True):
        if (wnids := WNID.findall(name)) and (actual := space.find(wnids[0])) not in (None, label):
            raise StreamsError(
                f"{name} has label {label}, but {wnids[0]} is ImageNet's class {actual}. Mend the labels."
            )
    present = set(labels)
    numbered = not listing.classes and all(str(label).isdigit() for label in listing.labels)
    renumbered = len(present) < len(space.classes) and present == set(range(len(present)))
    if numbered and renumbered and not any(map(WNID.search, listing.names)):
        raise StreamsError(
            f"The labels run from 0 to {len(present) - 1}, so they may be a renumbered subset of ImageNet's 1,000.\n"
            "Label the images with wnids, or build them with the folder dataset."
        )


def _rendering(request: Request, listing: Listing) -> Rendering:
    match request.settings.dataset:
        case "imagenet_c":
            return Rendering((224, 224), "jpg", "crop", corrupt=True)
        case "digits":
            return Rendering((28, 28), "png", "exact", corrupt=True, digits=True)
        case "cifar10_c" | "cifar100_c":
            return Rendering((32, 32), "png", "exact", corrupt=True)
    sizes = {listing.picture(row).upright_size() for row in range(len(listing.names))}
    size, side = min(sizes), request.settings.size
    keep = len(sizes) == 1 and (size == (side, side) if side else all(n in KEPT_SIDES for n in size))
    size = size if keep else (side or 224, side or 224)
    image_format = "jpg" if min(size) >= JPEG_FROM_SIDE else "png"
    return Rendering(size, image_format, "exact" if keep else "crop", corrupt=True, upright=True)  # type: ignore[arg-type]
