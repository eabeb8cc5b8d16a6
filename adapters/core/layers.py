"""Finding a model's normalisation layers, and choosing the statistics they use."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm as BatchNorm
from torch.nn.modules.instancenorm import _InstanceNorm

_NORMS = (BatchNorm, _InstanceNorm, nn.LayerNorm, nn.GroupNorm, nn.RMSNorm)
_OTHER_NORMS = re.compile(r"(Layer|Rms|Simple)Norm|EvoNorm|FilterResponseNorm", re.IGNORECASE)  # timm, transformers

_TOP_LAYERS = re.compile(
    r"layer4|blocks\.(9|10|11)|norm\.|^norm$"  # the authors' rule, on torchvision's ResNet and timm's ViT
    r"|^(encoder\.)?layers?\.(9|10|11)\.|^layernorm$|^encoder\.stages\.3\."  # the same layers in transformers
    r"|encoder_layer_(9|10|11)\.|^ln$"  # and in torchvision's ViT
)


def is_norm(module: nn.Module) -> bool:
    named_so = _OTHER_NORMS.search(type(module).__name__) and not any(module.children())
    return isinstance(module, _NORMS) or bool(named_so)


def norm_layers(model: nn.Module) -> dict[str, nn.Module]:
    return {name: module for name, module in model.named_modules() if is_norm(module)}


def batch_norms(model: nn.Module) -> list[BatchNorm]:
    return [module for module in model.modules() if isinstance(module, BatchNorm)]


def norm_affines(model: nn.Module, lower_only: bool = False) -> list[nn.Parameter]:
    """Each normalisation layer's scale γ and shift β. `lower_only` leaves out the top layers, as SAR and DeYO do."""
    layers = norm_layers(_unwrapped(model))
    return [
        parameter
        for layer_name, layer in layers.items()
        for name, parameter in layer.named_parameters(recurse=False)
        if name in ("weight", "bias") and not (lower_only and _TOP_LAYERS.search(layer_name))
    ]


def _unwrapped(model: nn.Module) -> nn.Module:
    """The innermost module that holds every norm layer, so that wrapping a model changes no layer's name."""
    while len(holders := [child for child in model.children() if norm_layers(child)]) == 1 and not is_norm(holders[0]):
        model = holders[0]
    return model


def is_transformer(model: nn.Module) -> bool:
    return any("Attention" in type(module).__name__ for module in model.modules()) and not batch_norms(model)


def use_batch_statistics(layers: Iterable[BatchNorm], enabled: bool) -> None:
    """The stored statistics are left as they are, so the source model can always be had back."""
    for layer in layers:
        layer.training, layer.track_running_stats = enabled, not enabled


def moments(features: Tensor) -> tuple[Tensor, Tensor]:
    """Each channel's mean and biased variance."""
    if features.is_cpu and not torch.is_grad_enabled():  # ten times as fast, but it has no gradient
        return torch.batch_norm_update_stats(features.float(), None, None, 0.0)
    variance, mean = torch.var_mean(features.float(), [0, *range(2, features.ndim)], correction=0)
    return mean, variance


@contextmanager
def before_each(layers: Iterable[nn.Module], hook: Callable[..., Tensor | None]) -> Iterator[None]:
    """Within the block, call `hook(layer, features)` before each layer. What it returns replaces the features."""
    with ExitStack() as stack:
        for layer in layers:
            stack.enter_context(layer.register_forward_pre_hook(lambda module, inputs: hook(module, inputs[0])))
        yield
