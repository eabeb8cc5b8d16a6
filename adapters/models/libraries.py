"""Models from timm and transformers, each with its library's preprocessing and class names."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from PIL import Image
from torch import Tensor

from adapters.errors import AdaptersError, first_line, require
from adapters.models import clip
from adapters.models.checkpoints import load_weights
from adapters.models.class_lists import names_in
from adapters.models.preprocessing import behind
from adapters.models.processors import with_processor
from adapters.models.source import Source
from adapters.models.training import Training, read_settings


def from_repository(name: str, weights: Path | None, class_names: Sequence[str] | None) -> Source:
    """A folder or a Hub repository, by the library that saved it."""
    folder = Path(name).expanduser()
    if (folder / "open_clip_config.json").is_file() and not (folder / "config.json").is_file():
        return clip.from_open_clip(f"local-dir:{folder}", weights, class_names)
    is_local = folder.is_dir()
    config = read_settings(folder / "config.json" if is_local else fetch(name, "config.json"))
    if "architecture" in config and "model_type" not in config:
        return from_timm(f"local-dir:{folder}" if is_local else f"hf-hub:{name}", weights)
    return from_transformers(str(folder) if is_local else name, weights, class_names)


def fetch(repository: str, file: str, remedy: str = "Check the name of the repository or folder.") -> Path:
    repository, _, revision = repository.partition("@")
    try:
        return Path(hf_hub_download(repository, file, revision=revision or None))
    except Exception as error:
        raise AdaptersError(f"Cannot fetch {repository}. {first_line(error)}\n{remedy}") from error


def from_timm(name: str, weights: Path | None, other_names: Iterable[str] = ()) -> Source:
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
    title = title if "." in title or not described.get("tag") else f"{title}.{described['tag']}"
    is_stated = not weights or place or training.size or training.by_timm or described.get("fixed_input_size")
    subset = None if weights else timm.data.infer_imagenet_subset(network)
    return Source(
        behind(pipeline, network, title, data["mean"], data["std"]),
        pipeline,
        size_is="stated" if is_stated else "assumed",
        training=training,
        class_names=names_in(config) or (timm.data.ImageNetInfo(subset).label_names() if subset else None),
        folder=folder,
        settings=_text(config, training.model_kwargs),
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
    try:
        if training.size and ":" not in name and getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False):
            kwargs.setdefault("img_size", training.size)
        network = timm.create_model(name, pretrained=weights is None, **kwargs)
    except Exception as error:
        raise AdaptersError(
            f"Cannot load {name}. {first_line(error)}\nCheck the name, or give --weights FILE."
        ) from error
    return load_weights(network, weights, any_classes=True) if weights else network


def _timm_arguments(training: Training, network: Any) -> dict[str, Any]:
    described = network.pretrained_cfg
    channels, *size = described["input_size"]
    channels = training.model_kwargs.get("in_chans", channels)
    arguments = training.model_dump(include={"crop_pct", "crop_mode", "interpolation"})
    arguments["input_size"] = channels, *(training.size or size)
    for name, values in zip(("mean", "std"), training.statistics(described["mean"], described["std"]), strict=True):
        arguments[name] = values if len(values) == channels else [sum(values) / len(values)]
    return arguments


def from_transformers(name: str, weights: Path | None, class_names: Sequence[str] | None = None) -> Source:
    transformers = require("transformers", "transformers")
    try:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    except Exception as error:
        raise AdaptersError(f"Cannot load {name} as a transformers model. {first_line(error)}") from error
    if config.model_type == "clip" and config.architectures != ["CLIPForImageClassification"]:
        return clip.from_transformers_clip(name, weights, class_names)
    try:
        network, report = transformers.AutoModelForImageClassification.from_pretrained(
            name, trust_remote_code=False, output_loading_info=True
        )
    except Exception as error:
        raise AdaptersError(f"Cannot load {name} as a transformers image classifier. {first_line(error)}") from error
    if weights:
        load_weights(network, weights, any_classes=True)
    elif missing := sorted(key for key in report["missing_keys"] if not key.endswith("num_batches_tracked")):
        raise AdaptersError(
            f"{name} has no trained {missing[0]}, so it is not a classifier. Choose a fine-tuned model."
        )
    source = with_processor(name, weights, network.float(), config)
    return replace(source, class_names=names_in({"id2label": config.id2label}))


def _text(*tables: dict[str, Any]) -> str:
    return json.dumps(tables, sort_keys=True, default=str) if any(tables) else ""
