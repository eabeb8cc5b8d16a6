"""What the whole process shares: precision switches, the default dtype, random generators and the compiler's stance.

An adapter needs them one way, and its caller may have them another. They are borrowed here, and always given back.
"""

import random
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import torch

# One for all adapters, as they share all of the above, and may share a model. A pass rewires its model as it runs.
TURN = threading.RLock()


class _Switch(NamedTuple):
    get: Callable[[], Any]
    set: Callable[[Any], None]
    exact: tuple[Any, ...] = ()  # the values that we can work with. The first is the one to set
    inherits: bool = False  # whether "none" makes it follow a more general switch

    def read(self) -> Any:
        """None if this PyTorch lacks it, or refuses to say because old and new switches disagree."""
        with suppress(AttributeError, RuntimeError):
            return self.get()


def _backend(path: str, *exact: Any) -> _Switch:
    *owners, name = path.split(".")
    owner = partial(reduce, getattr, owners, torch.backends)
    return _Switch(lambda: getattr(owner(), name), lambda value: setattr(owner(), name, value), exact, "none" in exact)


# Setting one of the old switches sets some of those that came with PyTorch 2.9, so the old ones come first.
_SWITCHES = {
    "dtype": _Switch(torch.get_default_dtype, torch.set_default_dtype, (torch.float32,)),
    "products": _Switch(torch.get_float32_matmul_precision, torch.set_float32_matmul_precision, ("highest",)),
    "cudnn.allow_tf32": _backend("cudnn.allow_tf32", False),
    "cudnn.benchmark": _backend("cudnn.benchmark"),
    **{
        path: _backend(f"{path}.fp32_precision", "ieee", "none")
        for path in ("cuda.matmul", "cudnn.conv", "cudnn.rnn", "mkldnn.matmul", "mkldnn.conv", "mkldnn.rnn")
    },
}
_borrowers: list[dict[str, Any]] = []  # for each open block, the switches as the first one found them
_seeds: list[int] = []  # of the open `seeded` blocks


@contextmanager
def borrowed(owner: object, name: str, value: object) -> Iterator[None]:
    """Within the block the attribute has this value."""
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


@contextmanager
def exact_fp32(device: torch.device) -> Iterator[None]:
    """New tensors are float32, and no product is rounded to TF32 or bf16. Threads' blocks may end in any order."""
    with TURN:
        found = _borrowers[0] if _borrowers else {name: switch.read() for name, switch in _SWITCHES.items()}
        _borrowers.append(found)
        for name, switch in _SWITCHES.items():
            applies = switch.exact and found[name] is not None and (device.type == "cuda" or "cudnn" not in name)
            if applies and switch.read() not in switch.exact:
                switch.set(switch.exact[0])
    try:
        yield
    finally:
        with TURN:
            _borrowers.pop()
            if not _borrowers:
                _give_back(found)


def _give_back(found: dict[str, Any]) -> None:
    for name, switch in _SWITCHES.items():
        for value in ("none", found[name]) if switch.inherits else (found[name],):
            if found[name] not in (None, switch.read()):
                switch.set(value)


@contextmanager
def plain_modes(device: torch.device) -> Iterator[None]:
    """As in a new process whose current card is `device`: exact fp32, gradients on and no autocast."""
    with ExitStack() as modes:
        modes.enter_context(exact_fp32(device))
        modes.enter_context(torch.inference_mode(False))
        modes.enter_context(torch.enable_grad())
        modes.enter_context(torch.autocast("cpu", enabled=False))
        if device.type == "cuda":
            modes.enter_context(torch.autocast("cuda", enabled=False))
            modes.enter_context(torch.cuda.device(device))
        yield


@contextmanager
def untuned() -> Iterator[None]:
    """cuDNN chooses kernels by rule of thumb. Timing them all, as it may have been asked to, takes seconds a shape."""
    with TURN, borrowed(torch.backends.cudnn, "benchmark", False):
        yield


class Draws:
    """The state of the global generators of Python, NumPy and PyTorch."""

    def __init__(self) -> None:
        self._python, self._numpy = random.getstate(), np.random.get_state()
        self._torch = [(generator, generator.get_state()) for generator in _generators()]

    def have_moved(self) -> bool:
        same_numpy = all(map(np.array_equal, self._numpy, np.random.get_state()))
        same_torch = all(torch.equal(state, generator.get_state()) for generator, state in self._torch)
        return not (same_numpy and same_torch and self._python == random.getstate())

    def rewind(self) -> None:
        random.setstate(self._python)
        np.random.set_state(self._numpy)
        for generator, state in self._torch:
            generator.set_state(state)


@contextmanager
def seeded(seed: int, anew: bool = True) -> Iterator[None]:
    """Within the block the global generators draw the same each time. Without `anew`, an outer block's draws go on."""
    with TURN, ExitStack() as afterwards:
        if anew or not _seeds:
            afterwards.callback(Draws().rewind)
            _seeds.append(seed)
            afterwards.callback(_seeds.pop)
            random.seed(seed)
            np.random.seed(seed % 2**32)
            for generator in _generators():
                generator.manual_seed(seed)
        yield


def _generators() -> list[torch.Generator]:
    return [torch.default_generator, *torch.cuda.default_generators]  # the cards have none until CUDA is in use
