"""Running a user's model: precision, memory layout, compilation, and the statistics its BatchNorms use."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from adapters.core.layers import BatchNorm, batch_norms, before_each, moments, use_batch_statistics
from adapters.core.options import Options
from adapters.errors import AdaptersError, first_line


class Network:
    """Calling it maps images to float32 logits. `shape` is that of a usual batch."""

    def __init__(self, model: nn.Module, options: Options, shape: tuple[int, ...], batch_statistics: bool) -> None:
        self.model, self.batch_norms, self.batch_statistics = model.eval(), batch_norms(model), False
        self._bf16, self._shape = options.precision == "bf16", shape
        self._compiled: Callable[[Tensor], Any] | None = None
        self._layout = torch.contiguous_format
        parameter = next(model.parameters(), torch.empty(0))
        self.device, self._dtype = parameter.device, parameter.dtype

        with torch.no_grad():
            probe = torch.zeros((2, *shape[1:]), device=self.device)
            self.classes = self._count_classes(probe)
            self._prefer_channels_last(probe)
            self.batch_statistics = batch_statistics
            self.smallest_batch = 1 if self._accepts(probe[:1]) else 2
        if options.compile:
            mode = "reduce-overhead" if self.device.type == "cuda" else None  # CUDA graphs
            self._compiled = torch.compile(model, mode=mode, dynamic=False)

    def __call__(self, images: Tensor) -> Tensor:
        # Set on every pass, so that a caller's model.train() or model.eval() cannot change the method.
        if self.model.training:
            self.model.eval()
        use_batch_statistics(self.batch_norms, self.batch_statistics)
        # Sub-batches come in every size, and each size would be compiled anew.
        run = self._compiled if self._compiled is not None and images.shape == self._shape else self.model
        with self._autocast():
            output = run(images.to(self._dtype).contiguous(memory_format=self._layout))
        logits = getattr(output, "logits", output)
        # Copied, as a CUDA graph writes its next output over this one.
        return logits.to(torch.promote_types(self._dtype, torch.float32), copy=run is not self.model)

    @contextmanager
    def eager(self) -> Iterator[None]:
        """For passes with temporary hooks or buffers, which compiled code would not see."""
        compiled, self._compiled = self._compiled, None
        try:
            yield
        finally:
            self._compiled = compiled

    @contextmanager
    def statistics_of(self, images: Tensor) -> Iterator[None]:
        """Within the block, normalise every batch with the statistics that `images` have now."""
        if not (self.batch_statistics and self.batch_norms):
            yield
            return
        stored = {layer: (layer.running_mean, layer.running_var) for layer in self.batch_norms}

        def record(layer: BatchNorm, features: Tensor) -> None:
            layer.running_mean, layer.running_var = moments(features)

        try:
            with self.eager():
                with torch.no_grad(), before_each(self.batch_norms, record):
                    self(images)
                self.batch_statistics = False
                yield
        finally:
            self.batch_statistics = True
            for layer, statistics in stored.items():
                layer.running_mean, layer.running_var = statistics

    def _autocast(self) -> torch.autocast:
        return torch.autocast("cpu" if self.device.type == "meta" else self.device.type, torch.bfloat16, self._bf16)

    def _count_classes(self, probe: Tensor) -> int:
        try:
            logits = self(probe)
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, AssertionError, ValueError, TypeError, AttributeError) as error:
            size = "×".join(map(str, probe.shape[1:]))
            raise AdaptersError(f"The model does not turn {size} images into logits. {first_line(error)}") from error
        if logits.ndim != 2 or len(logits) != 2 or logits.shape[1] < 2:
            raise AdaptersError(
                f"The model gives shape {tuple(logits.shape)} for 2 images. It must give N×classes logits."
            )
        return logits.shape[1]

    def _prefer_channels_last(self, probe: Tensor) -> None:
        """It is the faster layout, but a model that calls `.view` on a feature map cannot use it."""
        self._layout = torch.channels_last
        if not self._accepts(probe):
            self._layout = torch.contiguous_format
            return
        for parameter in self.model.parameters():
            if parameter.ndim == 4 and not parameter.requires_grad:  # trained ones are views of θ
                parameter.data = parameter.contiguous(memory_format=torch.channels_last)

    def _accepts(self, images: Tensor) -> bool:
        try:
            self(images)
        except (RuntimeError, ValueError):
            return False
        return True
