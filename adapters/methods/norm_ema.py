"""norm_ema (Marsden et al. 2024): move the stored statistics towards each batch's, and predict with them."""

import torch
from pydantic import Field
from torch import Tensor

from adapters.core import Adapter, options
from adapters.parts import Tracked


class NormEma(Adapter):
    class Options(options.Options):
        statistics_momentum: float = Field(0.1, ge=0, le=1, description="A batch's share of the statistics.")

    needs = ("BatchNorm",)
    batch_statistics = False

    def start(self) -> None:
        self.network.normalise_with(Tracked(self.options.statistics_momentum))

    @torch.no_grad()
    def adapt(self, images: Tensor) -> Tensor:
        self.network(images, update=True)
        return self.network(images, update=False)
