"""T3A (Iwasawa and Matsuo 2021): classify by the means of the most certain features of each class so far."""

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from adapters import Adapter, entropy


class T3a(Adapter):
    class Options(Adapter.Options):  # type: ignore[misc, valid-type]
        supports_per_class: int = Field(20, ge=-1, description="The features kept; -1 keeps all.")

    needs = ("features",)
    batch_statistics, fixed_model = False, True
    supports: Tensor  # of unit length
    labels: Tensor
    entropies: Tensor

    def start(self) -> None:
        rows, _ = self.network.classifier.head_weights()
        logits = self.network.classifier.head(rows).detach()
        self.keep(supports=F.normalize(rows), labels=logits.argmax(1), entropies=entropy(logits))

    @torch.no_grad()
    def adapt(self, images: Tensor) -> Tensor:
        logits, features = self.network.with_features(images)
        labels, entropies = torch.cat([self.labels, logits.argmax(1)]), torch.cat([self.entropies, entropy(logits)])
        order = entropies.argsort(stable=True)
        order = order[labels[order].argsort(stable=True)]  # by class, the most certain first
        if (limit := self.options.supports_per_class) > 0:
            ranks = torch.arange(len(order), device=self.device) - torch.searchsorted(labels[order], labels[order])
            order = order[ranks < limit]
        self.supports = torch.cat([self.supports, F.normalize(features)])[order]
        self.labels, self.entropies = labels[order], entropies[order]
        return F.linear(features, *self.linear_head())

    def linear_head(self) -> tuple[Tensor, Tensor]:
        sums = self.supports.new_zeros(self.classes, self.supports.shape[1]).index_add(0, self.labels, self.supports)
        return F.normalize(sums), sums.new_zeros(self.classes)
