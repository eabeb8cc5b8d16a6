"""A whole step as one CUDA graph: captured once, then launched with one call."""

from collections.abc import Callable

import torch
from torch import Tensor

from adapters.core.adapter import Adapter
from adapters.errors import AdaptersError, first_line

WARM_UPS = 3  # ordinary steps, in which cuDNN chooses its kernels and the libraries allocate their workspaces

Work = Callable[[], Tensor]


class Capturer:
    """PyTorch wants the warm-up and the capture on a stream other than the default."""

    def __init__(self, device: torch.device) -> None:
        if device.type != "cuda":
            raise AdaptersError(f"cuda_graph needs a CUDA device, and the model is on {device}. Leave the option out.")
        self._device, self._stream = device, torch.cuda.Stream(device)

    def warm_up(self, work: Work) -> Tensor:
        usual = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(usual)
        try:
            with torch.cuda.stream(self._stream):
                return work()
        finally:
            usual.wait_stream(self._stream)

    def capture(self, work: Work) -> tuple[Tensor, Callable[[], None]]:
        """The tensor that each replay writes its result into, and the replay. No kernel runs yet."""
        graph = torch.cuda.CUDAGraph()
        # Thread-local, as the feed's thread may be pinning memory meanwhile.
        with torch.cuda.device(self._device), torch.cuda.graph(graph, None, self._stream, "thread_local"):
            output = work()
        return output, graph.replay


class GraphedStep:
    """Stands for `step`, which must keep all its state in tensors that never move, and read none of them."""

    def __init__(self, step: Callable[[Tensor], Tensor], method: Adapter) -> None:
        if unfit := [type(each).__name__ for each in (method, *method.assembly.added) if not each.capturable]:
            raise AdaptersError(f"{unfit[0]} cannot be part of a CUDA graph. Leave cuda_graph out.")
        self._step, self._passes, self._capturer = step, method.network.passes, Capturer(method.device)
        self._warm_ups = 0
        self._input: Tensor | None = None
        self._replay: Callable[[], None] | None = None

    def __call__(self, images: Tensor) -> Tensor:
        if self._input is None:
            self._input = torch.empty_like(images)
        given = self._input
        if (images.shape, images.dtype) != (given.shape, given.dtype):  # such as a stream's short last batch
            return self._step(images)
        given.copy_(images)
        if self._warm_ups < WARM_UPS:
            self._warm_ups += 1
            return self._capturer.warm_up(lambda: self._step(given)).clone()
        replay = self._replay or self._capture(given)
        replay()
        self._passes.update(self._captured_passes)
        return self._output.clone()  # the next replay writes over it

    def _capture(self, images: Tensor) -> Callable[[], None]:
        before = self._passes.copy()
        try:
            self._output, self._replay = self._capturer.capture(lambda: self._step(images))
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            raise AdaptersError(
                f"The step cannot be captured as a CUDA graph, so leave cuda_graph out. {first_line(error)}"
            ) from error
        self._captured_passes = self._passes - before
        self._passes.subtract(self._captured_passes)
        return self._replay
