"""COME (Zhang et al. 2025): minimise the entropy of an opinion that sets some belief aside as uncertainty."""

import math
from typing import Any

import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from adapters.core import Learner, LearnerOptions, Setting


class Come(Learner):
    class Options(LearnerOptions):
        uncertainty_mass: float = Field(1000, gt=0, description="The evidence that is set aside as doubt.")

    def defaults(self, setting: Setting) -> dict[str, Any]:
        return setting.optimizer | {"uncertainty_mass": setting.classes}  # the authors' code has ImageNet's, written in

    def adapt(self, images: Tensor) -> Tensor:
        logits = self.network(images)
        evidence = self.adjust(F.normalize(logits) * logits.detach().norm(dim=1, keepdim=True))  # its length is held
        opinion = F.pad(evidence, (0, 1), value=math.log(self.options.uncertainty_mass)).softmax(1) + 1e-7
        self.descend(-(opinion * opinion.log()).sum(1).mean())
        return logits
