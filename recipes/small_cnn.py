"""The small CIFAR-100 network of the recipes under cpu/. Its weights are in ../shared/data."""

from torch import Tensor, nn


def block(inputs: int, outputs: int, pool: bool = False) -> nn.Sequential:
    pooling = [nn.MaxPool2d(2)] if pool else []
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), *pooling, nn.BatchNorm2d(outputs), nn.ReLU()
    )


class SmallCnn(nn.Sequential):
    def __init__(self) -> None:
        super().__init__(
            block(3, 32, pool=True),
            block(32, 64, pool=True),
            block(64, 64),
            block(64, 128, pool=True),
            block(128, 192),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(192, 100),
        )

    def forward(self, images: Tensor) -> Tensor:
        return super().forward((images - 0.5) / 0.5)
