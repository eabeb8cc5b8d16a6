"""A model as its library gives it, before it meets a benchmark."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from torch import Tensor, nn

from adapters.models.loading.training import Training
from adapters.models.preprocessing.measuring import Pipeline


@dataclass
class Opened:
    module: nn.Module
    pipeline: Pipeline | None = None  # the library's own preprocessing, which ours is checked against
    own_logits: Callable[[Tensor], Tensor] | None = None  # the library's own network, if `module` holds another
    # stated: by the weights' own files. assumed: from the weights that they started from. ignored: by the papers
    size_is: Literal["stated", "assumed", "ignored"] = "stated"
    training: Training = field(default_factory=Training)
    class_names: Sequence[str] | None = None  # of its outputs, as the library has them
    is_prompted: bool = False  # whether it was made for the benchmark's classes
    folder: Path | None = None
    settings: str = ""  # whatever decides its outputs, beside its tensors and its name
