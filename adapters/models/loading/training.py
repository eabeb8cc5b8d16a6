"""What a checkpoint, or the files that its training script left beside it, say about the model's input."""

import ast
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
import yaml
from pydantic import AliasChoices, BaseModel, BeforeValidator, Field, PositiveFloat, PositiveInt, ValidationError

from adapters.errors import AdaptersError, caution, first_line
from adapters.models.loading.checkpoints import file_and_entry
from adapters.models.tensor_files import read_entries, tables_in

_SECTIONS = ("args", "hyper_parameters", "hparams", "config", "cfg", "opt", "data_config")
_SECTIONS_OF_OPEN_CLIP = ("model_cfg", "preprocess_cfg")
# Where timm's train.py, timm's and open_clip's Hub folders, and open_clip's training script put them
_FILES = ("args.yaml", "config.json", "open_clip_config.json", "../params.txt")
_OTHER_FILES = re.compile(r"(.*[._-])?(args|hparams|params|config|cfg|opts?|options|settings)\.(json|ya?ml)", re.I)
_WEIGHTS_FOLDER = re.compile(r"(checkpoint|ckpt|weight|model)s?", re.I)  # its settings lie one folder up
_MEANS, _STDS = ("mean", "image_mean", "img_mean", "norm_mean"), ("std", "image_std", "img_std", "norm_std")
_SIZES = ("val_crop_size", "input_size", "img_size", "image_size", "force_image_size")
_IMAGENETS = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_WIDEST_STD = 10  # for pixels in [0, 1]
# A stranger's file must not choose what timm loads.
_LOADS_FILES = ("pretrained", "pretrained_cfg", "pretrained_cfg_overlay", "checkpoint_path", "cache_dir")


def _any_of(*names: str) -> Any:
    return Field(None, validation_alias=AliasChoices(*names))


def _numbers(given: Any) -> Any:
    """From one number, a tensor or a printed list."""
    given = _typed(given)
    given = np.ravel(given.tolist()).tolist() if hasattr(given, "tolist") else given
    return [given] if isinstance(given, int | float) else given


def _sides(given: Any) -> Any:
    """From one side, two, or two after the channels."""
    given = _numbers(given)
    return (2 * list(given))[-2:] if isinstance(given, list | tuple) else given


class Training(BaseModel):
    """Each is None where the script left it to the library. `mean` and `std` are for pixels in [0, 1]."""

    model: str | None = None
    pretrained: str | None = None  # the tag of open_clip's that it started from
    mean: Annotated[tuple[float, ...] | None, BeforeValidator(_numbers)] = _any_of(*_MEANS)
    std: Annotated[tuple[PositiveFloat, ...] | None, BeforeValidator(_numbers)] = _any_of(*_STDS)
    size: Annotated[tuple[PositiveInt, PositiveInt] | None, BeforeValidator(_sides)] = _any_of(*_SIZES)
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
        """The first to state a thing decides it, in whatever word: the file, those beside it, then timm's config."""
        if weights is None:
            return cls()
        file = file_and_entry(weights)[0]
        files = [read_entries(file), *(read_settings(file.parent / name) for name in _FILES)]
        said: dict[str, Any] = {}
        is_stated = any({*_MEANS, *_STDS} & _translated(entries).keys() for entries in files)
        found = [] if is_stated else [_statistics_anywhere(file, files[0])]
        for entries in [*files, *found, *({"config": each.get("pretrained_cfg")} for each in files)]:
            try:
                stated = cls.model_validate(_translated(entries))
            except ValidationError as error:
                message = AdaptersError.invalid(f"training argument in or beside {file}:", error)
                raise AdaptersError(f"{message}\nMend it, or save the state_dict() alone in another folder.") from None
            said = stated.model_dump(exclude_defaults=True) | stated._rescaled() | said
        return cls().model_copy(update=said)

    def _rescaled(self) -> dict[str, tuple[float, ...]]:
        """Statistics for pixels up to 255, converted. A mean of 0 fits both scales, so the deviation counts too."""
        if max(self.mean or [0]) <= 1 and max(self.std or [0]) <= _WIDEST_STD:
            return {}
        stated = self.model_dump(include={"mean", "std"}, exclude_none=True)
        return {name: tuple(value / 255 for value in values) for name, values in stated.items()}

    def dumps(self) -> str:
        """In words that `of` reads."""
        said = self.model_dump(exclude_defaults=True)
        return json.dumps({"input_size" if key == "size" else key: said[key] for key in said}, default=str)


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


