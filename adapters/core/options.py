"""What can be set on a method, and the facts that its defaults follow."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    field_validator,
    model_validator,
)

Family = Literal["imagenet", "cifar", "domainnet"]
TopLayers = NonNegativeInt | Literal["named"] | None  # see `Learner.lower_affines`
SavedFile = Annotated[Path | None, Field(exclude=True)]  # a run's key has its contents, not its path

BATCH_SIZES: dict[Family, int] = {"imagenet": 64, "cifar": 200, "domainnet": 128}


class OptionGroup(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Options(OptionGroup):
    precision: Literal["fp32", "bf16"] = "fp32"
    compile: bool = False
    seed: int = 0
    family: Family | None = None  # whose published settings to follow; by default, judged from the input
    batch_size: int | None = Field(None, ge=1)  # by default, that of the first batch
    cir: float | None = Field(None, exclude=True)  # the share of classes that the stream shows, for defaults to follow

    # How the work is done (docs/explanation/speed.md). They do not tell one method's results from another's
    save_memory: bool | None = Field(None, exclude=True)  # by default, on a CPU only
    shortcuts: bool = Field(True, exclude=True)
    cuda_graph: bool = Field(False, exclude=True)

    # What cannot be found out by running the model
    head_name: str | None = None
    logits_at: int | str | None = None
    input_mean: tuple[float, ...] | None = None  # if the caller has normalised the images
    input_std: tuple[PositiveFloat, ...] | None = None
    kept_outputs: tuple[int, ...] | None = Field(None, exclude=True)  # a result records them on their own

    @model_validator(mode="after")
    def _both_or_neither(self) -> Self:
        if (self.input_mean is None) != (self.input_std is None):
            raise ValueError("give input_mean and input_std together")
        return self


class LearnerOptions(Options):
    optimizer: Literal["sgd", "adam"] = "sgd"
    lr: float = Field(2.5e-4, ge=0)
    momentum: float = Field(0.9, ge=0, lt=1)
    nesterov: bool = False
    variant: Literal["ours", "authors"] = "ours"  # whether to follow the code of Weerasinghe et al. where it differs

    @field_validator("optimizer", mode="before")
    @classmethod
    def _any_case(cls, name: Any) -> Any:
        return name.lower() if isinstance(name, str) else name


@dataclass(frozen=True)
class Setting:
    family: Family
    transformer: bool
    classes: int
    batch_size: int
    cir: float | None
    authors: bool = False  # whether the variant is theirs

    @property
    def e0(self) -> float:
        """The usual bound on a reliable sample's entropy."""
        return 0.4 * math.log(self.classes)

    @property
    def optimizer(self) -> dict[str, Any]:
        """TENT's published optimiser, which EATA, SAR and DeYO start from."""
        if self.authors and (self.transformer or self.family != "cifar"):
            return {"lr": 1e-3 if self.transformer else 2.5e-4, "nesterov": True}
        if self.transformer:
            return {"lr": 1e-3 * self.batch_size / 64}
        if self.family == "cifar":
            return {"optimizer": "adam", "lr": 1e-3}
        return {"lr": 2.5e-4 * min(1, self.batch_size / 32), "nesterov": self.family == "domainnet"}


def family_of(classes: int, image_size: tuple[int, ...]) -> Family:
    return "cifar" if min(image_size) < 64 else "domainnet" if classes == 126 else "imagenet"
