"""What a run is asked to do."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from adapters.errors import AdaptersError


class RunSpec(BaseModel):
    """The options of `adapters run`, under the same names. `options` holds the method's, such as `lr` and `tau`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    benchmark: str
    model: str
    weights: Path | None = None
    method: str
    la: bool = False
    options: dict[str, Any] = {}
    domains: tuple[str, ...] = ()
    batch_size: int | None = Field(None, ge=1)
    eval_points: int | None = Field(None, ge=1)  # by default, the benchmark's
    holdout_stats: Literal["holdout", "stream"] = "holdout"
    holdout_share: float | None = Field(None, gt=0, le=1)  # scored at each point but the first and the last
    trajectory: Path | None = None  # the folder of a run whose states are scored, in place of adapting
    clean_images: Path | None = None
    mask_outputs: bool | None = None  # by default, as the field scores the dataset
    drift: bool = False
    save_model: bool = False
    device: str = "auto"
    precision: Literal["fp32", "bf16"] = "fp32"
    compile: bool = False
    memory: float | None = Field(None, ge=0)  # GB of decoded images to keep on the device
    seed: int = 0
    record: bool = True  # keep every prediction
    tracker: str | None = None

    @classmethod
    def parse(cls, **given: Any) -> Self:
        """Whatever is not a field here is an option of the method."""
        given = {name: value for name, value in given.items() if value is not None}
        if "logit_adjustment" in given:
            given["la"] = given.pop("logit_adjustment")
        options = given.pop("options", {}) | {
            name: value for name, value in given.items() if name not in cls.model_fields
        }
        if clash := sorted(
            set(options) & {*cls.model_fields, "logit_adjustment", "cir", "visible_classes", "kept_outputs"}
        ):
            raise AdaptersError(f"{clash[0]} is not an option of the method. Use the run's own flag, if it has one.")
        if given.get("holdout_share") == 1:
            del given["holdout_share"]
        if {"input_mean", "input_std"} & set(options):
            raise AdaptersError("A run gives the model pixels in [0, 1]. Normalise them in the model's own forward.")
        try:
            return cls(**{name: value for name, value in given.items() if name in cls.model_fields}, options=options)
        except ValidationError as error:
            raise AdaptersError.invalid("run setting", error) from None
