"""torch.compile, made to say so when it gives up."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from types import FunctionType
from typing import Any

import torch
from torch import Tensor, nn

from adapters.errors import caution

RECOMPILATIONS = 32


class Compiled:
    def __init__(self, model: nn.Module, device: torch.device, in_a_graph: bool = False) -> None:
        mode = "reduce-overhead" if device.type == "cuda" and not in_a_graph else None  # CUDA graphs of its own
        self._model = model
        # The compiler counts and keeps its work by code object. With one of our own, the caller's are left alone.
        own = FunctionType(_call.__code__.replace(), globals())
        self._compiled: Any = torch.compile(own, mode=mode, dynamic=False)

    def __call__(self, images: Tensor) -> Any:
        if self._compiled is not None:
            limited, gave_up = _limit()
            try:
                with limited():
                    return self._compiled(self._model, images)
            except gave_up:
                self._compiled = None
                caution(f"The model was compiled {RECOMPILATIONS} times over, and runs uncompiled from there on.")
        with torch.compiler.set_stance("force_eager"):
            return self._model(images)


def _call(model: nn.Module, images: Tensor) -> Any:
    return model(images)


def _limit() -> tuple[Callable[[], AbstractContextManager[Any]], tuple[type[Exception], ...]]:
    """A block in which reaching the limit raises, and what it raises. Without these names, PyTorch only logs it."""
    try:
        config, error = torch._dynamo.config, torch._dynamo.exc.FailOnRecompileLimitHit
        _ = config.recompile_limit, config.fail_on_recompile_limit_hit
        return partial(config.patch, recompile_limit=RECOMPILATIONS, fail_on_recompile_limit_hit=True), (error,)
    except AttributeError:
        return nullcontext, ()
