"""Models from timm, with its preprocessing and class names."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from PIL import Image
from torch import Tensor

from adapters.errors import AdaptersError, reported_as
from adapters.models.loading.checkpoints import fetch, load_weights
from adapters.models.loading.opened import Opened
from adapters.models.loading.training import Training, read_settings
from adapters.models.order.lists import names_in
from adapters.models.preprocessing.measuring import behind


def from_timm(name: str, weights: Path | None, other_names: Iterable[str] = ()) -> Opened:
    """`name` is one of timm's own, or begins with `hf-hub:` or `local-dir:`."""
    import timm  # it takes seconds, which runs of other models need not spend

    scheme, _, place = name.partition(":")
    if not place and not timm.is_model(name):
        raise AdaptersError.unknown("model", name, [*other_names, *timm.list_models(pretrained=True)])
    folder, training = Path(place) if scheme == "local-dir" else None, Training.of(weights)
    config = read_settings(folder / "config.json" if folder else fetch(place, "config.json")) if place else {}
    if training.model and training.model.startswith(f"{name}."):  # the tag that it was trained from
        name = training.model
    network = _timm_network(name, weights or _pickled_weights(folder), training)
    data = timm.data.resolve_data_config(_timm_arguments(training, network), network.pretrained_cfg)
    transform = timm.data.create_transform(**data)

    def pipeline(image: Image.Image) -> Tensor:
        return transform(image.convert("L" if data["input_size"][0] == 1 else "RGB"))

    described = network.pretrained_cfg
    title = described["architecture"] if folder else name
    if "." not in title and described.get("tag"):
        title += f".{described['tag']}"
    is_stated = not weights or place or training.size or training.by_timm or described.get("fixed_input_size")
    subset = None if weights else timm.data.infer_imagenet_subset(network)
    tables = config, training.model_kwargs
    return Opened(
        behind(pipeline, network, title, data["mean"], data["std"]),
        pipeline,
        size_is="stated" if is_stated else "assumed",
        training=training,
        class_names=names_in(config) or (timm.data.ImageNetInfo(subset).label_names() if subset else None),
        folder=folder,
        settings=json.dumps(tables, sort_keys=True, default=str) if any(tables) else "",
    )


def _pickled_weights(folder: Path | None) -> Path | None:
    """Older releases of timm would unpickle a folder's weights freely."""
    if folder is None or (folder / "model.safetensors").is_file():
        return None
    files = [file for file in folder.glob("*") if file.suffix in (".bin", ".pth", ".pt", ".tar", ".safetensors")]
    if (folder / "pytorch_model.bin") in files:
        return folder / "pytorch_model.bin"
    if len(files) != 1:
        raise AdaptersError(f"{folder} has no model.safetensors. Check the folder, or give --weights FILE.")
    return files[0]


def _timm_network(name: str, weights: Path | None, training: Training) -> Any:
    import timm

    kwargs = dict(training.model_kwargs)
    with reported_as(f"Cannot load {name}.", "Check the name, or give --weights FILE."):
        if training.size and ":" not in name and getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False):
            kwargs.setdefault("img_size", training.size)
        network = timm.create_model(name, pretrained=weights is None, **kwargs)
    return load_weights(network, weights, any_classes=True) if weights else network


def _timm_arguments(training: Training, network: Any) -> dict[str, Any]:
    described = network.pretrained_cfg
    channels, *size = described["input_size"]
    channels = training.model_kwargs.get("in_chans", channels)
    arguments = training.model_dump(include={"crop_pct", "crop_mode", "interpolation"})
    arguments["input_size"] = channels, *(training.size or size)
    for name in ("mean", "std"):
        values = list(getattr(training, name) or described[name])
        arguments[name] = values if len(values) == channels else [sum(values) / len(values)]
    return arguments
