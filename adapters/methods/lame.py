"""LAME (Boudiaf et al. 2022): leave the model alone, and let samples with similar features agree."""

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from adapters.core import Adapter, options

MAX_PASSES = 100


class Lame(Adapter):
    class Options(options.Options):
        k: int = Field(5, ge=2, description="The neighbour that sets the kernel's width, counting the sample.")

    needs = ("features",)
    batch_statistics, fixed_model, returns_probabilities = False, True, True

    def infer(self, images: Tensor) -> Tensor:
        logits, features = self.network.with_features(images)
        features = F.normalize(features)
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
