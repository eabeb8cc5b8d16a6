"""LAME (Boudiaf et al. 2022): leave the model alone, and let samples with similar features agree."""

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from adapters.core import options
from adapters.core.adapter import Adapter
from adapters.core.layers import before_each
from adapters.errors import AdaptersError

MAX_PASSES = 100


class Lame(Adapter):
    """It returns probabilities, not logits."""

    class Options(options.Options):
        k: int = Field(5, ge=2)  # the neighbour whose distance sets the kernel's width, counting the sample itself

    batch_statistics = False

    def start(self) -> None:
        self._heads = [module for module in self.model.modules() if _outputs(module) == self.classes]
        if not self._heads:
            raise AdaptersError("LAME needs the features that enter the classifier, and this model has no linear one.")

    def infer(self, images: Tensor) -> Tensor:
        inputs: list[Tensor] = []
        with self.network.eager(), before_each(self._heads, lambda _, features: inputs.append(features)):
            logits = self.network(images)
        features = F.normalize(inputs[-1].flatten(1).to(logits.dtype))
        distances = torch.cdist(features, features, compute_mode="donot_use_mm_for_euclid_dist")
        width = distances.kthvalue(min(self.options.k, len(images))).values.mean().clamp(min=1e-12)
        return _laplacian_assignment(torch.log(logits.softmax(1) + 1e-10), torch.exp(-((distances / width) ** 2) / 2))


def _laplacian_assignment(unary: Tensor, affinity: Tensor) -> Tensor:
    assignment, previous = unary.softmax(1), 0.0
    for done in range(MAX_PASSES):
        pairwise = affinity @ assignment
        assignment = (unary + pairwise).softmax(1)
        energy = float((assignment * (assignment.clamp(min=1e-20).log() - unary - pairwise)).sum())
        if done >= 2 and abs(energy - previous) <= 1e-8 * abs(previous):
            break
        previous = energy
    return assignment


def _outputs(module: nn.Module) -> int | None:
    return getattr(module, "out_features", getattr(module, "out_channels", None))
