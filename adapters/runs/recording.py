"""Gathering one domain's record. Predictions stay on the device until the next evaluation point."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

import streams
from adapters.guard.subject import Subject
from adapters.results.record import PREDICTIONS, SCHEMAS, STEPS, Pieces
from adapters.runs.cost import Meter


def summary(subject: Subject, outputs: Tensor, labels: Tensor) -> Tensor:
    """N×4 in float32, which holds any class exactly: prediction, confidence, the label's log-probability, logsumexp."""
    if subject.method.returns_probabilities:
        logits = log_probs = outputs.float().clamp(min=torch.finfo(torch.float32).tiny).log()
    else:
        logits, log_probs = outputs.float(), outputs.float().log_softmax(1)
    of_label = log_probs.gather(1, labels.clamp(min=0)[:, None])[:, 0]
    largest = log_probs.amax(1)
    return torch.stack([outputs.argmax(1).float(), largest.exp(), of_label, logits.amax(1) - largest], 1)


class Recorder:
    """Without `pieces` it keeps nothing."""

    def __init__(
        self,
        subject: Subject,
        domain: str,
        stream: streams.Samples,
        holdout: streams.Samples | None,
        pieces: Pieces | None,
    ) -> None:
        self._subject, self._domain, self._pieces = subject, domain, pieces
        splits = {"stream": stream, "holdout": holdout} if holdout else {"stream": stream}
        self._labels = {split: samples.labels for split, samples in splits.items()}
        self._ids = {split: pa.array(samples.source_ids) for split, samples in splits.items()}
        self._has_marks = bool(stream.labels.min() < 0)  # only then is a score of being known worth its bytes
        self._batches: list[Tensor] = []
        self._meter: Meter | None = None
        self._copied: tuple[pa.Table, pa.Table] | None = None

    def step(self, images: Tensor, labels: Tensor, is_typical: bool = True, counts_memory: bool = True) -> Tensor:
        """Take one step of the method, and return its outputs. It never sees the labels."""
        if not self._pieces:
            return self._subject(images)
        self._meter = self._meter or Meter(self._subject)
        if counts_memory:
            self._meter.count_memory()
        with self._meter.step(is_typical):
            outputs = self._subject(images)
        self._batches.append(summary(self._subject, outputs, labels))
        return outputs

    def copy(self, predictions: pa.Table, costs: pa.Table) -> None:
        """In place of steps, an earlier run's rows for them."""
        self._copied = predictions, costs

    def point(self, step: int, end: int, scored: tuple[Tensor, np.ndarray] | None, visible: Sequence[int]) -> None:
        """Store the steps up to position `end`, and any `summary` of the hold-out with the positions that it is of."""
        if not self._pieces:
            return
        predictions, costs = self._copied or self._steps(step, end)
        if scored:
            rows, positions = scored
            holdout = self._table("holdout", np.full(len(rows), step), positions, rows, visible)
            predictions = pa.concat_tables([predictions, holdout], promote_options="default")
        self._pieces.write(PREDICTIONS, self._domain, step, predictions)
        self._pieces.write(STEPS, self._domain, step, costs)
        self._batches, self._meter, self._copied = [], None, None

    def _steps(self, step: int, end: int) -> tuple[pa.Table, pa.Table]:
        sizes = [len(batch) for batch in self._batches]
        numbers = np.arange(step - len(sizes), step) + 1
        costs = [
            {"domain": self._domain, "step": number, "images": size, **cost}
            for number, size, cost in zip(numbers, sizes, self._meter.read() if self._meter else [], strict=True)
        ]
        rows = torch.cat(self._batches) if sizes else torch.empty(0, 4)
        predictions = self._table("stream", numbers.repeat(sizes), np.arange(end - len(rows), end), rows, None)
        return predictions, pa.Table.from_pylist(costs, SCHEMAS[STEPS])

    def _table(
        self, split: str, steps: np.ndarray, positions: np.ndarray, rows: Tensor, visible: Sequence[int] | None
    ) -> pa.Table:
        prediction, confidence, log_prob, logsumexp = rows.cpu().numpy().T
        count, labels = len(rows), self._labels[split][positions]
        columns = {
            "domain": pa.repeat(self._domain, count),
            "split": pa.repeat(split, count),
            "step": steps,
            "position": positions,
            "id": self._ids[split].take(positions),
            "label": labels,
            "visible": labels >= 0 if visible is None else np.isin(labels, visible),
            "prediction": prediction.astype(np.int32),
            "confidence": confidence,
            "log_prob": pa.array(log_prob, mask=labels < 0),
            "logsumexp": logsumexp if self._has_marks else pa.nulls(count, pa.float32()),
        }
        return pa.table(columns, SCHEMAS[PREDICTIONS])
