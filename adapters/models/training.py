"""What a checkpoint, or the files that its training script left beside it, say about the model's input."""

import ast
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import yaml
from pydantic import (
    AliasChoices,
    BaseModel,
    Field,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    ValidationInfo,
    field_validator,
)

from adapters.errors import AdaptersError, first_line
from adapters.models.checkpoints import file_and_entry
from adapters.models.tensor_files import read_entries

_SECTIONS = ("args", "hyper_parameters", "hparams", "config", "cfg", "opt", "data_config", "pretrained_cfg")
_SECTIONS_OF_OPEN_CLIP = ("model_cfg", "preprocess_cfg")
# Where timm's train.py, timm's and open_clip's Hub folders, and open_clip's training script put them
_FILES = ("args.yaml", "config.json", "open_clip_config.json", "../params.txt")
_SIZES = ("val_crop_size", "input_size", "img_size", "image_size", "force_image_size")
# A stranger's file must not choose what timm loads.
_LOADS_FILES = ("pretrained", "pretrained_cfg", "pretrained_cfg_overlay", "checkpoint_path", "cache_dir")


def _any_of(*names: str) -> Any:
    return Field(None, validation_alias=AliasChoices(*names))


class Training(BaseModel):
    """Each is None where the script left it to the library."""

    model: str | None = None
    pretrained: str | None = None  # the tag of open_clip's that it started from
    mean: tuple[float, ...] | None = _any_of("mean", "image_mean", "img_mean", "norm_mean")
    std: tuple[PositiveFloat, ...] | None = _any_of("std", "image_std", "img_std", "norm_std")
    size: tuple[PositiveInt, PositiveInt] | None = _any_of(*_SIZES)
    crop_pct: float | None = Field(default=None, gt=0, validation_alias=AliasChoices("crop_pct", "eval_crop_ratio"))
    crop_mode: str | None = None
    interpolation: str | None = _any_of("interpolation", "image_interpolation")
    resize_mode: str | None = _any_of("resize_mode", "image_resize_mode")
    quick_gelu: bool | None = _any_of("quick_gelu", "force_quick_gelu")
    model_kwargs: dict[str, Any] = {}
    by_timm: bool = False  # whether its own script wrote them
    natural_order: bool = False  # whether that script numbered the class folders

    @classmethod
    def of(cls, weights: Path | None) -> Self:
        if weights is None:
            return cls()
        file = file_and_entry(weights)[0]
        said: dict[str, Any] = {}
        for entries in [read_entries(file), *(read_settings(file.parent / name) for name in _FILES)]:
            said |= {name: value for name, value in _flat(entries).items() if said.get(name) is None}
        try:
            return cls.model_validate(_translated(said))
        except ValidationError as error:
            message = AdaptersError.invalid(f"training argument in or beside {file}:", error)
            raise AdaptersError(f"{message}\nMend it, or save the state_dict() alone in another folder.") from None

    def statistics(self, mean: Sequence[float], std: Sequence[float]) -> tuple[list[float], list[float]]:
        """For pixels in [0, 1]. The arguments are the library's own."""
        unit = 255 if self.mean and max(self.mean) > 1 else 1
        return (
            [value / unit for value in self.mean] if self.mean else list(mean),
            [value / unit for value in self.std] if self.std else list(std),
        )

    def dumps(self) -> str:
        """In words that `of` reads."""
        said = self.model_dump(exclude_defaults=True)
        return json.dumps(
            {"input_size" if name == "size" else name: value for name, value in said.items()}, default=str
        )

    @field_validator("mean", "std", "size", mode="before")
    @classmethod
    def _numbers(cls, given: Any, about: ValidationInfo) -> Any:
        given = _typed(given)
        given = given.flatten().tolist() if hasattr(given, "flatten") else given
        given = [given] if isinstance(given, int | float) else given
        return (2 * list(given))[-2:] if about.field_name == "size" and isinstance(given, list | tuple) else given


def read_settings(path: Path) -> dict[str, Any]:
    """A JSON or YAML table, which need not exist."""
    if not path.is_file():
        return {}
    try:
        text = path.read_text(encoding="utf-8-sig")
        if path.suffix == ".txt":  # open_clip prints each argument after its name
            return _typed(dict(line.split(": ", 1) for line in text.splitlines() if ": " in line))
        # The base loader builds no object that a tag names, and gives every value as text.
        table = json.loads(text) if path.suffix == ".json" else _typed(yaml.load(text, yaml.BaseLoader))
    except (ValueError, yaml.YAMLError) as error:
        raise AdaptersError(f"Cannot read {path}. {first_line(error)}\nMend it, or move it away.") from None
    return table if isinstance(table, dict) else {}


def _typed(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _typed(inner) for name, inner in value.items()}
    if isinstance(value, list):
        return list(map(_typed, value))
    for parse in (json.loads, ast.literal_eval) if isinstance(value, str) else ():
        with suppress(ValueError, SyntaxError, TypeError):
            return parse(value)
    return value


def _flat(entries: Mapping[str, Any]) -> dict[str, Any]:
    sections: list[Any] = [] if "model_type" in entries else [entries]  # transformers leaves it to its processor
    sections += [entries.get(name) for name in (*_SECTIONS, *_SECTIONS_OF_OPEN_CLIP)]
    tables = [section for section in sections if isinstance(section, Mapping)]
    said = {name: value for table in tables for name, value in table.items()}
    return said | ({"model_kwargs": entries["model_args"]} if isinstance(entries.get("model_args"), dict) else {})


def _is_blank(value: Any) -> bool:
    return isinstance(value, str) and not value


def _translated(said: dict[str, Any]) -> dict[str, Any]:
    """Other scripts' words in timm's."""
    is_timm = {"class_map", "crop_pct", "img_size"} <= said.keys()
    said = {name: value for name, value in said.items() if value is not None and not _is_blank(value)}
    said |= {name: None for name in ("model", "pretrained") if not isinstance(said.get(name), str)}
    if isinstance(said.get("std"), int | float) and "mean" not in said:  # that of some noise, or of initial weights
        del said["std"]
    if said.get("imagenet_default_mean_and_std") is False:
        said = {"mean": 0.5, "std": 0.5} | said
    if all(isinstance(said.get(name), int) for name in ("val_crop_size", "val_resize_size")):
        said["crop_pct"] = said["val_crop_size"] / (said["val_resize_size"] + 0.5)  # timm rounds the side down
    kwargs = said.get("model_kwargs", {})
    if isinstance(kwargs, Mapping):
        flags = {"global_pool": "gp", "in_chans": "in_chans", "bn_eps": "bn_eps"} if is_timm else {}
        kwargs = {name: said[flag] for name, flag in flags.items() if flag in said} | dict(kwargs)
        if is_timm and isinstance(shape := said.get("input_size"), list | tuple) and shape[0] == 1:
            kwargs["in_chans"] = 1
        if "img_size" in kwargs:
            said.setdefault("img_size", kwargs["img_size"])
        said["model_kwargs"] = {name: value for name, value in kwargs.items() if name not in _LOADS_FILES}
    reads_folders = is_timm and not said.keys() & {"class_map", "dataset"}
    return {"by_timm": is_timm, "natural_order": reads_folders} | said
