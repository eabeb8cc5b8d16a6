"""RMT (Döbler et al. 2023): a mean teacher with a symmetric loss, source prototypes and source replay."""

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector

from adapters.core import Batches
from adapters.methods.santa import Contrasting
from adapters.models.layers import weights_and_biases
from adapters.parts import Teacher, symmetric_cross_entropy
from adapters.parts.prototypes import require_source


class Rmt(Contrasting):
    class Options(Contrasting.Options):
        teacher_momentum: float = Field(0.999, ge=0, le=1, description="The share of itself that the teacher keeps.")
        replay_weight: float = Field(1, ge=0, description="That of the loss on source images.")
        warmup_images: int = Field(50_000, ge=0, description="The source images to train on first.")

    def trainable(self) -> list[nn.Parameter]:
        return weights_and_biases(self.model)

    def start(self) -> None:
        super().start()
        self.teacher = self.add(Teacher(self.options.teacher_momentum))
        self._source: Batches = []  # as bytes. They are not state: calibrate before loading one

    @torch.enable_grad()
    def study(self, batches: Batches) -> None:
        super().study(batches)
        self._source = [((255 * images).round().clamp(0, 255).byte(), labels) for images, labels in batches]
        for step in range(steps := self._warmup_steps):
            images, _ = self._replayed(step)
            loss = symmetric_cross_entropy(self.network(images), self.teacher(images)).mean()
            self.optimizer.step(self.gradient(loss), share=(step + 1) / steps)
            self.teacher.follow()

    def adapt(self, images: Tensor) -> Tensor:
        replay = self._replay_gradient()
        logits, augmented, loss = self.both_views(images)
        target = self.adjust(teacher := self.teacher(images))
        loss = loss + torch.stack([symmetric_cross_entropy(self.adjust(z), target) for z in (logits, augmented)]).mean()
        if replay is not None:  # a term with that gradient, which then adds up in the order of one backward pass
            loss = loss + parameters_to_vector(self.weights.named.values()) @ replay
        self.descend(loss)
        self.teacher.follow()
        return logits + teacher

    def infer(self, images: Tensor) -> Tensor:
        return self.network(images) + self.teacher(images)

    def _replay_gradient(self) -> Tensor | None:
        """Taken first and on its own, so that the activations of two passes are held at once, not of three."""
        if not self.options.replay_weight:
            return None
        source, labels = self._replayed(self._warmup_steps + self.steps)
        return self.gradient(self.options.replay_weight * F.cross_entropy(self.network(source), labels))

    @property
    def _warmup_steps(self) -> int:
        return self.options.warmup_images // self.options.batch_size

    def _replayed(self, number: int) -> tuple[Tensor, Tensor]:
        require_source(bool(self._source))
        pixels, labels = self._source[number % len(self._source)]
        assert labels is not None
        return pixels.to(self.weights.values.dtype) / 255, labels
