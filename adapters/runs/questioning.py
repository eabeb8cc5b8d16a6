"""Before a method's first step, asking whether the model numbers its classes as the benchmark does."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from adapters.core.network import Network
from adapters.guard import chance
from adapters.guard.subject import Subject
from adapters.runs.feed import Feed, spans_for
from adapters.runs.speed.owner import process_is_ours

GLANCE = 512  # images of a stream that every run looks at
CLOSER_LOOK, PER_CLASS = 2000, 10  # and, if those raise a doubt, the more of these

_cleared: set[tuple[str, str, bytes]] = set()  # the glances of this process that raised no doubt


@dataclass
class Questioning:
    subject: Subject
    content: str  # of the benchmark
    domain: str
    class_names: Sequence[str]

    def of_holdout(self, holdout: Feed, predictions: Tensor) -> None:
        if chance.is_suspect(predictions, holdout.labels.cpu()):
            self._question(holdout, np.arange(len(holdout)), predictions)

    def of_stream(self, stream: Feed) -> None:
        """On shuffled images, since a batch of one class would throw off any method that uses its statistics."""
        firsts = np.unique(stream.images, return_index=True)[1]
        positions = np.random.default_rng(0).permutation(firsts[stream.labels[firsts].cpu().numpy() >= 0])
        labels = stream.labels[positions].cpu()
        if len(labels[:GLANCE].unique()) < 2:  # on one class, any accuracy is that of chance
            return
        if self._raises_doubt(self._outputs(stream, positions[:GLANCE]), labels[:GLANCE]):
            positions = positions[: max(CLOSER_LOOK, PER_CLASS * len(labels.unique()))]
            self._question(stream, positions, _predictions(self._outputs(stream, positions)))

    def _raises_doubt(self, outputs: Iterator[Tensor], labels: Tensor) -> bool:
        """Most runs of a sweep begin alike, and the same first batch of logits, bit for bit, shows that one does."""
        first, subject = next(outputs), self.subject
        glance = self.content, self.domain, hashlib.sha256(first.float().cpu().numpy().tobytes()).digest()
        is_telling = subject.is_trusted and not subject.method.returns_probabilities  # which can all be 0 or 1
        if is_telling and glance in _cleared:
            return False
        is_suspect = chance.is_suspect(_predictions(chain([first], outputs)), labels)
        if not is_suspect and process_is_ours():
            _cleared.add(glance)
        return is_suspect

    def _outputs(self, feed: Feed, positions: np.ndarray) -> Iterator[Tensor]:
        return self.subject.predictions(feed.batches(self._batches(positions)))

    @torch.no_grad()
    def _question(self, feed: Feed, positions: np.ndarray, own: Tensor) -> None:
        """The method's `own` way of predicting may be at fault, so the plain model is asked too."""
        method, predictions = self.subject.method, own
        if method.declares_state:
            plain = Network(method.model, method.options, (0, *method.image_shape), batch_statistics=False)
            outputs = (plain(images).softmax(1) for images in feed.batches(self._batches(positions)))
            predictions = torch.cat([self.subject.widened(each).argmax(1) for each in outputs]).cpu()
        chance.question(self.domain, self.class_names, feed.labels[positions].cpu(), predictions, own)

    def _batches(self, positions: np.ndarray) -> list[np.ndarray]:
        return [positions[span] for span in spans_for(self.subject.method, len(positions))]


def _predictions(outputs: Iterator[Tensor]) -> Tensor:
    return torch.cat([each.argmax(1) for each in outputs]).cpu()
