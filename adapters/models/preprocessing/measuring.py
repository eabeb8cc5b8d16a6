"""A library's preprocessing as tensor operations. It is measured, since every library describes it in its own words."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from adapters.errors import AdaptersError, reported_as
from adapters.models.preprocessing.normalized import Channels, Frame, Normalized, Size

Pipeline = Callable[[Image.Image], Tensor]  # from an RGB image to the network's input

ROUNDING = 2 / 255  # libraries resize in 8 bits, along one axis after the other
TOLERANCE = 0.02  # of the logits' range
_MODES = ("bicubic", "bilinear", "nearest-exact")
_CHANNEL_ORDERS: dict[tuple[int, ...], Channels] = {(0, 1, 2): "rgb", (2, 1, 0): "bgr", (0,): "grey"}


@torch.no_grad()
def behind(pipeline: Pipeline, network: nn.Module, architecture: str, mean: Any, std: Any) -> Normalized:
    """`mean` and `std` are the stated ones. They are kept if the pipeline bears them out, as they have more digits."""
    with reported_as(f"The preprocessing of {architecture} fails."):
        black, white, orange = (pipeline(Image.new("RGB", (96, 96), c)) for c in ("black", "white", "#ff8000"))
        resizes = pipeline(Image.new("RGB", (104, 104))).shape == black.shape
    low, high, tint = (_middle(image) for image in (black, white, orange))
    channels = _CHANNEL_ORDERS.get(tuple(((tint - low) / (high - low)).argsort(descending=True).tolist()), "rgb")
    measured = torch.stack([-low, torch.ones_like(low)]) / (high - low)
    if not _bears_out(measured, mean, std):
        mean, std = ([float(f"{value:.7g}") for value in row] for row in measured.tolist())
    model = Normalized(network, mean, std, architecture, channels=channels)
    if resizes:
        size = black.shape[1], black.shape[2]
        model.frame = _frame(lambda grey: _pixels(model, _through(pipeline, grey.expand(-1, 3, -1, -1)))[:, :1], size)
    return model


@torch.no_grad()
def check(model: Normalized, pipeline: Pipeline, size: Size, own: Callable[[Tensor], Tensor] | None = None) -> None:
    """Refuse a model whose logits are not its library's. `own` gives the first of those, if we rebuilt the network."""
    images, name = _made_up(3, 3, size, seed=1), model.description["architecture"]
    theirs, ours = _through(pipeline, images), _always_framed(model, images)
    if ours.shape != theirs.shape:
        shapes = ["×".join(map(str, inputs.shape[1:])) for inputs in (theirs, ours)]
        raise _unlike(name, f"in size: it gives the network {shapes[0]}, and we would give {shapes[1]}")
    is_same = bool((_pixels(model, ours) - _pixels(model, theirs)).abs().max() <= ROUNDING)
    if is_same and own is None:  # one network on one input
        return
    wanted = own(theirs) if own else _logits(model.network(theirs))
    got = _logits(model.network(theirs if is_same else ours))[:, : wanted.shape[1]]
    if not (gap := (got - wanted).abs().max()) <= TOLERANCE * (wanted.max() - wanted.min()):
        flat = images[:, :, :1, :1].expand_as(images)
        colours = _pixels(model, _always_framed(model, flat)) - _pixels(model, _through(pipeline, flat))
        step = "resizing or cropping" if _middle(colours[0]).abs().max() <= ROUNDING else "the scaling of colours"
        raise _unlike(name, f"in {'the network' if is_same else step}: the logits differ by up to {gap:.3g}")


def _unlike(name: str, where: str) -> AdaptersError:
    return AdaptersError(
        f"The library of {name} differs from us {where}.\n"
        "Give the model as file.py:factory, with that step in its forward."
    )


def _frame(through: Callable[[Tensor], Tensor], size: Size) -> Frame:
    """A ramp shows how much is cropped. Of the frames that crop about so much, a texture picks the closest."""
    scaled = []
    for axis, side in enumerate(size):
        ramp = torch.linspace(0, 1, side).view((-1, 1) if axis == 0 else (1, -1)).expand(1, 1, *size)
        shown = through(ramp)[0, 0].select(1 - axis, size[1 - axis] // 2)
        inner = slice(side // 8, side - side // 8)
        share = float(shown[inner].std() / torch.linspace(0, 1, side)[inner].std())
        scaled.append(round(side / share) if share > 0.25 else side)
    textures = [_made_up(1, 1, shape, seed=0) for shape in (size, (size[0] * 3 // 4, size[1] * 5 // 4))]
    pairs = [(texture, through(texture)) for texture in textures]
    pairs = [(texture, wanted) for texture, wanted in pairs if wanted.shape[2:] == size]

    def error(frame: Frame) -> float:
        return sum(float((frame.cut(texture) - wanted).abs().mean()) for texture, wanted in pairs)

    near = [(max(size[0], scaled[0] + step), max(size[1], scaled[1] + step)) for step in (0, -1, 1)]
    choices = product(near, _MODES[:1], (True, False), (True, False))
    best = min((Frame(size, *choice) for choice in choices), key=error)
    return min((Frame(size, best.scaled, mode, best.keeps_aspect, best.rounds) for mode in _MODES), key=error)


def _made_up(count: int, channels: int, size: Size, seed: int) -> Tensor:
    """Blotches a few pixels wide, in 8 bits."""
    shape = count, channels, size[0] // 4 + 2, size[1] // 4 + 2
    coarse = 0.1 + 0.8 * torch.rand(shape, generator=torch.Generator().manual_seed(seed))
    return (255 * F.interpolate(coarse, size, mode="bilinear")).round() / 255


def _through(pipeline: Pipeline, images: Tensor) -> Tensor:
    arrays = (255 * images).round().byte().permute(0, 2, 3, 1).contiguous().numpy()
    return torch.stack([pipeline(Image.fromarray(array)) for array in arrays]).float()


def _always_framed(model: Normalized, images: Tensor) -> Tensor:
    return model.coloured(model.frame.cut(images) if model.frame else images)


def _bears_out(measured: Tensor, mean: Any, std: Any) -> bool:
    fits = all(isinstance(values, Sequence) and len(values) == measured.shape[1] for values in (mean, std))
    return fits and torch.allclose(measured, torch.tensor([mean, std]).double(), atol=1e-5)


def _pixels(model: Normalized, inputs: Tensor) -> Tensor:
    return inputs * model.std + model.mean


def _middle(image: Tensor) -> Tensor:
    return image[:, image.shape[1] // 2, image.shape[2] // 2].double()


def _logits(output: Any) -> Tensor:
    return getattr(output, "logits", output)
