"""Source models by name. Each takes RGB in [0, 1] and never resizes it."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from adapters.errors import AdaptersError, first_line
from adapters.models import digits, libraries, paper
from adapters.models.checkpoints import load_weights
from adapters.models.normalized import Normalized
from adapters.plugins import load_plugin

NAMED: dict[str, Callable[[Path | None], nn.Module]] = {
    "resnet50": paper.resnet50,
    "vit_b16": paper.vit_b16,
    "resnext29": paper.resnext29,
    "resnet50_domainnet": paper.resnet50_domainnet,
    "digits": digits.digits,
}


@dataclass(frozen=True)
class Loaded:
    module: nn.Module
    record: dict[str, Any]  # for the result: what exactly was run


def load_model(name: str, weights: str | Path | None = None) -> nn.Module:
    """One of the paper's models, a timm name, a transformers repository or folder, or `file.py:factory`."""
    return load_recorded(name, Path(weights) if weights else None).module


def load_recorded(name: str, weights: Path | None) -> Loaded:
    if weights and not weights.is_file():
        raise AdaptersError(f"The weights file {weights} does not exist.")
    code = ""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)  # whatever a factory leaves to chance is the same in every run
        if name in NAMED:
            module = NAMED[name](weights)
        elif name.startswith(("timm/", "hf-hub:", "hf_hub:")) or not ({":", "/"} & set(name) or Path(name).is_dir()):
            module = libraries.from_timm(name.removeprefix("timm/"), weights, NAMED)
        elif ":" in name and not Path(name).is_dir():
            module, code = _from_factory(name, weights)
        else:
            module = libraries.from_transformers(name, weights)
    record = {"name": name, "digest": _digest(module, code)}
    return Loaded(module.eval(), record | (module.record if isinstance(module, Normalized) else {}))


def _from_factory(name: str, weights: Path | None) -> tuple[nn.Module, str]:
    factory, code = load_plugin(name)
    try:
        module = factory()
    except Exception as error:
        raise AdaptersError(f"{name} failed when called with no arguments. {first_line(error)}") from error
    if not isinstance(module, nn.Module):
        raise AdaptersError(f"{name} returned {type(module).__name__}. It must return a torch.nn.Module.")
    return load_weights(module, weights) if weights else module, code


def _digest(module: nn.Module, code: str) -> str:
    digest = hashlib.sha256(code.encode())
    for name, tensor in [*module.named_parameters(), *module.named_buffers()]:
        digest.update(name.encode())
        digest.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()
