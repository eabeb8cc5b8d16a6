"""Augmentations that run on the device: CoTTA's, of which one draw serves a whole batch, and DeYO's shuffled tiles."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.transforms.v2 import functional as vision

from adapters.core import Adapter
from adapters.core.inputs import require_pixels

NOISE = 0.005

_COLOUR_RANGES = {
    "brightness": (0.6, 1.4),
    "contrast": (0.7, 1.3),
    "saturation": (0.5, 1.5),
    "hue": (-0.06, 0.06),
    "gamma": (0.7, 1.3),
}


@dataclass(frozen=True)
class View:
    colour: list[tuple[str, float]]  # in the order applied
    angle: float  # degrees
    translate_xy: tuple[int, int]
    scale: float
    blur_sigma: float
    flip: bool

    @classmethod
    def draw(cls, height: int, width: int, generator: torch.Generator) -> "View":
        def uniform(low: float, high: float) -> float:
            return low + (high - low) * torch.rand((), generator=generator, device="cpu").item()

        order = torch.randperm(len(_COLOUR_RANGES), generator=generator, device="cpu")
        names = [list(_COLOUR_RANGES)[at] for at in order]
        return cls(
            colour=[(name, uniform(*_COLOUR_RANGES[name])) for name in names],
            angle=uniform(-15, 15),
            translate_xy=(round(uniform(-width, width) / 8), round(uniform(-height, height) / 8)),
            scale=uniform(0.9, 1.1),
            blur_sigma=uniform(0.001, 0.5),
            flip=uniform(0, 1) < 0.5,
        )

    def apply(self, images: Tensor, noise: Tensor | None) -> Tensor:
        """CoTTA's version, given standard normal `noise`; without it ROID's, which reflects and does not blur."""
        images = images.clamp(0, 1).contiguous()
        with torch.device("cpu"):  # where torchvision expects its constants to start
            for name, amount in self.colour:
                adjust = getattr(vision, f"adjust_{name}")
                images = adjust(images.clamp(1e-8, 1) if name == "gamma" else images, amount)
        if noise is None:
            images = self._warp(images, "reflection", margin=0)
        else:
            images = self._blur(self._warp(images, "border", margin=2))
        images = images.flip(3) if self.flip else images
        return (images if noise is None else images.add(noise, alpha=NOISE)).clamp(0, 1)

    def _warp(self, images: Tensor, padding: str, margin: int) -> Tensor:
        """The authors pad to twice the size, warp and crop. Sampling only the crop gives the same pixels."""
        height, width = images.shape[2:]
        x, y = (
            torch.arange(-margin, side + margin, device=images.device, dtype=images.dtype) - ((side - 1) / 2 + shift)
            for side, shift in zip((width, height), self.translate_xy, strict=True)
        )
        cos, sin = (f(math.radians(self.angle)) / self.scale for f in (math.cos, math.sin))
        columns, rows = cos * x + sin * y[:, None], cos * y[:, None] - sin * x
        grid = torch.stack([columns * (2 / (width - 1)), rows * (2 / (height - 1))], dim=2)
        # As channels of one image, the batch shares the work of finding each pixel's neighbours.
        warped = F.grid_sample(images.flatten(0, 1)[None], grid[None], padding_mode=padding, align_corners=True)
        return warped[0].unflatten(0, images.shape[:2])

    def _blur(self, images: Tensor) -> Tensor:
        """A 5×5 Gaussian, which uses up the margin of 2."""
        taps = [math.exp(-0.5 * (offset / self.blur_sigma) ** 2) for offset in range(-2, 3)]
        for axis in (2, 3):
            size = images.shape[axis] - 4
            blurred = images.narrow(axis, 2, size) / sum(taps)
            for start in (0, 1, 3, 4):
                if taps[start] > 1e-9:  # smaller weights change nothing, and as denormals they are very slow
                    blurred.add_(images.narrow(axis, start, size), alpha=taps[start] / sum(taps))
            images = blurred
        return images


def augment(images: Tensor, draws: torch.Generator, noise: torch.Generator | None = None) -> Tensor:
    """`draws` is on the CPU, and `noise`, for CoTTA's version, on the images' device."""
    view = View.draw(images.shape[2], images.shape[3], draws)
    return view.apply(images, torch.randn(images.shape, generator=noise, device=images.device) if noise else None)


def cotta_view(adapter: Adapter, images: Tensor, number: int = 0) -> Tensor:
    """One view of a batch, from the adapter's draws. As `view = cotta_view` in a class, it is a method."""
    if adapter.checks_inputs and "pixels" not in adapter.assembly.needs:
        require_pixels(images)
    return augment(images, adapter.generator(), adapter.generator(adapter.device))


def roid_view(adapter: Adapter, images: Tensor) -> Tensor:
    return augment(images, adapter.generator())


def shuffle_tiles(images: Tensor, permutations: Tensor, grid: int) -> Tensor:
    """Tile j of image i becomes its tile `permutations[i, j]`, counting row by row."""
    count, channels, *size = images.shape
    height, width = (side // grid for side in size)
    images = _resize(images, [height * grid, width * grid])
    tiles = images.reshape(count, channels, grid, height, grid, width).permute(0, 2, 4, 1, 3, 5).flatten(1, 2)
    tiles = tiles[torch.arange(count, device=images.device)[:, None], permutations]
    return _resize(tiles.unflatten(1, (grid, grid)).permute(0, 3, 1, 4, 2, 5).reshape(images.shape), size)


def _resize(images: Tensor, size: list[int]) -> Tensor:
    return images if list(images.shape[2:]) == size else F.interpolate(images, size, mode="bilinear", antialias=True)
