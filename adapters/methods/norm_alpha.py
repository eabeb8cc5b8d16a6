"""norm_alpha (after Schneider et al. 2020): blend the batch's statistics into the stored ones."""

from pydantic import Field

from adapters.core import Adapter, options
from adapters.parts import Blended


class NormAlpha(Adapter):
    class Options(options.Options):
        alpha: float = Field(0.1, ge=0, le=1, description="The batch's share of the statistics.")

    needs = ("BatchNorm",)
    batch_statistics = False

    def start(self) -> None:
        self.network.normalise_with(Blended(self.options.alpha), where=lambda layer: not layer.flat)
