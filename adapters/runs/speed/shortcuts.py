"""Passes that a run can spare. They change results by rounding at most, and `--set shortcuts=false` turns them off."""

from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from adapters.core.adapter import Adapter
from adapters.core.process import borrowed
from adapters.core.speed.folding import PROBE, folded, is_independent
from adapters.guard.subject import Subject
from adapters.runs.feed import Feed, Positions, batch_spans

TIMED_STEPS = 5  # a domain's first steps always run the model, so that the result says what a step costs
LARGEST_TABLE = 2**30  # bytes
SMALLEST_BATCH = 32  # where the size changes no prediction. On a CPU, larger ones gain no more


class Shortcuts:
    """For one domain. A user's method takes none, as we cannot know what it does with its network."""

    def __init__(self, subject: Subject, stream: Feed, holdout: Feed) -> None:
        self._subject, self._stream, self._holdout = subject, stream, holdout
        self._method = method = subject.method
        self._allowed = method.options.shortcuts and subject.is_trusted and not method.options.compile
        self._batch_size = max(method.options.batch_size, SMALLEST_BATCH)

    @contextmanager
    def step(self, span: slice) -> Iterator[bool]:
        """For a step on these positions. Yields whether the model's outputs are recalled in place of running it."""
        table = self._stream_table if span.start >= TIMED_STEPS * self._method.options.batch_size else None
        with table.recalling(span) if table else nullcontext():
            yield table is not None

    def scored_plainly(self, spans: list[np.ndarray]) -> Iterator[tuple[Tensor, np.ndarray]]:
        return zip(self._subject.predictions(self._holdout.batches(spans)), spans, strict=True)

    def scored(self, spans: list[np.ndarray]) -> Iterator[tuple[Tensor, np.ndarray]]:
        """The hold-out's outputs, in these batches or, where it makes no difference, in larger ones."""
        if not (self._allowed and type(self._method).infer is Adapter.infer and self._is_independent()):
            yield from self.scored_plainly(spans)
            return
        positions, table = np.concatenate(spans), self._holdout_table
        spans = [positions[span] for span in batch_spans(len(positions), self._batch_size, 1)]
        with nullcontext() if table else self._folded():
            for images, span in zip(self._holdout.batches(spans), spans, strict=True):
                with table.recalling(span) if table else nullcontext():
                    (outputs,) = self._subject.predictions([images])
                yield outputs, span

    @cached_property
    def _stream_table(self) -> "_Table | _Answers | None":
        method, distinct = self._method, len(np.unique(self._stream.images))
        if 2 * distinct > len(self._stream):
            return None
        is_alone = method.is_episodic and not method.assembly.parts
        if self._allowed and is_alone and 4 * method.classes * distinct <= LARGEST_TABLE:
            return _Answers(method, self._stream)
        return self._table(self._stream)

    @cached_property
    def _holdout_table(self) -> "_Table | None":
        """Where only the head changes. If nothing does, the hold-out is scored once anyway."""
        return None if type(self._method).linear_head is Adapter.linear_head else self._table(self._holdout)

    def _table(self, feed: Feed) -> "_Table | None":
        method = self._method
        if not (self._allowed and method.fixed_model and self._is_independent()):
            return None
        _, firsts, rows = np.unique(feed.images, return_index=True, return_inverse=True)
        width = method.classes + (method.network.classifier.feature_count if "features" in method.needs else 0)
        if 4 * width * len(firsts) > LARGEST_TABLE:
            return None
        # All at once and in one order, so that a resumed run has the same batches, and so the same rounding.
        blocks = feed.batches(firsts[span] for span in batch_spans(len(firsts), self._batch_size, 1))
        with self._folded():
            return _Table(method, blocks, rows)

    def _is_independent(self) -> bool:
        return is_independent(self._method.predictor, self._probe)

    def _folded(self) -> AbstractContextManager[object]:
        """In bf16 the folded weights would be rounded anew, which moves logits by far more."""
        exact = self._method.options.precision == "fp32" and self._method.predictor.layers
        return folded(self._method.predictor, self._probe) if exact else nullcontext()

    @cached_property
    def _probe(self) -> Tensor:
        (images,) = self._holdout.batches([slice(PROBE)])
        return images


class _Table:
    """The network's outputs for each distinct image. `rows` says which of them each position shows."""

    @torch.no_grad()
    def __init__(self, method: Adapter, blocks: Iterator[Tensor], rows: np.ndarray) -> None:
        self._network = network = method.network
        outputs = (network.with_features(x) if "features" in method.needs else (network(x),) for x in blocks)
        self._columns = [torch.cat(column) for column in zip(*outputs, strict=True)]
        self._rows = torch.from_numpy(rows).to(method.device)

    def recalling(self, span: Positions) -> AbstractContextManager[None]:
        return self._network.recalling(*(column[self._rows[span]] for column in self._columns))


class _Answers:
    """What an episodic method has predicted for each image. The passes that it took are counted at every showing."""

    def __init__(self, method: Adapter, feed: Feed) -> None:
        self._method, self._infer, self._numbers = method, method.infer, feed.images
        self._known: dict[int, tuple[Tensor, Counter[str]]] = {}

    def recalling(self, span: Positions) -> AbstractContextManager[None]:
        return borrowed(self._method, "infer", partial(self._answers, self._numbers[span].tolist()))

    def _answers(self, numbers: list[int], images: Tensor) -> Tensor:
        passes = self._method.network.passes
        for number, image in zip(numbers, images, strict=True):
            if number in self._known:
                passes.update(self._known[number][1])
            else:
                before = passes.copy()
                self._known[number] = self._infer(image[None]), passes - before
        return torch.cat([self._known[number][0] for number in numbers])
