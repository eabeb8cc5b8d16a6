"""NEO (arXiv 2510.05635): subtract the mean of the features so far before classifying them."""

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from adapters.core import Adapter, options


class Neo(Adapter):
    class Options(options.Options):
        rate: float | None = Field(None, gt=0, le=1, description="0.1 is the continual form.")

    needs = ("features",)
    batch_statistics, fixed_model = False, True
    centre: Tensor
    seen: Tensor

    def start(self) -> None:
        self._weight, self._bias = self.network.classifier.head_weights()
        self.keep(centre=torch.zeros_like(self._weight[0]), seen=self.clock)

    @torch.no_grad()
    def adapt(self, images: Tensor) -> Tensor:
        _, features = self.network.with_features(images)
        self.seen = self.seen + len(images)
        self.centre = self.centre + (self.options.rate or len(images) / self.seen) * (features.mean(0) - self.centre)
        return F.linear(features, *self.linear_head())

    def linear_head(self) -> tuple[Tensor, Tensor]:
        return self._weight, self._bias - self._weight @ self.centre