def _statistics_anywhere(weights: Path, entries: Mapping[str, Any]) -> dict[str, Any]:
    """Scripts have names and places of their own, but three means beside three deviations can only be the input's."""
    home = weights.absolute().parent
    places = [home, home.parent] if _WEIGHTS_FOLDER.fullmatch(home.name) else [home]
    files = [file for place in places for folder in (place, place / ".hydra") for file in sorted(folder.glob("*"))]
    pairs = dict.fromkeys(_pairs(entries), weights)
    for file in [] if pairs else files:
        if _OTHER_FILES.fullmatch(file.name) and "processor" not in file.name:  # transformers reads that itself
            with suppress(AdaptersError):  # it need have nothing to do with the weights
                pairs |= dict.fromkeys(_pairs(read_settings(file)), file)
    if len(pairs) > 1:
        raise AdaptersError(
            f"There are several means and deviations in {', '.join(sorted({file.name for file in pairs.values()}))}.\n"
            f"Write the right ones as mean: [...] and std: [...] in args.yaml beside {weights.name}."
        )
    for (mean, std), file in pairs.items():
        caution(f"The input's mean {mean} and deviation {std} are taken from {file.name}.")
        return {"mean": mean, "std": std}
    return {}


def _pairs(settings: Mapping[str, Any]) -> Iterator[tuple[tuple[float, ...], tuple[float, ...]]]:
    if "model_type" in settings:
        return
    for table in tables_in({name: value for name, value in settings.items() if name != "pretrained_cfg"}, depth=6):
        named = {name.lower(): value for name, value in table.items() if isinstance(name, str) and "." not in name}
        for name in (name for name in named if "mean" in name):
            mean, std = _numbers(named[name]), _numbers(named.get(name.replace("mean", "std")))
            if all(map(_is_triple, (mean, std))):
                yield tuple(round(value, 6) for value in mean), tuple(round(value, 6) for value in std)


def _is_triple(values: Any) -> bool:
    return isinstance(values, list | tuple) and len(values) == 3 and all(isinstance(v, int | float) for v in values)


def _typed(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _typed(inner) for name, inner in value.items()}
    if isinstance(value, list):
        return list(map(_typed, value))
    for parse in (json.loads, ast.literal_eval) if isinstance(value, str) else ():
        with suppress(ValueError, SyntaxError, TypeError):
            return parse(value)
    return value


def _is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value)


def _translated(entries: Mapping[str, Any]) -> dict[str, Any]:
    """What one file's sections say, with other scripts' words in timm's."""
    sections: list[Any] = [] if "model_type" in entries else [entries]  # transformers leaves it to its processor
    sections += map(entries.get, (*_SECTIONS, *_SECTIONS_OF_OPEN_CLIP))
    pairs = [pair for section in sections if isinstance(section, Mapping) for pair in section.items()]
    is_timm = {"class_map", "crop_pct", "img_size"} <= dict(pairs).keys()
    said: dict[str, Any] = {name: value for name, value in pairs if not _is_blank(value)}
    said |= {name: None for name in ("model", "pretrained") if not isinstance(said.get(name), str)}
    if isinstance(said.get("std"), int | float) and "mean" not in said:  # that of some noise, or of initial weights
        del said["std"]
    if isinstance(is_imagenets := said.get("imagenet_default_mean_and_std"), bool):
        said = (_IMAGENETS if is_imagenets else {"mean": 0.5, "std": 0.5}) | said
    if all(isinstance(said.get(name), int) for name in ("val_crop_size", "val_resize_size")):
        said["crop_pct"] = said["val_crop_size"] / (said["val_resize_size"] + 0.5)  # timm rounds the side down
    kwargs = entries["model_args"] if isinstance(entries.get("model_args"), dict) else said.get("model_kwargs", {})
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
