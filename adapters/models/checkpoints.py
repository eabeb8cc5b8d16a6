"""Loading weights strictly, and without running anything that is in the file."""

import pickle
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, TypeVar

import safetensors.torch
import torch
from torch import Tensor, nn

from adapters.errors import AdaptersError

M = TypeVar("M", bound=nn.Module)


def load_weights(model: M, path: Path, ignored: Collection[str] = ()) -> M:
    """`ignored` names constants that the file may or may not hold."""
    state, wanted = _read(path), model.state_dict()
    for prefix in ("module.", "_orig_mod.", "model."):  # left by DataParallel, torch.compile and other wrappers
        if not any(key.startswith(prefix) for key in wanted):
            state = {key.removeprefix(prefix): value for key, value in state.items()}
    state = {key: value for key, value in state.items() if key not in ignored}
    # Files older than PyTorch 0.4.1 lack this counter, which no prediction depends on.
    state = {key: value for key, value in wanted.items() if key.endswith("num_batches_tracked")} | state
    faults = [f"it lacks {key}" for key in wanted if key not in state]
    faults += [f"it has an extra {key}" for key in state if key not in wanted]
    faults += [
        f"its {key} is {tuple(state[key].shape)}, not {tuple(value.shape)}"
        for key, value in wanted.items()
        if key in state and state[key].shape != value.shape
    ]
    if faults:
        raise AdaptersError(f"{path} does not fit this model: {faults[0]} ({len(faults)} difference(s) in all).")
    model.load_state_dict(state)
    return model


def _read(path: Path) -> dict[str, Tensor]:
    try:
        content: Any = (
            safetensors.torch.load_file(path)
            if path.suffix == ".safetensors"
            else torch.load(path, map_location="cpu", weights_only=True)
        )
    except (pickle.UnpicklingError, safetensors.SafetensorError, RuntimeError, EOFError, KeyError, IndexError):
        raise AdaptersError(
            f"{path} is damaged, or holds more than tensors and would run code when loaded.\n"
            "Save the model's state_dict() alone, or as safetensors."
        ) from None
    for key in ("state_dict", "model_state_dict", "model"):
        if isinstance(content, Mapping) and isinstance(content.get(key), Mapping):
            content = content[key]
    if not isinstance(content, Mapping) or not all(isinstance(value, Tensor) for value in content.values()):
        raise AdaptersError(f"{path} holds no state dict, bare or under 'state_dict' or 'model'.")
    return dict(content)
