"""Classifiers and CLIP models from transformers, each behind its image processor."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from adapters.errors import AdaptersError, reported_as, require
from adapters.models.loading.checkpoints import file_and_entry, load_weights
from adapters.models.loading.clip import CHECKED_PROMPTS, ZeroShot, prompts
from adapters.models.loading.opened import Opened
from adapters.models.loading.training import Training
from adapters.models.order.lists import names_in
from adapters.models.preprocessing.measuring import behind

_PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
_IDLE = ("transformers_version", "_name_or_path")  # they change no output


class _ProjectedTower(nn.Module):
    def __init__(self, clip: Any) -> None:
        super().__init__()
        self.vision_model, self.visual_projection = clip.vision_model, clip.visual_projection

    def forward(self, images: Tensor) -> Tensor:
        return self.visual_projection(self.vision_model(images).pooler_output)


def from_transformers(name: str, weights: Path | None, class_names: Sequence[str] | None) -> Opened:
    config = _pretrained("AutoConfig", name)
    is_clip = config.model_type == "clip" and config.architectures != ["CLIPForImageClassification"]
    kind = "CLIPModel" if is_clip else "AutoModelForImageClassification"
    network, report = _pretrained(kind, name, output_loading_info=True)
    if weights:
        load_weights(network, weights, any_classes=not is_clip)
    elif missing := [key for key in report["missing_keys"] if not key.endswith("num_batches_tracked")]:
        raise AdaptersError(f"{name} has no trained {min(missing)}, so it cannot classify. Choose a fine-tuned model.")
    if is_clip:
        return _zero_shot(name, weights, network.float().eval(), class_names)
    opened = _with_processor(name, weights, network.float(), config)
    return replace(opened, class_names=names_in({"id2label": config.id2label}))


def _pretrained(kind: str, place: str | Path, **options: Any) -> Any:
    transformers = require("transformers", "transformers")
    with reported_as(f"Cannot load {place} with transformers' {kind}."):
        return getattr(transformers, kind).from_pretrained(place, trust_remote_code=False, **options)


@torch.no_grad()
def _zero_shot(name: str, weights: Path | None, clip: Any, class_names: Sequence[str] | None) -> Opened:
    tokenizer = _pretrained("AutoTokenizer", name)
    tokens = [tokenizer(p, padding=True, truncation=True, return_tensors="pt") for p in prompts(name, class_names)]
    texts = [clip.text_projection(clip.text_model(t.input_ids, t.attention_mask).pooler_output) for t in tokens]

    def own_logits(inputs: Tensor) -> Tensor:
        first = {key: tokens[0][key][:CHECKED_PROMPTS] for key in ("input_ids", "attention_mask")}
        return clip(**first, pixel_values=inputs).logits_per_image

    network = ZeroShot(_ProjectedTower(clip), torch.cat(texts), clip.logit_scale)
    return replace(_with_processor(name, weights, network, clip.config), own_logits=own_logits, is_prompted=True)


def _with_processor(name: str, weights: Path | None, network: nn.Module, config: Any) -> Opened:
    """A processor saved beside the weights, and then their training arguments, come before the repository's."""
    training = Training.of(None if config.model_type == "timm_wrapper" else weights)  # its processor takes no changes
    home = file_and_entry(weights)[0].parent if weights else None
    place = home if home and any((home / file).is_file() for file in _PROCESSOR_FILES) else name
    processor = _pretrained("AutoImageProcessor", place)
    mean, std = getattr(processor, "image_mean", None), getattr(processor, "image_std", None)
    options: dict[str, Any] = {"return_tensors": "pt"}
    if training.mean or training.std:
        mean, std = ((3 * list(values))[:3] for values in (training.mean or mean or [0], training.std or std or [1]))
        options |= {"do_normalize": True, "image_mean": mean, "image_std": std}

    def pipeline(image: Image.Image) -> Tensor:
        image = image.convert("L" if getattr(config, "num_channels", 3) == 1 else "RGB")
        inputs = processor(image, **options)["pixel_values"][0]
        if training.size is None or training.size == inputs.shape[1:]:
            return inputs
        image = image.resize(training.size[::-1], Image.Resampling.BILINEAR)
        return processor(image, do_resize=False, do_center_crop=False, **options)["pixel_values"][0]

    settings = {key: value for key, value in config.to_diff_dict().items() if key not in _IDLE}
    return Opened(
        behind(pipeline, network, name, mean, std),
        pipeline,
        training=training,
        folder=Path(name) if Path(name).is_dir() else None,
        settings=json.dumps(settings, sort_keys=True, default=str),
    )
