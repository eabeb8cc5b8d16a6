"""Memories of past samples."""

from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from adapters.core import Adapter, Part
from adapters.errors import AdaptersError


class Bank(Part):
    """Slots for images, offered one by one. A subclass says which slot each takes. All else stays on the CPU."""

    images: Tensor
    labels: Tensor  # -1 while a slot is empty; they fill from the front
    arrivals: Tensor
    offered: Tensor

    def __init__(self, size: int) -> None:
        self.size = size

    def start(self, adapter: Adapter) -> None:
        self.classes, dtype = adapter.classes, adapter.network.classifier.dtype
        self.keep(
            images=torch.zeros((self.size, *adapter.image_shape), device=adapter.device, dtype=dtype),
            labels=torch.full((self.size,), -1, device="cpu"),
            arrivals=torch.zeros(self.size, dtype=torch.int64, device="cpu"),
            offered=torch.tensor(0, device="cpu"),
        )

    def slot_for(self, label: int, detail: Any) -> int | None:
        """Where a sample goes, if anywhere."""
        raise NotImplementedError

    def offer(self, images: Tensor, labels: Tensor, details: Tensor) -> None:
        if images.shape[1:] != self.images.shape[1:]:
            raise AdaptersError(
                f"This batch's images are {tuple(images.shape[1:])}, and the method's memory holds "
                f"{tuple(self.images.shape[1:])}. Give it images of one size."
            )
        for image, label, detail in zip(images, labels.tolist(), details.tolist(), strict=True):
            if (slot := self.slot_for(label, detail)) is not None:
                self.images[slot], self.labels[slot], self.arrivals[slot] = image, label, self.offered
            self.offered += 1

    def turns(self, count: int, every: int) -> list[tuple[slice, bool]]:
        """The next `count` samples, cut after each `every`-th of the stream, and whether a part ends at such a cut."""
        cuts = range(every - int(self.offered) % every, count + 1, every)
        return [(slice(start, stop), stop in cuts) for start, stop in pairwise(sorted({0, *cuts, count}))]

    @property
    def filled(self) -> int:
        return int((self.labels.numpy() >= 0).sum())

    @property
    def held(self) -> Tensor:
        return self.images[: self.filled]


class BalancedBank(Bank):
    """RoTTA's (Yuan et al. 2023): each class has a quota, and stale, uncertain samples give way.

    A sample's detail is its entropy over ln K.
    """

    uncertainties: Tensor

    def start(self, adapter: Adapter) -> None:
        super().start(adapter)
        self.keep(uncertainties=torch.zeros(self.size, device="cpu"))

    @property
    def ages(self) -> Tensor:
        """In lengths of the bank."""
        return (self.offered - self.arrivals) / self.size

    def slot_for(self, label: int, detail: float) -> int | None:
        labels = self.labels.numpy()
        rivals = labels == label
        below_quota = rivals.sum() < self.size / self.classes
        if below_quota and labels[-1] < 0:
            slot = self.filled
        else:
            if below_quota:
                counts = np.bincount(labels)
                rivals = counts[labels] == counts.max()
            scores = np.where(rivals, (self.ages.sigmoid() + self.uncertainties).numpy(), -1)
            if scores[slot := int(scores.argmax())] <= 0.5 + detail:
                return None
        self.uncertainties[slot] = detail
        return slot


class Queue(Part):
    """The latest rows of some tensors, which are its attributes and start as given. It stays on the device."""

    pushed: Tensor

    def __init__(self, **initial: Tensor) -> None:
        self._initial = initial
        self.size = len(next(iter(initial.values())))

    def start(self, adapter: Adapter) -> None:
        self.keep(pushed=torch.tensor(0, device=adapter.device))
        self.keep(**{name: tensor.to(adapter.device) for name, tensor in vars(self).pop("_initial").items()})

    def push(self, **rows: Tensor) -> None:
        count = len(next(iter(rows.values())))
        slots = (self.pushed + torch.arange(count, device=self.pushed.device))[-self.size :] % self.size
        for name, values in rows.items():
            setattr(self, name, getattr(self, name).index_copy(0, slots, values.detach()[-self.size :]))
        self.pushed = self.pushed + count

    @property
    def filled(self) -> Tensor:
        """Which rows have been pushed."""
        return torch.arange(self.size, device=self.pushed.device) < self.pushed
