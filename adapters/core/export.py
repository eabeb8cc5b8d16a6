"""An adapted network as a plain module, which stock tools can save and serve."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from adapters.core.adapter import Adapter
from adapters.core.network import Network
from adapters.core.statistics import Moments, Noting, ruled
from adapters.core.weights import unslice
from adapters.errors import AdaptersError, caution
from adapters.models.classifier import made_up_images
from adapters.models.outputs import alike
from adapters.models.wrappers import copy_of, unwrapped


@torch.no_grad()
def plain_copy(method: Adapter, images: Tensor | None, predict: Callable[[Tensor], Tensor]) -> nn.Module:
    """Its BatchNorms store the statistics that `images` meet. It is compared with what `predict` gives for them."""
    if not method.assembly.shape or (images is None and method.predictor.batch_statistics):
        raise AdaptersError("There is no last batch to take statistics from. Pass one, as export(images).")
    if images is None:
        images = made_up_images(method.image_shape, method.device)
    model = _copy(method.predictor, images, method.linear_head(), method.options.kept_outputs)
    if not alike(Network(model, method.options, (0, *images.shape[1:]), False)(images), predict(images)):
        caution(f"{type(method).__name__} does more than run its model, so the export's outputs differ from its own.")
    return model


def _copy(network: Network, images: Tensor, head: tuple[Tensor, Tensor] | None, kept: Any) -> nn.Module:
    """`head` replaces the weight and bias of the outputs `kept`."""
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
    noting = {layer: Noting(layer.rule) for layer in network.layers}
    with ruled(noting), network.eager():
        network(images, update=False)
    used: dict[nn.Module, Moments] = {layer.module: rule.noted[-1] for layer, rule in noting.items() if rule.noted}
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
