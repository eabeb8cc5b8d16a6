"""The five blurs."""

import numpy as np

from streams.corruptions.draws import Draws
from streams.corruptions.filters import gaussian


def gaussian_blur(image: np.ndarray, draws: Draws, sigma: float) -> np.ndarray:
    return gaussian(image, sigma)
