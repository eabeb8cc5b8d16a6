"""Source models by name. Each takes RGB in [0, 1]."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from adapters.errors import AdaptersError
from adapters.models import clip, digits, libraries, ordering, paper, sizing
from adapters.models.checkpoints import file_and_entry
from adapters.models.evidence import USUAL_SIZE, Target, Trial
from adapters.models.factories import from_factory
from adapters.models.heads import Reordered
from adapters.models.normalized import Normalized
from adapters.models.source import Source

NAMED: dict[str, Callable[[Path | None], nn.Module | Source]] = {
    "resnet50": paper.resnet50,
    "resnet50_gn": paper.resnet50_gn,
    "vit_b16": paper.vit_b16,
    "resnext29": paper.resnext29,
    "resnet50_domainnet": paper.resnet50_domainnet,
    "digits": digits.digits,
}


@dataclass(frozen=True)
class Loaded:
    module: nn.Module
    record: dict[str, Any]  # for the result: what exactly was run
    reordered: Reordered
    entries: dict[str, str]  # what a file of its weights must say, to be loaded as they were

    def state_of(self, adapted: nn.Module) -> dict[str, Tensor]:
        """Under the library's own names and in its order of classes, so that --weights and the library both load it."""
        prefix = "network." if isinstance(adapted, Normalized) else ""
        return {name.removeprefix(prefix): t for name, t in self.reordered.undone(adapted.state_dict()).items()}


def load_model(name: str, weights: str | Path | None = None, class_names: Sequence[str] | None = None) -> nn.Module:
    """A model of `NAMED`, a timm name, a transformers repository or folder, `open_clip:…` or `file.py:factory`."""
    return load_recorded(name, Path(weights) if weights else None, class_names).module


def load_recorded(
    name: str, weights: Path | None, class_names: Sequence[str] | None = None, target: Target | None = None
) -> Loaded:
    """With a target, the model is fitted to that benchmark's size and classes."""
    file = file_and_entry(weights)[0] if weights else None
    if file and not file.is_file():
        raise AdaptersError(f"The weights file {weights} does not exist.")
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)  # whatever a factory leaves to chance is the same in every run
        source = _open(name, weights, class_names)
        try:
            source.module.eval()
        except NotImplementedError:
            raise AdaptersError(f"{name} is a program from torch.export. Give the module that was exported.") from None
        return _fitted(name, source, file, class_names, target)


def _open(name: str, weights: Path | None, class_names: Sequence[str] | None) -> Source:
    if name in NAMED:
        model = NAMED[name](weights)
        return model if isinstance(model, Source) else Source(model)
    if name.startswith("open_clip:"):
        return clip.from_open_clip(name.removeprefix("open_clip:"), weights, class_names)
    if Path(folder := name.removeprefix("local-dir:")).expanduser().is_dir():
        return libraries.from_repository(folder, weights, class_names)
    if folder != name:
        raise AdaptersError(f"{folder} is not a folder. Give the one that holds the model's config.json.")
    if name.startswith(("timm/", "hf-hub:", "hf_hub:")) or not {":", "/"} & set(name):
        return libraries.from_timm(name.removeprefix("timm/"), weights, NAMED)
    return (from_factory if ":" in name else libraries.from_repository)(name, weights, class_names)


def _fitted(
    name: str, source: Source, weights: Path | None, class_names: Sequence[str] | None, target: Target | None
) -> Loaded:
    module, training = source.module, source.training
    frame = module.frame if isinstance(module, Normalized) else None
    trial = Trial(module, target.size if target else frame.size if frame else USUAL_SIZE, target)
    sizing.check_preprocessing(source, trial.size)

    classes = target.benchmark.classes if target else class_names
    order = None
    if classes and not source.is_prompted:
        order = ordering.by_name(source, weights, classes, class_names or classes, trial)
    reordered = ordering.put_in_order(order, trial)
    fitted = sizing.settle_size(source, frame, trial) if frame else {}
    if target and not order and not source.is_prompted:
        reordered = ordering.put_in_order(order := ordering.by_evidence(source, trial), trial)
    if order and reordered.rows:
        fitted["class_order"] = order.reason

    if frame and frame.size != trial.size:
        ran_at = {"size": frame.size} if "frame" in fitted else {"size": trial.size, "crop_pct": 1.0}
        training = training.model_copy(update=ran_at)
    entries = {"args": training.dumps()} | ({"class_names": json.dumps(order.names)} if order else {})
    record = module.record if isinstance(module, Normalized) else {}
    settings = source.settings + fitted.get("frame", "") + record.get("channels", "")
    return Loaded(module, {"name": name, "digest": _digest(module, settings)} | record | fitted, reordered, entries)


def _digest(module: nn.Module, settings: str) -> str:
    digest = hashlib.sha256(settings.encode())
    for name, tensor in [*module.named_parameters(), *module.named_buffers()]:
        digest.update(name.encode())
        digest.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()
