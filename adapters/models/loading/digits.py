"""The small digit classifier of the demo, trained on the spot in a few seconds."""

from functools import cache
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import streams
from adapters.models.loading.checkpoints import load_weights
from adapters.models.loading.opened import Opened

EPOCHS, BATCH_SIZE = 5, 64


def digits(weights: Path | None) -> Opened:
    """The demo's two-layer network, trained on first use."""
    network = _network()
    if weights:
        load_weights(network, weights)
    else:
        network.load_state_dict(_trained())
    return Opened(network)


def _network() -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(3, 16, 5, stride=2, padding=2),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.Conv2d(16, 32, 5, stride=2, padding=2),
        nn.BatchNorm2d(32),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(32 * 7 * 7, 10),
    )


@cache
def _trained() -> dict[str, Tensor]:
    pixels, labels = map(torch.from_numpy, streams.training_digits())
    images = pixels.permute(0, 3, 1, 2) / 255
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # sums are split by thread, and every process of a sweep must get the same weights
    try:
        network = _network()
        optimizer = torch.optim.Adam(network.parameters())
        with torch.enable_grad():
            for _ in range(EPOCHS):
                for batch in torch.randperm(len(images)).split(BATCH_SIZE):
                    optimizer.zero_grad()
                    F.cross_entropy(network(images[batch]), labels[batch]).backward()
                    optimizer.step()
    finally:
        torch.set_num_threads(threads)
    return network.state_dict()
