"""ZERO (Farina et al. 2024): the most certain of each image's random crops vote on its class."""

import torch
from pydantic import Field
from torch import Tensor
from torchvision.transforms import v2

from adapters.core import Adapter, options
from adapters.parts import entropy
from adapters.parts.draws import drawing_from, seed_from


class Zero(Adapter):
    class Options(options.Options):
        n_views: int = Field(64, ge=2, description="The number of views, counting the image itself.")
        voting_share: float = Field(0.3, gt=0, lt=1, description="The share of them that vote.")
        smallest_crop: float = Field(0.08, gt=0, le=1, description="A view's least share of the image's area.")

    needs = ("pixels",)
    batch_statistics, returns_probabilities, is_episodic = False, True, True

    def infer(self, images: Tensor) -> Tensor:
        return torch.stack([self._election(self.network(self.views(image))) for image in images])

    def views(self, image: Tensor) -> Tensor:
        with drawing_from(seed_from(image, self.assembly.seed())):
            crop = v2.RandomResizedCrop(image.shape[1:], scale=(self.options.smallest_crop, 1))
            change = v2.Compose([crop, v2.RandomHorizontalFlip()])
            return torch.stack([image, *(change(image) for _ in range(self.options.n_views - 1))])

    def _election(self, logits: Tensor) -> Tensor:
        """Each class's share of the votes."""
        logits = logits[entropy(logits).argsort(stable=True)]
        ballots = torch.zeros_like(logits).scatter(1, logits.argmax(1, keepdim=True), 1)
        voters = max(1, int(self.options.voting_share * len(logits)))
        votes = ballots[:voters].sum(0)
        if (tied := votes == votes.max()).sum() > 1:
            # The next view that names a tied class has the casting vote, or else the very next.
            decider = voters + (ballots[voters:] * tied).sum(1).argmax(0, keepdim=True)
            votes[torch.where(tied, logits[decider], -torch.inf).argmax(1)] += 1
        # One more vote is split as the voters' probabilities are. It changes no winner, and leaves no class at zero.
        votes = votes + logits[:voters].softmax(1).mean(0)
        return votes / votes.sum()
