"""`streams build`."""

import csv
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from streams.building.builder import parse_settings, prepare
from streams.cli.arguments import FirstLabel, Labels, Overwrite, Source, Split, Workers, Yes, asker, once, sources
from streams.console import say
from streams.corruptions import CONSTANTS
from streams.datasets import locate, open_record
from streams.plan.settings import DATASETS, SCENARIOS, SHIFTS

commands = typer.Typer()


@commands.command()
def build(
    dataset: Annotated[str, Argument(help=f"{', '.join(DATASETS)}, or file.py:DATASET.")],
    source: Source = None,
    labels: Labels = None,
    split: Split = None,
    first_label: FirstLabel = 0,
    cir: Annotated[float | None, Option(help="The share of classes that the stream shows. [default: 0.1]")] = None,
    classes: Annotated[list[str] | None, Option(help="The visible classes, by name or label: A,B.")] = None,
    class_set: Annotated[str | None, Option(help="The visible classes, as a named set such as dogs_100.")] = None,
    select: Annotated[
        str | None, Option(help="How --cir chooses: random, related, or the authors' lists. [default: by --protocol]")
    ] = None,
    protocol: Annotated[str, Option(help="strict holds images out; authors is the paper's own code.")] = "strict",
    severity: Annotated[int, Option(help="1 to 5.")] = 5,
    corruption: Annotated[list[str] | None, Option(help="May be repeated. [default: the usual 15]")] = None,
    domain: Annotated[list[str] | None, Option(help="A natural domain, as NAME or NAME=PATH. May be repeated.")] = None,
    own_domains: Annotated[
        bool | None,
        Option(help="For folder: whether the top folders, or a domain column, are domains.", show_default=False),
    ] = None,
    constants: Annotated[
        str | None, Option(help=f"Of the corruptions: {', '.join(CONSTANTS)}. [default: by size]")
    ] = None,
    seed: int = 0,
    oversample: Annotated[float | None, Option(help="Stream length over source size. [default: 3]")] = None,
    length: Annotated[int | None, Option(help="Positions per domain, in place of --oversample.")] = None,
    holdout: Annotated[float, Option(help="The share of each class that is held out.")] = 0.2,
    score_only: Annotated[
        str | None, Option(metavar="GLOB", help="Under the authors' protocol, score only the images named so.")
    ] = None,
    layout: Annotated[str, Option(help="sequence stores every position, compact each image once.")] = "sequence",
    scenario: Annotated[str, Option(help=", ".join(SCENARIOS))] = "paper",
    concentration: Annotated[float | None, Option(help="For dirichlet. [default: 0.1]")] = None,
    imbalance: Annotated[float | None, Option(help="For long_tailed (100) and online_imbalance (500000).")] = None,
    phases: Annotated[int | None, Option(help="For rotating. [default: until every class has had a turn]")] = None,
    size: Annotated[int | None, Option(help="For folder: resize and crop to this side.")] = None,
    out: Annotated[Path | None, Option(help="[default: named after the settings]")] = None,
    workers: Workers = None,
    dry_run: Annotated[bool, Option("--dry-run", help="State the size, and stop.")] = False,
    overwrite: Overwrite = False,
    yes: Yes = False,
) -> None:
    """Build a benchmark."""
    names = next(csv.reader([once("--classes", classes, "Write them as A,B") or ""], skipinitialspace=True), [])
    places = sources(source, domain)
    natural = [name.strip() for given in domain or () for name in given.partition("=")[0].split(",")]
    record = open_record(locate(dataset))
    if own_domains is None and set(natural) - set(SHIFTS) and record.takes_any_domains:
        own_domains = True
    settings = parse_settings(
        dataset,
        places,
        own_domains=own_domains,
        constants=constants,
        cir=cir,
        classes=[name.strip() for name in names if name.strip()],
        class_set=class_set,
        select=select,
        protocol=protocol,
        severity=severity,
        domains=[name.strip() for given in corruption or () for name in given.split(",")] + natural,
        seed=seed,
        oversample=oversample,
        length=length,
        holdout=holdout,
        score_only=score_only,
        layout=layout,
        scenario=scenario,
        concentration=concentration,
        imbalance=imbalance,
        phases=phases,
        size=size,
    )
    folder, ask = (None, None) if dry_run else (out or Path(settings.slug), asker(yes))
    with prepare(settings, folder, places, once("--labels", labels), split, ask, first_label) as planned:
        (print if dry_run else say)(planned.summary())
        if not dry_run:
            out = out or Path(planned.description.settings.slug)  # the source may have brought its own domains
            built = planned.write(out, workers, overwrite)
            print(f"Built {out}, fingerprint {built.fingerprint}.")
            say(f"Cite it as {built.identifier}.")
