"""The `streams` command."""

from streams.console import run_command
from streams.errors import require


def main() -> None:
    run_command(lambda: require("streams.cli.commands", "build").app())
