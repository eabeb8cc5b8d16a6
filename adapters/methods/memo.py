"""MEMO (Zhang et al. 2022): for each image alone, take one step that makes its augmented views agree."""

from collections.abc import Callable
from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn

from adapters.core import Learner, LearnerOptions, Setting
from adapters.models.layers import weights_and_biases
from adapters.parts import Blended, entropy
from adapters.parts.draws import seed_from
from adapters.parts.views import augmix_views


class Memo(Learner):
    class Options(LearnerOptions):
        n_views: int = Field(64, ge=1, description="The number of augmented views.")
        batch_share: float = Field(1 / 17, ge=0, le=1, description="The views' share of the statistics.")
        fill: int = Field(128, ge=0, le=255, description="The red of what a warp uncovers, which 0 leaves black.")

    needs, revision = ("pixels",), 2
    batch_statistics, is_episodic = False, True

    def trainable(self) -> list[nn.Parameter]:
        return weights_and_biases(self.model)

    def defaults(self, setting: Setting) -> dict[str, Any]:
        published: dict[str, Any] = {"lr": 5e-3, "n_views": 32} if setting.family == "cifar" else {"lr": 2.5e-4}
        return published | {"optimizer": "adam", "lr": 1e-5} if setting.transformer else published

    def start(self) -> None:
        self.network.normalise_with(_OfOneImage(self.options.batch_share), where=lambda layer: not layer.flat)

    def adapt(self, images: Tensor) -> Tensor:
        self.count_update()
        if not self.is_adjusted:
            return self.infer(images)
        with torch.no_grad():  # the prior comes from the whole batch, before any step
            self.adjust(torch.cat([self.network(image[None]) for image in images]))
        return torch.cat([self._after_a_step(image, self.adjust) for image in images])

    def infer(self, images: Tensor) -> Tensor:
        return torch.cat([self._after_a_step(image, lambda logits: logits) for image in images])

    def views(self, image: Tensor) -> Tensor:
        return augmix_views(image, self.options.n_views, seed_from(image, self.assembly.seed()), self.options.fill)

    def _after_a_step(self, image: Tensor, adjust: Callable[[Tensor], Tensor]) -> Tensor:
        try:
            with torch.enable_grad():
                marginal = adjust(self.network(self.views(image))).log_softmax(1).logsumexp(0, keepdim=True)
                gradient = self.gradient(entropy(marginal).sum())
            with torch.no_grad():
                self.optimizer.step(gradient)
                return self.network(image[None])
        finally:
            self.weights.values.copy_(self.weights.source)
            self.optimizer.clear()


class _OfOneImage(Blended):
    mixes_images = False  # a pass holds one image, or its views
