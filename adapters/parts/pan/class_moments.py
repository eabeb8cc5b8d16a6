"""How each class moves the inputs of a model's BatchNorms, measured once on labelled source images."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from os import PathLike
from pathlib import Path
from typing import Any, Self

import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor

import streams
from adapters.core import Batches, Network
from adapters.core.statistics import Layer, Moments, Stored, image_moments
from adapters.errors import AdaptersError
from adapters.models.tensor_files import read_tensors


@dataclass(frozen=True, eq=False)
class ClassMoments:
    """K is the number of classes, and C that of the channels of all layers, end to end."""

    offsets: Tensor  # K×C: a class's mean, less that of all classes
    spreads: Tensor  # K×C: its second moment about the mean of all classes
    trust: Tensor  # K: the share of the above that was measured. The rest is that of an average class
    outputs: Tensor  # K: the model's numbers for the classes
    stored_means: Tensor  # C: they tell one model from another

    @classmethod
    @torch.no_grad()
    def measure(cls, network: Network, batches: Batches, outputs: Tensor) -> Self:
        """`network` is given another rule, so it must serve nothing else."""
        network.normalise_with(sums := _Sums(network))
        counts = torch.zeros(network.classes, device=network.device)
        with network.eager():
            for images, labels in batches:
                assert labels is not None
                network(images, labels=labels)
                counts += labels.bincount(minlength=network.classes)
        first, second = torch.cat(list(sums.by_layer.values()), 2) / counts.clamp(min=1)[:, None]
        centre = first[counts > 0].mean(0)
        spreads = (second - 2 * centre * first + centre.square()).clamp(min=0)
        trust = counts / (counts + 1)  # one image says about as much about itself as about its class
        spreads = spreads[counts > 0].mean(0).lerp(spreads, trust[:, None])
        return cls((first - centre) * trust[:, None], spreads, trust, outputs, _stored_means(network))

    @classmethod
    def read(cls, path: Path, network: Network, outputs: Tensor) -> Self:
        if not path.is_file():
            raise AdaptersError(f"There is no file of class statistics at {path}.")
        return cls.checked(read_tensors(path), network, outputs, str(path))

    @classmethod
    def checked(cls, tensors: Mapping[str, Tensor], network: Network, outputs: Tensor, origin: str) -> Self:
        if tensors.keys() != {field.name for field in fields(cls)}:
            raise AdaptersError(f"{origin} does not hold class statistics.")
        read, means = cls(**{n: t.to(network.device).float() for n, t in tensors.items()}), _stored_means(network)
        if read.stored_means.shape != means.shape or not torch.allclose(read.stored_means, means, 1e-2, 1e-4):
            raise AdaptersError(f"{origin} holds the class statistics of other weights. Measure them on this model.")
        if not torch.equal(read.outputs, outputs):
            raise AdaptersError(f"{origin} holds statistics for other classes than those that are scored here.")
        shape = len(outputs), len(means)
        fits = (read.offsets.shape, read.spreads.shape, read.trust.shape) == (shape, shape, shape[:1])
        if not fits or not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise AdaptersError(f"The class statistics in {origin} are damaged.")
        return read

    def tensors(self) -> dict[str, Tensor]:
        return asdict(self)

    def save(self, path: str | PathLike[str]) -> None:
        tensors = {name: tensor.cpu().contiguous() for name, tensor in self.tensors().items()}
        streams.write_atomically(Path(path), safetensors.torch.save(tensors))

    def under(self, prior: Tensor) -> Moments:
        """The mean, as an offset, and the variance of images that are drawn with this prior."""
        mean = prior @ self.offsets
        return mean, (prior @ self.spreads - mean.square()).clamp(min=0)


def _stored_means(network: Network) -> Tensor:
    return torch.cat([layer.stored[0] for layer in network.layers]).float()


class _Sums(Stored):
    """Each class's first and second moments, taken about the stored mean so that float32 holds them."""

    def __init__(self, network: Network) -> None:
        self.classes = network.classes
        self.by_layer: dict[Layer, Tensor] = {
            layer: torch.zeros(2, self.classes, len(layer.stored[0]), device=network.device) for layer in network.layers
        }

    def __call__(self, features: Tensor, layer: Any) -> Moments:
        rows, rest = divmod(len(features), len(layer.labels))  # a model may fold its tokens into the batch
        if rest:
            raise AdaptersError("A BatchNorm of this model sees a batch of another size, so its rows have no class.")
        mean, variance = image_moments(features)
        mean = mean - layer.stored[0]
        members = F.one_hot(layer.labels.repeat_interleave(rows), self.classes).T / rows
        with torch.autocast("cuda" if features.is_cuda else "cpu", enabled=False):
            self.by_layer[layer] += members @ torch.stack([mean, variance + mean.square()]).float()
        return layer.stored
