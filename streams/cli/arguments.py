"""Arguments that several commands take."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

Location = Annotated[str, Argument(metavar="BENCHMARK", help="A benchmark folder, or hf://datasets/user/repo.")]
Domains = Annotated[list[str] | None, Option("--domain", help="Only this domain. May be repeated.")]
Source = Annotated[str | None, Option(help="Released or clean images: a path, or hf://datasets/user/repo.")]
Labels = Annotated[Path | None, Option(help="The label file of a flat folder, or the folder of DomainNet's lists.")]
Split = Annotated[str | None, Option(help="The split of a Hub or Parquet source. [default: validation, else test]")]
Workers = Annotated[int | None, Option(min=1, max=512, help="[default: all cores]")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace a different benchmark in --out.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Download missing data without asking.")]


def asker(yes: bool) -> Callable[[str], bool]:
    def ask(question: str) -> bool:
        try:
            return yes or typer.confirm(question, err=True)
        except typer.Abort:  # no one is there to answer
            print(file=sys.stderr)
            return False

    return ask
