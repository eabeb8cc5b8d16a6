"""trio: three predictions of each image, blended to suit the stream's class mix, and a lean towards its one class."""

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from adapters.core import Adapter, options
from adapters.core.statistics import Layer
from adapters.models.layers import require_reachable_norms
from adapters.parts.pan.class_prior import RecentOutputs, sharpened
from adapters.parts.statistics import Pooled, Window

SHALLOW = 0.5  # the depth up to which the class mix hardly shows in the statistics
SHIFTS = (-1, 2)  # pixels, at any size: a wider border would draw noise out into stripes, which a model may name
BROAD_VOTES, NARROW_VOTES = (0, 1 / 4, 3 / 4), (1 / 3, 1 / 3, 1 / 3)  # of stored, shallow and full statistics
BROAD, NARROW = 0.93, 0.8  # how many classes the shallow predictions show, as a share of those that the full ones do
COMMON, DOMINANT = 0.3, 0.55  # the first class's share of the stream, beyond an even one


class Trio(Adapter):
    class Options(options.Options):
        window: int = Field(1024, ge=1, description="How many images the shallow layers' statistics reach back.")
        lean: float = Field(0.95, ge=0, description="How strongly a class that fills the stream is favoured.")

    batch_statistics = False
    shown: Tensor  # the mean shallow prediction, and the mean full one
    votes: Tensor  # the weight of each network
    bonus: Tensor  # for each class, what is added to its logit

    def start(self) -> None:
        require_reachable_norms(self.model)
        # Deep layers feel a change of corruption less, and a longer window holds more classes.
        self._short, self._long = (self.add(Window(n * self.options.window), f"window{n}") for n in (1, 4))
        self._stored = self.second_network("stored", share_weights=True)
        self.network.normalise_with(Pooled(self._short), _is_shallow)
        self._shallow = self.second_network("shallow", share_weights=True)
        self.network.normalise_with(Pooled(self._long), lambda layer: not _is_shallow(layer))
        self._recent = self.add(RecentOutputs(self.classes, self.device, kept=256, fade=64))
        self._extremes = torch.tensor([BROAD_VOTES, NARROW_VOTES], device=self.device)
        zeros = torch.zeros(2, self.classes, device=self.device)
        self.keep(shown=zeros, votes=self._extremes[1], bonus=zeros[0])

    @torch.no_grad()
    def adapt(self, images: Tensor) -> Tensor:
        logits = self._three_logits(images)
        if self.network.layers:  # deep statistics erase a narrow stream's classes, so its full predictions spread
            self.shown = self.shown.lerp(logits[1:].softmax(2).mean(1), self._short.share)
            shallow, full = torch.special.entr(self.shown).sum(1)
            self.votes = self._extremes[0].lerp(self._extremes[1], _ramp((shallow - full).exp(), BROAD, NARROW))
        self._recent.add(self._blend(logits), len(images))
        self.bonus = self.options.lean * _bonus(self._recent.probabilities, self._recent.shares())
        return self._blend(logits + self.bonus)

    def infer(self, images: Tensor) -> Tensor:
        return self._blend(self._three_logits(images) + self.bonus)

    def _three_logits(self, images: Tensor) -> Tensor:
        """Two networks see the image moved a little, so that the three err apart even without BatchNorm."""
        up, down = (F.pad(images, (n, -n, n, -n), "replicate") for n in SHIFTS)
        return torch.stack([self._stored(up), self._shallow(down), self.network(images)]).float()

    def _blend(self, logits: Tensor) -> Tensor:
        return (logits.log_softmax(2) + self.votes.log()[:, None, None]).logsumexp(0)


def _is_shallow(layer: Layer) -> bool:
    return layer.depth <= SHALLOW and not layer.flat


def _bonus(probabilities: Tensor, shares: Tensor) -> Tensor:
    """It is measured in the spread of the model's own logits, and is small if the class is predicted anyway."""
    prior, even = sharpened(probabilities, shares), 1 / probabilities.shape[1]
    first = torch.arange(len(prior), device=prior.device) == prior.argmax()
    dominance = _ramp((prior.max() - even) / (1 - even), COMMON, DOMINANT)
    missed = shares @ (probabilities.argmax(1) != prior.argmax()).float()
    logits = torch.where(probabilities > 1e-30, probabilities.log(), torch.nan)  # a model may mask some classes
    spread = shares @ (probabilities.amax(1).log() - logits.nanmean(1))
    return first * dominance * missed.sqrt() * spread


def _ramp(value: Tensor, start: float, end: float) -> Tensor:
    return ((value - start) / (end - start)).clamp(0, 1)
