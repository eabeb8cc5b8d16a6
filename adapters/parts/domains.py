"""Telling a stream's domains apart by the style of its batches, as ReservoirTTA does (Vray et al. 2025)."""

import torch
from torch import Tensor

from adapters.core import Adapter, Batches, Optimizer, Part
from adapters.core.speed.kernels import pieces
from adapters.errors import AdaptersError, caution
from adapters.parts.losses import negative_information
from adapters.parts.prototypes import require_source
from adapters.parts.styles import Extractor, style_of

SOURCE_BATCHES = 1000
CENTROID_LR = 1e-4


class Domains(Part):
    """Online clustering, on the host. The first centroid is the source's style, and all styles are measured from it."""

    is_bookkeeping = True
    origin: Tensor
    threshold: Tensor  # the distance beyond which a style is new
    centroids: Tensor  # the first `count` rows are in use
    count: Tensor
    sample: Tensor  # of past styles
    offered: Tensor
    momentum: Tensor  # with `square` and `steps`, the optimiser's state

    def __init__(self, extractor: Extractor, most: int, sample_size: int, quantile: float) -> None:
        self.extractor, self.most, self.sample_size, self.quantile = extractor, most, sample_size, quantile

    def start(self, adapter: Adapter) -> None:
        self._adapter, self._batch_size = adapter, adapter.assembly.shape[0]
        empty, zero = torch.empty(0, dtype=torch.float64, device="cpu"), torch.tensor(0, device="cpu")
        self.keep(origin=empty, threshold=empty, centroids=empty, sample=empty, count=zero + 1, offered=zero)
        self.keep(momentum=empty, square=empty, steps=empty)

    @torch.no_grad()
    def measure_source(self, batches: Batches) -> None:
        """The threshold is a high quantile of the distances between random source batches."""
        moments, size = torch.cat([self.extractor(images) for images, _ in batches]), self._batch_size
        if len(moments) <= size:
            raise AdaptersError(f"Domains are told apart by how source batches vary, so give more than {size} images.")
        if len(moments) < 8 * size:
            caution("The source images fill under eight batches, which vary too little, so domains will be split.")
        styles: list[Tensor] = []
        while len(styles) < SOURCE_BATCHES:
            order = torch.randperm(len(moments), generator=self._adapter.generator(), device="cpu")
            # The authors' epochs end in a quarter of a batch, which raises the threshold. Less would swamp it.
            styles += [style_of(moments[rows]) for rows in order.split(size) if 4 * len(rows) >= size]
        source = torch.stack(styles[:SOURCE_BATCHES])
        self.origin, self.threshold = source.mean(0), torch.pdist(source).quantile(self.quantile)
        self.centroids = source.new_zeros(self.most, len(self.origin))
        self.sample = self.centroids[:0]

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Tensor:
        """The batch's share in each domain. There is one more of them than before if its style is new."""
        require_source(len(self.origin) > 0)
        with pieces.for_sizes([len(images)], self._batch_size, images.device):
            style = style_of(self.extractor(images)) - self.origin
        is_new = (self.centroids[: self.count] - style).norm(dim=1).min() > self.threshold
        if is_new and self.count < self.most and len(images) >= self._batch_size:
            self.centroids[self.count] = style
            self.count = self.count + 1
        shares = self._step(torch.cat([self.sample, style[None]]))
        self._remember(style)
        return shares

    def _step(self, styles: Tensor) -> Tensor:
        centroids = self.centroids[: self.count].clone().requires_grad_()
        with torch.enable_grad():
            # The paper squares and scales the distances, and the authors' code does not.
            scores = -torch.cdist(styles, centroids, compute_mode="donot_use_mm_for_euclid_dist")
            (gradient,) = torch.autograd.grad(negative_information(scores), centroids)
        optimizer = Optimizer.adamw(centroids, CENTROID_LR)
        if self.momentum.shape == centroids.shape:  # a new centroid starts the optimiser afresh
            optimizer.state = {name: getattr(self, name) for name in optimizer.state}
        optimizer.step(gradient)
        vars(self).update(optimizer.state)
        self.centroids[: self.count] = centroids
        return scores[-1].softmax(0)

    def _remember(self, style: Tensor) -> None:
        """Reservoir sampling, whose count falls back at ten times its room, so that late styles still get in."""
        room = self.sample_size * self.count
        if len(self.sample) < room:
            self.sample = torch.cat([self.sample, style[None]])
        else:
            at = torch.randint(int(self.offered), (), generator=self._adapter.generator(), device="cpu")
            if at < room:
                self.sample[at] = style
            if self.offered > 10 * room:
                self.offered = room
        self.offered = self.offered + 1
