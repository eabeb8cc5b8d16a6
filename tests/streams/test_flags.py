"""Flags that follow from a model's fields."""

from pathlib import Path
from typing import Annotated, Literal

import pytest
import typer
from pydantic import BaseModel, Field, PositiveFloat
from typer.testing import CliRunner

from streams import with_flags


class Run(BaseModel):
    place: str
    model: str = Field(description="The model's name.")
    weights: Path | None = None
    batch_size: int = Field(64, description="Images at once.")
    precision: Literal["fp32", "bf16"] = "fp32"
    drift: bool = False
    keep: bool = True
    mask: bool | None = None
    domains: tuple[str, ...] = ()
    options: dict = {}


class Method(BaseModel):
    lr: PositiveFloat | None = None
    momentum: float = 0.9


def invoke(line):
    app, seen = typer.Typer(add_completion=False, rich_markup_mode=None), {}

    @app.command()
    @with_flags(Run, skip=["options"], names={"domains": "--domain"})
    @with_flags(Method, only=["lr"])
    def run(place: Annotated[str, typer.Argument()], *, out: Path | None = None, **given):
        seen.update(given, place=place, out=out)

    return CliRunner().invoke(app, line), seen


@pytest.mark.parametrize(
    ("line", "given"),
    [
        ("", {}),
        ("--weights w --batch-size 64 --lr 1e-3", {"weights": Path("w"), "batch_size": 64, "lr": 0.001}),
        ("--drift --no-keep --no-mask", {"drift": True, "keep": False, "mask": False}),
        ("--keep --mask --precision bf16", {"keep": True, "mask": True, "precision": "bf16"}),
        ("--domain fog --domain snow --out o", {"domains": ["fog", "snow"], "out": Path("o")}),
    ],
)
def test_the_command_gets_what_was_typed_and_no_more(line, given):
    assert invoke(f"here --model m {line}")[1] == {"place": "here", "model": "m", "out": None} | given


@pytest.mark.parametrize("line", ["", "--model m --no-drift", "--model m --options x", "--model m --momentum 0"])
def test_a_required_field_is_needed_and_one_left_out_has_no_flag(line):
    result, seen = invoke(f"here {line}")
    assert (result.exit_code, seen) == (2, {})


def test_help_has_descriptions_defaults_and_choices():
    text = " ".join(invoke("--help")[0].output.split())
    for part in ["The model's name.", "Images at once. [default: 64]", "[fp32|bf16]", "--keep / --no-keep"]:
        assert part in text
