"""What several commands ask of their arguments and of the environment."""

import tomllib
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import streams
from adapters.errors import AdaptersError
from adapters.runs.speed.owner import import_runner

RUNNING = ("torch", "timm", "psutil", "pandas")
REPORTING = ("matplotlib", "jinja2", "pandas", "scipy", "textalloc")

Assignments = Annotated[
    list[str] | None, Option("--set", metavar="NAME=VALUE", help="Any other option. May be repeated.")
]


def require(*packages: str) -> None:
    if missing := [name for name in packages if not find_spec(name)]:
        raise AdaptersError(f"{missing[0]} is not installed. {streams.install_hint('adapters')}")
    if "torch" in packages:
        import_runner()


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
