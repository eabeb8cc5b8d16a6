"""What several commands ask of their arguments and of the environment."""

import tomllib
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import streams
from adapters.errors import AdaptersError

RUNNING = ("torch", "timm", "psutil", "pandas")
REPORTING = ("matplotlib", "jinja2", "pandas", "scipy", "textalloc")
FLAG_NAMES = {"domains": "--domain", "parts": "--with"}

Assignments = Annotated[
    list[str] | None, Option("--set", metavar="NAME=VALUE", help="Any other option. May be repeated.")
]
Folder = Annotated[Path, Argument(help="Every result.json below it is included.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Set aside a different result in --out.")]
Share = Annotated[str, Option("--part", metavar="I/N", help="Take only part I of N of the runs, counting from 1.")]
Jobs = Annotated[int, Option(min=1, max=256, help="Runs at once on each GPU, or on the CPU.")]
Metrics = Annotated[
    list[str] | None, Option("--metric", help="Such as online_acc, all_error or file.py:function. May be repeated.")
]


def require(*packages: str) -> None:
    if missing := [name for name in packages if not find_spec(name)]:
        raise AdaptersError(f"{missing[0]} is not installed. {streams.install_hint('adapters')}")


def paths(assignments: list[str] | None) -> dict[str, str]:
    given = pairs(assignments).items()
    return {name: path if path.startswith("hf://") else str(Path(path).expanduser().absolute()) for name, path in given}


def values(assignments: list[str] | None) -> dict[str, Any]:
    """Values as a recipe would have them; anything that is not TOML is a bare word."""

    def value(text: str) -> Any:
        try:
            return tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            return text

    return {name.replace("-", "_"): value(text) for name, text in pairs(assignments).items()}


def pairs(assignments: list[str] | None) -> dict[str, str]:
    if malformed := [text for text in assignments or [] if "=" not in text]:
        raise AdaptersError(f"{malformed[0]!r} is not of the form NAME=VALUE.")
    return {name.strip(): value.strip() for name, _, value in (text.partition("=") for text in assignments or [])}
