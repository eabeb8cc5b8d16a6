"""Class means of features, and SANTA's and RMT's contrastive loss on those of the source."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from adapters.core import Batches, Learner, Part
from adapters.errors import AdaptersError
from adapters.parts.draws import drawing_from


def class_means(rows: Tensor, labels: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    """Each class's mean row, zero if it has none, and its count."""
    members = (labels == torch.arange(classes, device=labels.device)[:, None]).to(rows.dtype)
    counts = members.sum(1)
    return members @ rows / counts.clamp(min=1)[:, None], counts


def require_source(calibrated: Tensor | bool) -> None:
    if not calibrated:
        raise AdaptersError("This method needs clean source images. Give --clean-images, or call calibrate(loader).")


class SourceContrast(Part):
    """Draws a sample, its augmented view and the nearest source class together, through a trained projection."""

    prototypes: Tensor
    known: Tensor  # which classes the source images had
    calibrated: Tensor

    def __init__(self, width: int, temperature: float) -> None:
        self.width, self.temperature = width, temperature

    def start(self, adapter: Learner) -> None:
        self._network, like = adapter.network, adapter.weights.values
        count = adapter.network.classifier.feature_count
        self.keep(prototypes=like.new_zeros(adapter.classes, count), calibrated=torch.tensor(False, device="cpu"))
        self.keep(known=like.new_zeros(adapter.classes, dtype=torch.bool))
        self.projection = nn.Sequential()
        if self.width:
            with drawing_from(adapter.assembly.seed()):
                self.projection.extend([nn.Linear(count, self.width), nn.ReLU(), nn.Linear(self.width, self.width)])
            adapter.learn("projection", self.projection.to(like).parameters())

    @torch.no_grad()
    def study(self, batches: Batches) -> None:
        features = torch.cat([self._network.with_features(images)[1] for images, _ in batches])
        labels = torch.cat([labels for _, labels in batches if labels is not None])
        self.prototypes, counts = class_means(features, labels, len(self.prototypes))
        self.known, self.calibrated = counts > 0, torch.tensor(True, device="cpu")

    def __call__(self, features: Tensor, augmented: Tensor) -> Tensor:
        require_source(self.calibrated)
        nearest = (features.detach() @ F.normalize(self.prototypes).T).masked_fill(~self.known, -torch.inf).argmax(1)
        vectors = F.normalize(self.projection(torch.cat([self.prototypes[nearest], features, augmented])))
        rows = torch.arange(len(vectors), device=vectors.device)
        similarity = (vectors @ vectors.T / self.temperature).masked_fill(rows == rows[:, None], -torch.inf)
        partners = torch.stack([rows.roll(len(features)), rows.roll(2 * len(features))], 1)
        return -similarity.log_softmax(1).gather(1, partners).mean()
