"""Random draws that are a pure function of a key, the draw's name and a position."""

import hashlib
import math
from dataclasses import dataclass
from functools import cache
from statistics import NormalDist

import numpy as np

from streams.corruptions.kernels import kernel

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Draws:
    """A corruption's only chance. Each draw has a name, so that recorded ones can stand in for it."""

    key: str

    def bits(self, name: str, shape: Shape) -> np.ndarray:
        """Uniform uint16."""
        count = math.prod(shape)
        words = np.empty((count + 3) // 4, np.uint64)
        _splitmix64(np.uint64(self._hash(name)), words)
        return words.view(np.uint16)[:count].reshape(shape)

    def normal(self, name: str, shape: Shape) -> np.ndarray:
        """Standard normal float32."""
        values = np.empty(shape, np.float32)
        _look_up(_normal_quantiles(), self.bits(name, shape).ravel(), values.ravel())
        return values

    def uniform(self, name: str, shape: Shape, bound: float = 1) -> np.ndarray:
        """Uniform float32 in ±bound."""
        values = np.empty(shape, np.float32)
        _centre(self.bits(name, shape).ravel(), np.float32(bound / 2**15), values.ravel())
        return values

    def offsets(self, name: str, shape: Shape, reach: int) -> np.ndarray:
        """Uniform int8 from -reach to reach - 1."""
        values = np.empty(shape, np.int8)
        _bin(self.bits(name, shape).ravel(), reach, values.ravel())
        return values

    def between(self, name: str, low: float, high: float) -> float:
        return low + (high - low) * self._hash(name) / 2**64

    def index(self, name: str, count: int) -> int:
        return self._hash(name) % count

    def _hash(self, name: str) -> int:
        return int.from_bytes(hashlib.blake2b(f"{self.key}/{name}".encode(), digest_size=8).digest())


@cache
def _normal_quantiles() -> np.ndarray:
    """The standard normal value that each 16-bit draw stands for."""
    inverse = NormalDist().inv_cdf
    return np.array([inverse((rank + 0.5) / 2**16) for rank in range(2**16)], np.float32)


@kernel
def _splitmix64(seed: np.uint64, out: np.ndarray) -> None:
    """Steele, Lea and Flood's generator (2014). No word needs the one before it, so the loop vectorises."""
    for i in range(out.size):
        z = seed + np.uint64(i + 1) * np.uint64(0x9E3779B97F4A7C15)
        z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        out[i] = z ^ (z >> np.uint64(31))


@kernel
def _look_up(table: np.ndarray, bits: np.ndarray, out: np.ndarray) -> None:
    for i in range(out.size):
        out[i] = table[bits[i]]


@kernel
def _centre(bits: np.ndarray, step: np.float32, out: np.ndarray) -> None:
    for i in range(out.size):
        out[i] = (np.float32(bits[i]) - np.float32(32767.5)) * step


@kernel
def _bin(bits: np.ndarray, reach: int, out: np.ndarray) -> None:
    for i in range(out.size):
        out[i] = (bits[i] * reach >> 15) - reach
