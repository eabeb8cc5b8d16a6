"""Logit adjustment (Weerasinghe et al. 2026): adapt on z + τ log π, where π estimates the stream's class prior."""

from collections.abc import Sequence

import torch
from torch import Tensor

from adapters.core.options import LearnerOptions

FLOOR = 1e-12  # without it, the prior of a class that is never predicted underflows within 50 steps


class LogitAdjustment:
    def __init__(self, classes: int, options: LearnerOptions, device: torch.device) -> None:
        self._options = options
        self.prior = torch.full((classes,), 1 / classes, device=device)
        self.batches = torch.zeros((), dtype=torch.int64, device=device)
        self.oracle: Tensor | None = None

    def reveal(self, visible: Sequence[int]) -> None:
        """Name the visible classes. Only the oracle prior and `similarity` look at them."""
        oracle = torch.full((len(self.prior),), FLOOR, device="cpu")
        oracle[list(visible)] = 1 / len(visible)
        # In place, as a CUDA graph goes on reading the same memory.
        self.oracle = oracle.to(self.prior.device) if self.oracle is None else self.oracle.copy_(oracle)

    def observe(self, logits: Tensor) -> None:
        """Update the prior from a batch's raw logits."""
        self.batches += 1
        if self._options.prior == "oracle":
            assert self.oracle is not None
            self.prior.copy_(self.oracle)
            return
        logits = logits.detach().float()
        if self._options.prior == "softmax":
            votes = logits.softmax(1)
        else:
            votes = logits.argmax(1, keepdim=True) == torch.arange(len(self.prior), device=logits.device)
        counts = votes.sum(0).float()
        alpha: Tensor | float = self._options.alpha
        if self._options.variant == "authors":
            roots = counts if self._options.prior == "softmax" else counts.clamp(min=FLOOR).sqrt()
            alpha = alpha * (self.batches > 1)  # the first prior is the first batch's own
        else:
            roots = counts.sqrt()
        prior = alpha * self.prior + (1 - alpha) * roots / roots.sum()
        self.prior.copy_(prior / prior.sum())

    def __call__(self, logits: Tensor) -> Tensor:
        tau = self._options.tau * (self.batches > self._options.warmup)
        return logits + tau * self.prior.clamp(min=FLOOR).log()

    def similarity(self) -> Tensor:
        """The cosine between the prior and the oracle."""
        assert self.oracle is not None
        return torch.cosine_similarity(self.prior, self.oracle, dim=0)
