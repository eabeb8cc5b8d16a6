"""pan: running statistics with the stream's class mix taken out, and no gradients."""

from torch import Tensor

from adapters.core import Adapter
from adapters.parts.pan.adjustment import PriorAdjustment


class _Always(PriorAdjustment):
    """A subclass has no switch."""


class Pan(Adapter):
    with_parts = (_Always,)
    batch_statistics = False

    def adapt(self, images: Tensor) -> Tensor:
        adjustment = self.assembly.find(PriorAdjustment)  # a model without BatchNorm has none
        return adjustment.logits if adjustment else super().adapt(images)
