"""CMA-ES (Hansen 2016) from the `cma` library, with its state in tensors.

The library saves itself only by pickling. So each generation gets a new object, which is given the attributes that the
last one left. A test holds that to an unbroken run of the library, and pyproject.toml to the version that it passed.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from adapters.core import Adapter, Part
from adapters.errors import AdaptersError, require

_ATTRIBUTES = (
    *("countiter", "sigma", "mean", "mean_old", "pc", "pop_injection_directions", "_indices_of_selective_mirrors"),
    *("sm.C", "sm.B", "sm.D", "sm.count_tell", "sm.last_update", "adapt_sigma.ps", "adapt_sigma.s"),
)


class Evolution(Part):
    """Minimises a function of `dimension` numbers without its gradient, from a mean of zero.

    Its state is on the host, and takes 16 × dimension² bytes.
    """

    name = "optimizer.evolution"  # like any optimiser's state, it decides no prediction

    def __init__(self, dimension: int, population: int, step_size: float) -> None:
        if population < 4:  # from 300 dimensions on, the library fills three places with mirrored candidates
            raise AdaptersError(f"CMA-ES needs a population of 4 or more, not {population}.")
        self.dimension, self.population, self.step_size = dimension, population, step_size

    def start(self, adapter: Adapter) -> None:
        self._adapter = adapter
        self.keep(**dict.fromkeys(_ATTRIBUTES, torch.empty(0, device="cpu")))

    def step(self, score: Callable[[Tensor], Tensor], also: Sequence[Tensor] = ()) -> None:
        """One generation. `score` gives a loss for each row of candidates, of which those in `also` are the last."""
        strategy = self._strategy()
        candidates = [*strategy.ask(), *(other.detach().flatten().cpu().double().numpy() for other in also)]
        losses = score(torch.from_numpy(np.stack(candidates)))
        self._adapter.require_finite(losses)
        strategy.tell(candidates, losses.cpu().tolist())
        for path in _ATTRIBUTES:
            value = getattr(*_place(strategy, path), ())  # some exist only at certain dimensions or populations
            setattr(self, path, torch.from_numpy(np.array(value, order="C")))
        # The object refers to itself, so its matrices would pile up until the collector came, hundreds of steps later.
        vars(strategy).clear()

    def _strategy(self) -> Any:
        seed = int(torch.randint(2**32, (), generator=self._adapter.generator(), device="cpu"))
        options = {
            "popsize": self.population,
            "randn": np.random.RandomState(seed).randn,
            "seed": np.nan,  # or it would seed NumPy's global generator
            "verbose": -9,
            "conditioncov_alleviate": False,  # past a condition of 1e8, it would move state out of these attributes
        }
        cma = require("cma", "adapters")
        strategy = cma.CMAEvolutionStrategy(np.zeros(self.dimension), self.step_size, options)
        strategy.timer = cma.utilities.utils.ElapsedWCTime()  # only a first generation makes it
        strategy.adapt_sigma.check_consistency = lambda _: None  # it only warns, and draws from the global generator
        for path in _ATTRIBUTES:
            if (kept := getattr(self, path)).numel():
                setattr(*_place(strategy, path), _as_the_library_has_it(path, kept))
        if strategy.countiter:  # as the first generation did, which may have moved their last bits
            strategy.sp.weights.finalize_negative_weights(self.dimension, **strategy.sm.parameters())
        return strategy


def _as_the_library_has_it(path: str, kept: Tensor) -> Any:
    if not kept.ndim:
        return kept.item()
    array = kept.numpy().copy(order="F" if path == "sm.B" else "C")  # the order decides how products are rounded
    return list(array) if path == "pop_injection_directions" else array


def _place(strategy: Any, path: str) -> tuple[Any, str]:
    owner, _, name = path.rpartition(".")
    return getattr(strategy, owner) if owner else strategy, name
