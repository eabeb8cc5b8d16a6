"""β-drift (section 3.1 of the paper): how far each norm layer has moved, and whether towards the visible classes."""

from collections.abc import Sequence

import torch
from torch import Tensor

from adapters.core.learner import Learner
from adapters.errors import caution
from adapters.models.layers import norm_layers
from adapters.results.result import LayerDrift


def can_drift(learner: Learner) -> bool:
    trains_shifts = any(f"{name}.bias" in learner.weights.named for name in norm_layers(learner.model))
    if not trains_shifts:
        caution(f"{type(learner).__name__} trains no normalisation layer's shift, so there is no drift to measure.")
    return trains_shifts


def pull_back(learner: Learner, images: Tensor, visible: Sequence[int]) -> Tensor:
    """Σ J_ψᵀ ω_c over the visible classes, which is the gradient of their logits, in the source model."""
    with learner.assembly.state.at_start(), learner.network.eager(), torch.enable_grad():
        return learner.gradient(learner.network(images)[:, list(visible)].mean())


def add_drift(learner: Learner, direction: Tensor, drift: dict[str, LayerDrift]) -> None:
    """Append to each layer's lists. `direction` is a `pull_back`."""
    weights = learner.weights
    moved, pulled = weights.split((weights.values - weights.source).cpu()), weights.split(direction.cpu())
    for name in norm_layers(learner.model):
        if (beta := f"{name}.bias") in moved:
            layer = drift.setdefault(name, LayerDrift())
            layer.beta.append(moved[beta].norm().item())
            layer.gamma.append(moved[f"{name}.weight"].norm().item())
            layer.alignment.append(
                torch.cosine_similarity(moved[beta].flatten(), pulled[beta].flatten(), 0, 1e-30).item()
            )
