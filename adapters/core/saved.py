"""The form of a saved state, and reading the released one.

Besides the store's tensors it holds `batch_shape`, `method` (the name, as bytes), `layout` (a digest of the tensors'
first shapes, which tells a bank that has grown from another model's) and `origin` (JSON: a digest of the source
weights, and the options). Format 2 has no `origin`, and format 1 has only `batch_shape`.
"""

import hashlib
import json
import re
from collections.abc import Mapping

import torch
from pydantic_core import to_jsonable_python
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from adapters.core.options import ADJUSTMENT_KEYS, Options
from adapters.core.state import State
from adapters.errors import AdaptersError, caution

CLASS_MOMENTS = "class_moments."  # pan's. They are too large to copy at each step, so the store does not hold them

_HEADER = ("batch_shape", "method", "layout", "origin")
_NEW_SINCE_FORMAT_1 = ("changed_steps", "recoveries", "input_range", "buffers.")
_RENAMED = {"memory": "bank.images", "average": "novelty.average"}
_RENAMED |= {n: f"bank.{n}" for n in ("labels", "uncertainties", "arrivals", "offered")}


def digest_of(model: nn.Module) -> str:
    """Of the values alone, so that neither a wrapper nor a device changes it."""
    digest = hashlib.sha256()
    for tensor in model.state_dict(keep_vars=True).values():
        if isinstance(tensor, Tensor) and tensor.is_floating_point() and not (tensor.is_meta or is_lazy(tensor)):
            digest.update(tensor.detach().cpu().to_dense().float().flatten().contiguous().numpy().data)
    return digest.hexdigest()[:16]


def header(method: str, batch_shape: tuple[int, ...], store: State, source: str, options: Options) -> dict[str, Tensor]:
    shapes = sorted((name, tuple(tensor.shape)) for name, tensor in store.initial().items())
    idle = () if getattr(options, "logit_adjustment", True) else ADJUSTMENT_KEYS
    decisive = options.model_dump(exclude={"precision", "compile", *idle}) | {"kept_outputs": options.kept_outputs}
    origin = to_jsonable_python({"weights": source, "options": decisive}, fallback=lambda value: type(value).__name__)
    texts = {
        "method": method.encode(),
        "layout": hashlib.sha256(repr(shapes).encode()).digest()[:8],
        "origin": json.dumps(origin).encode(),
    }
    encoded = {name: torch.tensor(list(text), dtype=torch.uint8, device="cpu") for name, text in texts.items()}
    return encoded | {"batch_shape": torch.tensor(batch_shape, device="cpu")}


def is_format_1(saved: Mapping[str, Tensor]) -> bool:
    return "method" not in saved


def require_method(saved: Mapping[str, Tensor], method: str) -> None:
    if not is_format_1(saved) and (theirs := bytes(saved["method"].tolist()).decode(errors="replace")) != method:
        raise AdaptersError(f"The state is from another method: {theirs} saved it, and this is {method}.")


def require_origin(saved: Mapping[str, Tensor], ours: Mapping[str, Tensor]) -> None:
    if "origin" not in saved:
        lacking = "the method, weights" if is_format_1(saved) else "the weights"
        caution(f"This state is from a release that did not record {lacking} or options. It fits, but check them.")
        return
    try:
        theirs, own = (json.loads(bytes(header["origin"].tolist())) for header in (saved, ours))
    except (ValueError, TypeError):
        raise AdaptersError("The state is damaged: its record of the weights and options cannot be read.") from None
    if theirs["weights"] != own["weights"]:
        raise AdaptersError(
            "The state belongs to other weights than this model's.\n"
            "Give the model as it was before adapting, or load with strict=False."
        )
    # An option that only one release has cannot be compared.
    for name, value in theirs["options"].items():
        if (now := own["options"].get(name, value)) != value:
            raise AdaptersError(
                f"The state was saved with {name}={value}, and this adapter has {name}={now}.\n"
                "Create it with the same options, or load with strict=False."
            )


def tensors_for(store: State, saved: Mapping[str, Tensor], ours: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """What to load into the store, whose header is `ours`."""
    wanted = store.initial()
    tensors = {n: tensor for n, tensor in saved.items() if n not in _HEADER and not n.startswith(CLASS_MOMENTS)}
    if is_format_1(saved):
        tensors = {name if name in wanted else _renamed(name): tensor for name, tensor in tensors.items()}
        tensors = {name: tensor for name, tensor in wanted.items() if name.startswith(_NEW_SINCE_FORMAT_1)} | tensors
        tensors["changed_steps"] = tensors.get("updates", tensors["changed_steps"])
    same_layout = not is_format_1(saved) and saved["layout"].tolist() == ours["layout"].tolist()
    faults = sorted(wanted.keys() ^ tensors.keys()) or [
        name
        for name, tensor in wanted.items()
        if tensors[name].shape != tensor.shape and not (store.may_grow(name) and (same_layout or not tensor.numel()))
    ]
    if faults:
        raise AdaptersError(f"The state is from another method, optimiser or model: {faults[0]} does not match.")
    return tensors


def class_moments(saved: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {n.removeprefix(CLASS_MOMENTS): tensor.clone() for n, tensor in saved.items() if n.startswith(CLASS_MOMENTS)}


def _renamed(name: str) -> str:
    return _RENAMED.get(name, re.sub(r"^student\.", "network.", name))
