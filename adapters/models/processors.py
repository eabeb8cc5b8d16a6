"""transformers' image processors and configs, which its classifiers and its CLIP models share."""

import json
from pathlib import Path
from typing import Any

from PIL import Image
from torch import Tensor, nn

from adapters.errors import AdaptersError, first_line, require
from adapters.models.checkpoints import file_and_entry
from adapters.models.preprocessing import behind
from adapters.models.source import Source
from adapters.models.training import Training

_FILES = ("preprocessor_config.json", "processor_config.json")
_IDLE = ("transformers_version", "_name_or_path")  # they change no output


def with_processor(name: str, weights: Path | None, network: nn.Module, config: Any) -> Source:
    """A processor saved beside the weights, and then their training arguments, come before the repository's."""
    transformers = require("transformers", "transformers")
    training = Training.of(None if config.model_type == "timm_wrapper" else weights)  # its processor takes no changes
    home = file_and_entry(weights)[0].parent if weights else None
    place = home if home and any((home / file).is_file() for file in _FILES) else name
    try:
        processor = transformers.AutoImageProcessor.from_pretrained(place, trust_remote_code=False)
    except Exception as error:
        raise AdaptersError(f"Cannot load the image processor of {place}. {first_line(error)}") from error
    mean, std = getattr(processor, "image_mean", None), getattr(processor, "image_std", None)
    changes: dict[str, Any] = {}
    if training.mean or training.std:
        mean, std = ((3 * values)[:3] for values in training.statistics(mean or [0], std or [1]))
        changes |= {"do_normalize": True, "image_mean": mean, "image_std": std}

    def pipeline(image: Image.Image) -> Tensor:
        image = image.convert("L" if getattr(config, "num_channels", 3) == 1 else "RGB")
        inputs = processor(image, return_tensors="pt", **changes)["pixel_values"][0]
        if training.size in (None, inputs.shape[1:]):
            return inputs
        image = image.resize(training.size[::-1], Image.Resampling.BILINEAR)  # type: ignore[index]
        return processor(image, return_tensors="pt", do_resize=False, do_center_crop=False, **changes)["pixel_values"][
            0
        ]

    settings = {key: value for key, value in config.to_diff_dict().items() if key not in _IDLE}
    return Source(
        behind(pipeline, network, name, mean, std),
        pipeline,
        training=training,
        folder=Path(name) if Path(name).is_dir() else None,
        settings=json.dumps(settings, sort_keys=True, default=str),
    )
