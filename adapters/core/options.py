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
    model_serializer,
    model_validator,
)

Family = Literal["imagenet", "cifar", "domainnet"]
TopLayers = NonNegativeInt | Literal["named"] | None  # see `Learner.lower_affines`
SavedFile = Annotated[Path | None, Field(exclude=True)]  # a run's key has its contents, not its path

ADJUSTMENT_KEYS = ("tau", "alpha", "warmup", "prior")
BATCH_SIZES: dict[Family, int] = {"imagenet": 64, "cifar": 200, "domainnet": 128}


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    precision: Literal["fp32", "bf16"] = "fp32"
    compile: bool = False
    seed: int = 0
    family: Family | None = None  # whose published settings to follow; by default, judged from the input
    batch_size: int | None = Field(None, ge=1)  # by default, that of the first batch

    # How the work is done, which docs/speed.md explains. They do not tell one method's results from another's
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


class PanSettings(BaseModel):
    model_config = Options.model_config

    window: int = Field(default=512, ge=1)  # how many images the running statistics reach back
    probe_depth: float = Field(default=0.4, ge=0, le=1)  # the probe has stored statistics beyond it
    feedback: float = Field(default=2.0, ge=0)  # the weight of pan's own outputs in the prior, beside the probe's 1
    gate: bool = True  # whether a stream that looks balanced is left unadjusted
    anchor: float = Field(default=0.25, ge=0, le=1)  # the share of stored statistics that deep layers always have
    overshoot: float = Field(
        default=0.5, ge=0
    )  # without class statistics, how far the last mean goes past the stored one


class LearnerOptions(Options):
    optimizer: Literal["sgd", "adam"] = "sgd"
    lr: float = Field(2.5e-4, ge=0)
    momentum: float = Field(0.9, ge=0, lt=1)
    nesterov: bool = False

    logit_adjustment: bool = False
    tau: float = Field(1.0, ge=0)
    alpha: float = Field(0.1, ge=0, lt=1)
    warmup: int = Field(0, ge=0)
    prior: Literal["prediction", "softmax", "oracle"] = "prediction"
    variant: Literal["ours", "authors"] = "ours"  # whose logit adjustment and optimiser; docs/protocol.md compares them

    pan: bool = False  # prior-adjusted statistics, in place of the method's own
    class_statistics: SavedFile = None
    pan_settings: PanSettings = Field(PanSettings(), exclude=True)  # given and shown one by one, as for pan itself

    @model_validator(mode="before")
    @classmethod
    def _gather_pans(cls, given: dict[str, Any]) -> dict[str, Any]:
        """A method's own option of the same name stays its own."""
        pans = {name: given[name] for name in PanSettings.model_fields if name in given.keys() - cls.model_fields}
        return {name: given[name] for name in given if name not in pans} | ({"pan_settings": pans} if pans else {})

    @model_serializer(mode="wrap")
    def _spread_pans(self, dump: Any) -> dict[str, Any]:
        own = dump(self)
        return own | {name: value for name, value in self.pan_settings if self.pan and name not in own}

    @model_validator(mode="after")
    def _only_with_pan(self) -> Self:
        given = [*self.pan_settings.model_fields_set, *(["class_statistics"] if self.class_statistics else [])]
        if given and not self.pan:
            raise ValueError(f"{min(given)} is for pan, so give pan=true as well")
        return self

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
    authors: bool = False  # whether to follow the code of the logit adjustment paper

    @property
    def warmup(self) -> int:
        """The paper's number of steps before logit adjustment begins. Its authors' scripts have none."""
        if self.authors:
            return 0
        return 300 if (self.cir or 0) > 0.1 else 100 if self.transformer else 0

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
