"""The five blurs."""

from functools import cache

import numpy as np

from streams.corruptions.draws import Draws
from streams.corruptions.filters import bell, correlate_symmetric, gaussian, streak
from streams.corruptions.kernels import kernel
from streams.corruptions.zoom import mean_of_zooms


def gaussian_blur(image: np.ndarray, draws: Draws, sigma: float) -> np.ndarray:
    return gaussian(image, sigma)


def defocus_blur(image: np.ndarray, draws: Draws, radius: float, sigma: float) -> np.ndarray:
    return correlate_symmetric(image, _soft_disc(radius, sigma))


def glass_blur(image: np.ndarray, draws: Draws, sigma: float, reach: int, passes: int) -> np.ndarray:
    blurred = gaussian(image, sigma)
    _scatter(blurred.ravel(), draws.offsets("offsets", (passes, *image.shape[:2], 2), reach), reach)
    return gaussian(blurred, sigma)


def motion_blur(image: np.ndarray, draws: Draws, radius: int, sigma: float) -> np.ndarray:
    return streak(image, radius, sigma, draws.between("angle", -45, 45))


def zoom_blur(image: np.ndarray, draws: Draws, count: int, step: float) -> np.ndarray:
    step = (1 + step) - 1  # the original's np.arange drifts like this, which decides a tie at 1.25
    return mean_of_zooms(image, tuple(1 + k * step for k in range(count)))


@cache
def _soft_disc(radius: float, sigma: float) -> np.ndarray:
    """A quadrant of the defocus filter. Where the disc touches its border, the original's sums to more than 1."""
    half, blur = max(8, int(radius)), 2 if radius > 8 else 1
    rows, columns = np.ogrid[-half : half + 1, -half : half + 1]
    disc = rows**2 + columns**2 <= radius**2
    soft = np.pad(disc / disc.sum(), blur, "reflect")
    for _ in range(2):
        soft = np.transpose(sum(tap * soft[k : k + len(disc)] for k, tap in enumerate(bell(sigma, -blur, blur))))
    quadrant = np.where(soft > 1e-8, soft, 0)[half:, half:]
    reach = np.count_nonzero(quadrant[0])
    return quadrant[:reach, :reach].astype(np.float32, order="C")


@kernel
def _scatter(values: np.ndarray, offsets: np.ndarray, reach: int) -> None:
    """Overwrite each pixel with a neighbour. The authors call it a swap, but their code copies."""
    passes, height, width, _ = offsets.shape
    for k in range(passes):
        for r in range(height - reach, reach, -1):
            for step in range(width - 2 * reach):
                c = np.uint64(width - reach - step)
                to = 3 * (r * width + np.int64(c))
                origin = to + 3 * (offsets[k, r, c, 0] * width + offsets[k, r, c, 1])
                for channel in range(3):
                    values[np.uint64(to + channel)] = values[np.uint64(origin + channel)]
