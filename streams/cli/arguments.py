"""Arguments that several commands take."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from streams.errors import StreamsError

Location = Annotated[str, Argument(metavar="BENCHMARK", help="A benchmark folder, or hf://datasets/user/repo.")]
Domains = Annotated[list[str] | None, Option("--domain", help="Only this domain. May be repeated.")]
RepoId = Annotated[str, Argument(help="A dataset repository on the Hugging Face Hub: user/repo.")]
Out = Annotated[Path, Option(help="The folder to write.")]
Source = Annotated[list[str] | None, Option(help="Released or clean images: a path, or hf://datasets/user/repo.")]
Labels = Annotated[list[Path] | None, Option(help="A flat folder's label file, or the folder of DomainNet's lists.")]
Split = Annotated[str | None, Option(help="The split to take, or all. [default: validation, else test]")]
FirstLabel = Annotated[int, Option(min=0, help="The number that the source's labels count from.")]
Workers = Annotated[int | None, Option(min=1, max=512, help="[default: all cores]")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace a different benchmark in --out.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Download missing data without asking.")]


def reading(source: Source, domains: Domains, labels: Labels, split: Split, first_label: int) -> dict[str, Any]:
    """The arguments of `build` that say what to read. `--domain NAME=PATH` stands in for `--source`."""
    one = _once("--source", source, "For several domains, write --domain NAME=PATH for each")
    pairs = [given.partition("=")[::2] for given in domains or () if "=" in given]
    if pairs and one:
        raise StreamsError("Give either --source or --domain NAME=PATH, not both.")
    if len(dict(pairs)) < len(pairs) or not all(map(all, pairs)):
        raise StreamsError("Each --domain NAME=PATH needs a name of its own, and a path.")
    label_file = _once("--labels", labels, "Give it once")
    return {"source": dict(pairs) or one, "labels": label_file, "split": split, "first_label": first_label}


def _once(flag: str, values: list[Any] | None, remedy: str) -> Any:
    """Of a repeated option, the parser would keep the last and say nothing."""
    if values and len(values) > 1:
        raise StreamsError(f"{flag} is given {len(values)} times. {remedy}.")
    return values[0] if values else None


def ask(question: str) -> bool:
    try:
        return typer.confirm(question, err=True)
    except typer.Abort:  # no one is there to answer
        print(file=sys.stderr)
        return False
