"""The wrapper that lets every model take RGB in [0, 1]."""

from collections.abc import Sequence
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

Size = tuple[int, int]  # height, width
Channels = Literal["rgb", "bgr", "grey"]


class Frame(nn.Module):
    """Resizes images to `scaled`, or until they cover it, and keeps the middle `size` of them."""

    def __init__(
        self, size: Size, scaled: Size, mode: str = "bicubic", keeps_aspect: bool = True, rounds: bool = True
    ) -> None:
        super().__init__()
        self.size, self.scaled, self.mode, self.keeps_aspect = size, scaled, mode, keeps_aspect
        self.rounds = rounds  # libraries share an odd margin in two ways
        self.always = False  # whether images that have the size already are cropped as well

    def forward(self, images: Tensor) -> Tensor:
        if images.shape[2] == self.size[0] and images.shape[3] == self.size[1] and not self.always:
            return images
        return self.cut(images)

    def cut(self, images: Tensor) -> Tensor:
        height, width = images.shape[2], images.shape[3]
        rows, columns = self.scaled
        if self.keeps_aspect:
            rows, columns = max(rows, columns * height // width), max(columns, rows * width // height)
        smooth = self.mode != "nearest-exact"
        scaled = F.interpolate(images.float(), [rows, columns], mode=self.mode, antialias=smooth).clamp(0, 1)
        top, left = self._margin(rows - self.size[0]), self._margin(columns - self.size[1])
        return scaled[:, :, top : top + self.size[0], left : left + self.size[1]].to(images.dtype)

    def _margin(self, spare: int) -> int:
        return spare // 2 + (1 if self.rounds and spare % 4 == 3 else 0)  # to even, as Python rounds

    def extra_repr(self) -> str:
        return f"{self.size} of {self.scaled}, {self.mode}, keeps_aspect={self.keeps_aspect}, rounds={self.rounds}"


class Normalized(nn.Module):
    """A network behind its own preprocessing."""

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        network: nn.Module,
        mean: Sequence[float],
        std: Sequence[float],
        architecture: str,
        frame: Frame | None = None,
        channels: Channels = "rgb",
    ) -> None:
        super().__init__()
        self.network, self.frame, self.channels = network, frame, channels
        self.description: dict[str, Any] = {"architecture": architecture, "mean": list(mean), "std": list(std)}
        if channels != "rgb":
            self.description["channels"] = channels
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        output = self.network(self.prepared(images))
        return output if isinstance(output, Tensor) else getattr(output, "logits", output)

    def prepared(self, images: Tensor) -> Tensor:
        return self.coloured(images if self.frame is None else self.frame(images))

    def coloured(self, images: Tensor) -> Tensor:
        if self.channels == "bgr":
            images = images.flip(1)
        elif self.channels == "grey" and images.shape[1] == 3:
            images = 0.299 * images[:, :1] + 0.587 * images[:, 1:2] + 0.114 * images[:, 2:]
        return (images - self.mean) / self.std
