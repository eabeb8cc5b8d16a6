"""A model's normalisation layers: which they are, and which of them are at the top."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import groupby
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from adapters.errors import AdaptersError

if TYPE_CHECKING:
    from torch.nn.modules.batchnorm import _BatchNorm as BatchNorm
else:
    BatchNorm = nn.BatchNorm2d.__base__  # that of all BatchNorms, which has no public name

_NORMS = (BatchNorm, *nn.InstanceNorm2d.__bases__, nn.LayerNorm, nn.GroupNorm, nn.RMSNorm)
_OTHER_NORMS = re.compile(r"(Layer|Rms|Simple)Norm|EvoNorm|FilterResponseNorm", re.IGNORECASE)  # timm, transformers

_TOP_NAMES = re.compile(
    r"layer4|blocks\.(9|10|11)|norm\.|^norm$"  # the authors' rule, on torchvision's ResNet and timm's ViT
    r"|^(encoder\.)?layers?\.(9|10|11)\.|^layernorm$|^encoder\.stages\.3\."  # the same layers in transformers
    r"|encoder_layer_(9|10|11)\.|^ln$"  # and in torchvision's ViT
)
_LOWER_STAGES = 4  # a stem and three more, which is all that a CIFAR ResNet has


def is_norm(module: nn.Module) -> bool:
    named_so = _OTHER_NORMS.search(type(module).__name__) and not any(module.children())
    return isinstance(module, _NORMS) or bool(named_so)


def norm_layers(model: nn.Module) -> dict[str, nn.Module]:
    """In the order of definition. `Classifier.layers` has the order in which they run."""
    return {name: module for name, module in model.named_modules() if is_norm(module)}


def batch_norms(model: nn.Module) -> list[BatchNorm]:
    return [module for module in model.modules() if isinstance(module, BatchNorm)]


def affines(layers: Iterable[nn.Module]) -> list[nn.Parameter]:
    """Each layer's scale γ and shift β."""
    return [p for layer in layers for name, p in layer.named_parameters(recurse=False) if name in ("weight", "bias")]


def norm_affines(model: nn.Module, lower_only: bool = False) -> list[nn.Parameter]:
    """`lower_only` leaves out the layers that SAR's and DeYO's code leaves out, by name."""
    layers = norm_layers(_unwrapped(model)).items()
    return affines(layer for name, layer in layers if not (lower_only and _TOP_NAMES.search(name)))


def weights_and_biases(model: nn.Module) -> list[nn.Parameter]:
    """What the field's code means by all parameters. A ViT's class token and positions are not among them."""
    return affines(model.modules())


def count_top_layers(model: nn.Module, layers: Sequence[nn.Module]) -> int:
    """How many of `layers`, given in running order, are a transformer's last quarter or a CNN's last stage."""
    if is_transformer(model):
        return math.ceil(len(layers) / 4) * (len(layers) > 1)
    paths = {module: tuple(name.split(".")) for name, module in model.named_modules()}
    sizes = _stage_sizes([paths[layer] for layer in layers])
    if len(sizes) <= _LOWER_STAGES:
        return 0
    return sizes[-1] + sizes[-2] * (sizes[-1] == 1 < sizes[-2])  # a lone final layer closes the stage before it


def _stage_sizes(paths: list[tuple[str, ...]]) -> list[int]:
    """Layers that run in a row inside one submodule are a stage, unless they are so many that it only holds stages."""

    def sizes(members: list[tuple[str, ...]]) -> Iterator[int]:
        for _, group in groupby(members, key=lambda path: path[:1]):
            inner = [path[1:] for path in group]
            yield from sizes(inner) if len(inner) > max(1, 0.8 * len(paths)) else [len(inner)]

    return list(sizes(paths))


def _unwrapped(model: nn.Module) -> nn.Module:
    """The innermost module that holds every norm layer, so that wrapping a model changes no layer's name."""
    while len(holders := [child for child in model.children() if norm_layers(child)]) == 1 and not is_norm(holders[0]):
        model = holders[0]
    return model


def is_transformer(model: nn.Module) -> bool:
    return any("Attention" in type(module).__name__ for module in model.modules()) and not batch_norms(model)


def require_reachable_norms(model: nn.Module) -> None:
    """Refuse a model with normalisation layers that a method would pass over."""
    for name, module in model.named_modules():
        where = f"The model's {name}" if name else "The model"
        if isinstance(module, torch.jit.ScriptModule) and (not name or any(True for _ in module.parameters())):
            raise AdaptersError(
                f"{where} is TorchScript, whose layers cannot be adapted.\n"
                "Load its state_dict() into the module that was scripted or traced, and give that."
            )
        if "running_mean" in dict(module.named_buffers(recurse=False)) and not is_norm(module):
            raise AdaptersError(
                f"{where} ({type(module).__name__}) is a frozen, exported or home-made BatchNorm, which cannot be "
                "adapted.\nUse nn.BatchNorm2d there; timm.layers.unfreeze_batch_norm_2d converts frozen ones."
            )


@contextmanager
def before_each(layers: Iterable[nn.Module], hook: Callable[..., Tensor | None]) -> Iterator[None]:
    """Within the block, call `hook(layer, features)` before each layer. What it returns replaces the features."""
    with ExitStack() as stack:
        for layer in layers:
            stack.enter_context(layer.register_forward_pre_hook(lambda module, inputs: hook(module, inputs[0])))
        yield
