"""Noise, drawn for each channel value on its own: one 16-bit draw decides each."""

import math
from functools import cache

import numpy as np

from streams.corruptions.draws import Draws
from streams.corruptions.kernels import kernel, level

_POISSON_BITS = 12  # keeps the table, at 1 MiB, in the CPU's cache


def gaussian_noise(image: np.ndarray, draws: Draws, sigma: float) -> np.ndarray:
    noise = draws.normal("noise", (image.size,))
    return _add_noise(image.ravel(), noise, np.float32(255 * sigma), np.float32(0)).reshape(image.shape)


def speckle_noise(image: np.ndarray, draws: Draws, sigma: float) -> np.ndarray:
    noise = draws.normal("noise", (image.size,))
    return _add_noise(image.ravel(), noise, np.float32(0), np.float32(sigma)).reshape(image.shape)


def shot_noise(image: np.ndarray, draws: Draws, photons: int) -> np.ndarray:
    bits = draws.bits("noise", (image.size,))
    return _count_photons(image.ravel(), bits, _poisson_levels(photons)).reshape(image.shape)


def impulse_noise(image: np.ndarray, draws: Draws, share: float) -> np.ndarray:
    bits = draws.bits("noise", (image.size,))
    return _salt_and_pepper(image.ravel(), bits, round(share * 2**15)).reshape(image.shape)


@cache
def _poisson_levels(photons: int) -> np.ndarray:
    """For each input level, the output level at evenly spaced quantiles of its photon count."""
    ranks = (np.arange(2**_POISSON_BITS) + 0.5) / 2**_POISSON_BITS
    table = np.empty((256, ranks.size), np.uint8)
    for value in range(256):
        rate = photons * value / 255
        masses = np.cumprod(np.append(math.exp(-rate), rate / np.arange(1, photons)))  # any higher count is white
        table[value] = np.searchsorted(np.cumsum(masses), ranks) * 255 // photons
    return table


@kernel
def _add_noise(values: np.ndarray, noise: np.ndarray, sigma: np.float32, sigma_per_level: np.float32) -> np.ndarray:
    out = np.empty_like(values)
    for i in range(values.size):
        value = np.float32(values[i])
        out[i] = level(value + (sigma + sigma_per_level * value) * noise[i])
    return out


@kernel
def _count_photons(values: np.ndarray, bits: np.ndarray, table: np.ndarray) -> np.ndarray:
    out = np.empty_like(values)
    for i in range(values.size):
        out[i] = table[values[i], bits[i] >> (16 - _POISSON_BITS)]
    return out


@kernel
def _salt_and_pepper(values: np.ndarray, bits: np.ndarray, chances_each: int) -> np.ndarray:
    out = np.empty_like(values)
    for i in range(values.size):
        value, draw = values[i], bits[i]
        out[i] = 0 if draw < chances_each else 255 if draw < 2 * chances_each else value
    return out
