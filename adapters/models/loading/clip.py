"""Zero-shot CLIP as a plain classifier: its image tower, and a head whose rows are the prompts' embeddings."""

from collections.abc import Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from boltons.iterutils import chunked
from torch import Tensor, nn

from adapters.errors import AdaptersError, reported_as, require
from adapters.models.loading.checkpoints import load_weights
from adapters.models.loading.opened import Opened
from adapters.models.loading.training import Training, read_settings
from adapters.models.preprocessing.measuring import behind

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


@torch.no_grad()
def from_open_clip(name: str, weights: Path | None, class_names: Sequence[str] | None) -> Opened:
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
    with reported_as(f"Cannot load {name} with open_clip."):
        clip = open_clip.create_model(
            architecture,
            tag or None,
            require_pretrained=weights is None,
            force_quick_gelu=tag_is_quick if training.quick_gelu is None else training.quick_gelu,
            force_image_size=training.size,
            force_preprocess_cfg=started_from | stated,
        )
        tokenizer = open_clip.get_tokenizer(architecture)
    if getattr(clip, "logit_bias", None) is not None:
        raise AdaptersError(f"{name} was trained with a sigmoid loss, so its outputs are not softmax logits.")
    clip = (load_weights(clip, weights) if weights else clip).float().eval()
    tokens = list(map(tokenizer, prompts(name, class_names)))
    network = ZeroShot(clip.visual, torch.cat(list(map(clip.encode_text, tokens))), clip.logit_scale)
    config = clip.visual.preprocess_cfg
    pipeline = open_clip.transform.image_transform_v2(open_clip.transform.PreprocessCfg(**config), is_train=False)

    def own_logits(inputs: Tensor) -> Tensor:
        texts = clip.encode_text(tokens[0][:CHECKED_PROMPTS], normalize=True)
        return clip.logit_scale.exp() * clip.encode_image(inputs, normalize=True) @ texts.T

    model = behind(pipeline, network, name, config["mean"], config["std"])
    folder = Path(name.removeprefix("local-dir:")) if name.startswith("local-dir:") else None
    settings = f"{clip.visual} {read_settings(folder / 'open_clip_config.json') if folder else ''}"
    return Opened(model, pipeline, own_logits, training=training, is_prompted=True, settings=settings)


def prompts(model: str, class_names: Sequence[str] | None) -> list[list[str]]:
    if not class_names:
        raise AdaptersError(f"{model} classifies by the classes' names. Pass class_names=[...].")
    if all(name.isdecimal() for name in class_names) and len(class_names) > 10:  # ten may be the digits
        raise AdaptersError(f"{model} classifies by the classes' names, and these classes have only numbers.")
    return chunked([PROMPT.format(name.replace("_", " ")) for name in class_names], PROMPTS_AT_ONCE)
