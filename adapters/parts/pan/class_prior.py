"""Which classes a stream shows, judged from a model's recent outputs."""

import math

import torch
from torch import Tensor

from adapters.core import Part
from adapters.parts.label_shift import likeliest_prior

ROUNDS = 10
BALANCED, SKEWED = 0.8, 0.4  # the relative perplexities between which the skew rises from 0 to 1
_STRIDE = 7919  # a prime, so that successive rows are turned to all classes alike


class RecentOutputs(Part):
    """The last `kept` of them. An output's weight falls to 1/e over `fade` images."""

    probabilities: Tensor
    weights: Tensor

    def __init__(self, classes: int, device: torch.device, kept: int = 1024, fade: int = 384) -> None:
        self._empty, self._fade = torch.full((kept, classes), 1 / classes, device=device), fade

    def start(self, _: object) -> None:
        self.keep(probabilities=self._empty, weights=torch.zeros_like(self._empty[:, 0]))

    def add(self, logits: Tensor, elapsed: int) -> None:
        """`elapsed` is the number of stream images that these outputs stand for."""
        logits, kept, faded = logits.float(), len(self._empty), self.weights * math.exp(-elapsed / self._fade)
        self.probabilities = torch.cat([logits.softmax(1), self.probabilities])[:kept]
        self.weights = torch.cat([torch.ones_like(logits[:, 0]), faded])[:kept]

    def shares(self) -> Tensor:
        return self.weights / self.weights.sum().clamp(min=1)


def sharpened(probabilities: Tensor, shares: Tensor) -> Tensor:
    return likeliest_prior(probabilities, shares, ROUNDS)


def skew(prior: Tensor, probabilities: Tensor, shares: Tensor) -> Tensor:
    """From 0 to 1: how much narrower this prior is than what so many outputs give on a balanced stream.

    Few images cannot show many classes, so the measure is the same outputs with each one's classes rotated.
    """
    rows, classes = (torch.arange(size, device=shares.device) for size in probabilities.shape)
    rotated = probabilities.gather(1, (classes + _STRIDE * rows[:, None]) % len(classes))
    own, balanced = (torch.special.entr(each).sum() for each in (prior, sharpened(rotated, shares)))
    return ((BALANCED - (own - balanced).exp()) / (BALANCED - SKEWED)).clamp(0, 1)
