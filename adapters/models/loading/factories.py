"""A user's own model, from `file.py:factory`."""

import inspect
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn

from adapters.errors import AdaptersError, reported_as
from adapters.models.loading.checkpoints import load_weights
from adapters.models.loading.opened import Opened
from adapters.models.order.lists import names_in
from adapters.plugins import load_plugin
from adapters.provenance import digest_of, file_of, is_local, with_imports
from adapters.reads import digest_with_reads, watching

_OF_EVERY_MODULE = set(vars(nn.Module()))


def from_factory(name: str, weights: Path | None, class_names: Sequence[str] | None) -> Opened:
    factory, code = load_plugin(name)
    asks = False
    with suppress(TypeError, ValueError):  # it has no signature
        asks = class_names is not None and "class_names" in inspect.signature(factory).parameters
    given = "class_names" if asks else "no arguments"
    with reported_as(f"{name} failed when called with {given}."), watching(name) as read:
        module = factory(class_names=list(class_names or ())) if asks else factory()
    if not isinstance(module, nn.Module):
        raise AdaptersError(f"{name} returned {type(module).__name__}. It must return a torch.nn.Module.")
    # The layers may come from files that no import statement names, or be chosen by something outside any file.
    kinds = {kind: file for kind in set(map(type, module.modules())) if (file := file_of(kind)) and is_local(file)}
    layers = re.sub(r"0x[0-9a-f]+|plugin_[0-9a-f]+", "", repr(module))
    texts = [code.encode(), layers.encode(), digest_with_reads(with_imports(kinds.values()), read).encode()]
    for path, layer in module.named_modules():
        if type(layer) in kinds:
            texts += _values(path, {key: value for key, value in vars(layer).items() if key not in _OF_EVERY_MODULE})
    module = load_weights(module, weights) if weights else module
    return Opened(module, class_names=names_in(module), is_prompted=asks, settings=digest_of(texts))


def _values(path: str, value: Any, depth: int = 0) -> Iterator[bytes]:
    """A layer's plain numbers, wherever they came from: a file, the environment or the caller's own program."""
    if isinstance(value, Tensor) and not isinstance(value, nn.Parameter) and not value.requires_grad:
        value = value.cpu().double().numpy() if depth == 1 and not value.is_meta else None
    if isinstance(value, np.ndarray) and value.dtype != object:
        yield path.encode() + value.tobytes()
    elif isinstance(value, int | float):
        yield f"{path}={value}".encode()
    elif isinstance(value, dict | list | tuple) and depth < 3:
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(key, str | int):
                yield from _values(f"{path}.{key}", inner, depth + 1)
