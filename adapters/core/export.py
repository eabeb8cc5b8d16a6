"""An adapted network as a plain module, which stock tools can save and serve."""

from typing import Any

import torch
from torch import Tensor, nn

from adapters.core.network import Network
from adapters.core.statistics import Moments, Statistics
from adapters.core.weights import unslice
from adapters.errors import AdaptersError
from adapters.models.wrappers import copy_of, unwrapped


@torch.no_grad()
def plain_copy(network: Network, images: Tensor, head: tuple[Tensor, Tensor] | None, kept: Any) -> nn.Module:
    """Its BatchNorms store the statistics that `images` meet. `head` replaces the weight and bias of outputs `kept`."""
    used = _statistics_used(network, images)
    copy = copy_of(network.model, network.model)
    twins = dict(zip(network.model.modules(), copy.modules(), strict=True))
    for module in network.batch_norms:
        twin: Any = twins[module]
        if module in used:
            twin.running_mean, twin.running_var = (value.clone() for value in used[module])
        twin.track_running_stats = twin.running_mean is not None
    for twin in twins.values():  # or a pickle of the copy would need this package
        hooks = getattr(twin, "_state_dict_hooks", {})
        for key in [key for key, hook in hooks.items() if hook is unslice]:
            del hooks[key]
    if head is not None:
        _replace_head(twins[network.classifier.head_module], *head, slice(None) if kept is None else list(kept))
    return unwrapped(copy.eval().requires_grad_())


def _statistics_used(network: Network, images: Tensor) -> dict[nn.Module, Moments]:
    used: dict[nn.Module, Moments] = {}
    rules = {layer: layer.rule for layer in network.layers}

    class Noting(Statistics):
        def __call__(self, features: Tensor, layer: Any) -> Moments:
            used[layer.module] = rules[layer](features, layer)
            return used[layer.module]

    try:
        for layer in rules:
            layer.rule = Noting()
        with network.eager():
            network(images, update=False)
    finally:
        for layer, rule in rules.items():
            layer.rule = rule
    if any(mean.ndim > 1 for mean, _ in used.values()):
        raise AdaptersError(
            "This method gives each image statistics of its own, which a plain BatchNorm cannot. "
            "Serve the adapter itself, and save its state_dict()."
        )
    return used


def _replace_head(module: Any, weight: Tensor, bias: Tensor, rows: Any) -> None:
    if not isinstance(dict(module.named_parameters(recurse=False)).get("weight"), nn.Parameter):
        raise AdaptersError(
            f"This method changes the head, and {type(module).__name__} has no plain weight to hold it."
        )
    if module.bias is None:
        module.bias = nn.Parameter(module.weight.new_zeros(len(module.weight)))
    module.weight[rows], module.bias[rows] = weight.view(-1, *module.weight.shape[1:]), bias
