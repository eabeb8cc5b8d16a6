"""The two controls, which train nothing."""

from typing import Any

from torch import nn

from adapters.core.adapter import Adapter
from adapters.core.layers import norm_layers
from adapters.errors import AdaptersError


class Source(Adapter):
    """The model as it was trained, with its stored statistics."""

    batch_statistics = False


class Norm(Adapter):
    """Each batch is normalised with its own statistics. On a model without BatchNorm it equals `Source`."""

    def __init__(self, model: nn.Module, **options: Any) -> None:
        if not norm_layers(model):
            raise AdaptersError("Norm changes a model's normalisation layers, and this one has none. Use source.")
        super().__init__(model, **options)
