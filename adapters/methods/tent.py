"""TENT (Wang et al. 2021): minimise the entropy of the predictions."""

from torch import Tensor

from adapters.core import Learner
from adapters.parts import entropy


class Tent(Learner):
    capturable = True

    def adapt(self, images: Tensor) -> Tensor:
        logits = self.network(images)
        self.descend(entropy(self.adjust(logits)).mean())
        return logits
