"""Choices that look random but are hashes of the seed, the choice's name and the thing chosen.

Nothing here uses a library's generator, so a plan is the same on every platform and in every release.
"""

import hashlib
import math
from collections.abc import Iterable, Sequence
from statistics import NormalDist
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")


def key(seed: int, *names: object) -> int:
    """A 64-bit number for one named choice."""
    text = "\0".join(map(str, (seed, *names)))
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "big")


def ranked(things: Iterable[T], seed: int, choice: str) -> list[T]:
    """A shuffle in which two things keep their order whatever else is in the list."""
    return sorted(things, key=lambda thing: key(seed, choice, thing))


def keys(first: int, count: int) -> np.ndarray:
    """`count` further 64-bit numbers from one key (SplitMix64)."""
    state = np.uint64(first) + np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


def uniforms(first: int, count: int) -> np.ndarray:
    """Numbers strictly between 0 and 1."""
    return ((keys(first, count) >> np.uint64(12)) + 0.5) / 2**52


def shuffled(values: np.ndarray, seed: int, choice: str) -> np.ndarray:
    return values[np.argsort(keys(key(seed, choice), len(values)), kind="stable")]


def drawn(groups: Sequence[Any], which: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """For each position, the member of group `which` that lies that share of the way through it."""
    sizes = np.array([len(group) for group in groups])
    return np.concatenate(groups)[(np.cumsum(sizes) - sizes)[which] + (shares * sizes[which]).astype(int)]


def dirichlet(concentration: float, count: int, first: int) -> np.ndarray:
    """Logarithms of unnormalised Dirichlet weights: at a small concentration the weights themselves underflow."""
    return np.array([_log_gamma_variate(concentration, key(first, index)) for index in range(count)])


def _log_gamma_variate(shape: float, first: int) -> float:
    """Marsaglia and Tsang's sampler at shape + 1, scaled back so that shapes below 1 work."""
    d = shape + 2 / 3
    while True:
        normal, accept, scale = uniforms(first, 3)
        x = NormalDist().inv_cdf(normal)
        v = (1 + x / math.sqrt(9 * d)) ** 3
        if v > 0 and math.log(accept) < x * x / 2 + d - d * v + d * math.log(v):
            return math.log(d * v) + math.log(scale) / shape
        first = key(first, "again")
