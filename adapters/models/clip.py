"""Zero-shot CLIP as a plain classifier: its image tower, and a head whose rows are the prompts' embeddings."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from adapters.errors import AdaptersError, first_line, require
from adapters.models.checkpoints import load_weights
from adapters.models.preprocessing import behind
from adapters.models.processors import with_processor
from adapters.models.source import Source
from adapters.models.training import Training, read_settings

PROMPT = "a photo of a {}."
PROMPTS_AT_ONCE = 128
CHECKED_PROMPTS = 4


class ZeroShot(nn.Module):
    """The text tower is not kept, so no method trains it."""

    def __init__(self, tower: nn.Module, texts: Tensor, log_scale: Tensor) -> None:
        super().__init__()
        self.tower = tower
        self.head = nn.Linear(texts.shape[1], len(texts), bias=False)
        self.head.weight.data = (log_scale.exp() * F.normalize(texts)).detach()

    def forward(self, images: Tensor) -> Tensor:
        return self.head(F.normalize(self.tower(images)))


class _ProjectedTower(nn.Module):
    def __init__(self, clip: Any) -> None:
        super().__init__()
        self.vision_model, self.visual_projection = clip.vision_model, clip.visual_projection

    def forward(self, images: Tensor) -> Tensor:
        return self.visual_projection(self.vision_model(images).pooler_output)


@torch.no_grad()
def from_open_clip(name: str, weights: Path | None, class_names: Sequence[str] | None) -> Source:
    """`name` is `ARCHITECTURE/TAG`, an architecture for `weights`, or open_clip's `hf-hub:…` or `local-dir:…`."""
    open_clip, training = require("open_clip", "clip"), Training.of(weights)
    architecture, _, tag = (name, "", "") if ":" in name else name.partition("/")
    if not (tag or weights or ":" in name):
        tags = ", ".join(open_clip.list_pretrained_tags_by_model(architecture)) or "none"
        raise AdaptersError(f"Give open_clip:{name}/TAG, or --weights. Its tags are: {tags}.")
    # Left to itself, open_clip only warns that a tag was trained with another activation.
    tag_is_quick = open_clip.get_pretrained_cfg(architecture, tag).get("quick_gelu", False)
    started_from = open_clip.get_pretrained_cfg(architecture, training.pretrained or tag)
    stated = training.model_dump(include={"mean", "std", "interpolation", "resize_mode"}, exclude_none=True)
    try:
        clip = open_clip.create_model(
            architecture,
            tag or None,
            require_pretrained=weights is None,
            force_quick_gelu=tag_is_quick if training.quick_gelu is None else training.quick_gelu,
            force_image_size=training.size,
            force_preprocess_cfg=started_from | stated,
        )
        tokenizer = open_clip.get_tokenizer(architecture)
    except Exception as error:
        raise AdaptersError(f"Cannot load {name} with open_clip. {first_line(error)}") from error
    if getattr(clip, "logit_bias", None) is not None:
        raise AdaptersError(f"{name} was trained with a sigmoid loss, so its outputs are not softmax logits.")
    clip = (load_weights(clip, weights) if weights else clip).float().eval()
    tokens = list(map(tokenizer, _prompts(name, class_names)))
    network = ZeroShot(clip.visual, torch.cat(list(map(clip.encode_text, tokens))), clip.logit_scale)
    config = clip.visual.preprocess_cfg
    pipeline = open_clip.transform.image_transform_v2(open_clip.transform.PreprocessCfg(**config), is_train=False)

    def own_logits(inputs: Tensor) -> Tensor:
        texts = clip.encode_text(tokens[0][:CHECKED_PROMPTS], normalize=True)
        return clip.logit_scale.exp() * clip.encode_image(inputs, normalize=True) @ texts.T

    model = behind(pipeline, network, name, config["mean"], config["std"])
    folder = Path(name.removeprefix("local-dir:")) if name.startswith("local-dir:") else None
    settings = f"{clip.visual} {read_settings(folder / 'open_clip_config.json') if folder else ''}"
    return Source(model, pipeline, own_logits, training=training, is_prompted=True, settings=settings)


@torch.no_grad()
def from_transformers_clip(name: str, weights: Path | None, class_names: Sequence[str] | None) -> Source:
    transformers = require("transformers", "transformers")
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        clip, report = transformers.CLIPModel.from_pretrained(name, output_loading_info=True)
    except Exception as error:
        raise AdaptersError(f"Cannot load {name} as a transformers CLIP model. {first_line(error)}") from error
    if weights:
        load_weights(clip, weights)
    elif report["missing_keys"]:
        raise AdaptersError(f"{name} has no trained {min(report['missing_keys'])}, so it is not a whole CLIP model.")
    clip = clip.float().eval()
    tokens = [tokenizer(p, padding=True, truncation=True, return_tensors="pt") for p in _prompts(name, class_names)]
    texts = torch.cat(
        [clip.text_projection(clip.text_model(t.input_ids, t.attention_mask).pooler_output) for t in tokens]
    )

    def own_logits(inputs: Tensor) -> Tensor:
        first = {key: tokens[0][key][:CHECKED_PROMPTS] for key in ("input_ids", "attention_mask")}
        return clip(**first, pixel_values=inputs).logits_per_image

    source = with_processor(name, weights, ZeroShot(_ProjectedTower(clip), texts, clip.logit_scale), clip.config)
    return replace(source, own_logits=own_logits, is_prompted=True)


def _prompts(model: str, class_names: Sequence[str] | None) -> list[list[str]]:
    if not class_names:
        raise AdaptersError(f"{model} classifies by the classes' names. Pass class_names=[...].")
    if all(name.isdecimal() for name in class_names) and len(class_names) > 10:  # ten may be the digits
        raise AdaptersError(f"{model} classifies by the classes' names, and these classes have only numbers.")
    prompts = [PROMPT.format(name.replace("_", " ")) for name in class_names]
    return [prompts[start : start + PROMPTS_AT_ONCE] for start in range(0, len(prompts), PROMPTS_AT_ONCE)]
