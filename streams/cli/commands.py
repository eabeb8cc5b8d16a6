"""The commands."""

import csv
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from streams.building import builder
from streams.cli import arguments as shared
from streams.cli import describing
from streams.console import say
from streams.datasets import BUILT_IN, locate, open_dataset
from streams.errors import StreamsError
from streams.flags import with_flags
from streams.hub import publishing, pulling, rebuilding
from streams.hub.opening import load
from streams.interop import exporting
from streams.interop import preview as drawing
from streams.plan.settings import SHIFTS, Options, Settings
from streams.store import verification

app = Typer(
    help="Build, check and share benchmarks for test-time adaptation.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.command()
@with_flags(Settings, skip=["domains", "base"])
@with_flags(Options)  # so that those of single scenarios and protocols come last
def build(
    dataset: Annotated[str, Argument(help=f"{', '.join(BUILT_IN)}, or file.py:DATASET.")],
    source: shared.Source = None,
    corruption: Annotated[list[str] | None, Option(help="May be repeated. [default: the usual 15]")] = None,
    domain: Annotated[list[str] | None, Option(help="A natural domain, as NAME or NAME=PATH. May be repeated.")] = None,
    *,
    labels: shared.Labels = None,
    split: shared.Split = None,
    first_label: shared.FirstLabel = 0,
    out: Annotated[Path | None, Option(help="[default: named after the settings]")] = None,
    workers: shared.Workers = None,
    dry_run: Annotated[bool, Option("--dry-run", help="State the size, and stop.")] = False,
    overwrite: shared.Overwrite = False,
    yes: shared.Yes = False,
    **given: Any,
) -> None:
    """Build a benchmark."""
    rows = csv.reader(given.get("classes", ()), skipinitialspace=True)
    given["classes"] = [name.strip() for row in rows for name in row if name.strip()]
    natural = [name.strip() for names in domain or () for name in names.partition("=")[0].split(",")]
    given["domains"] = [name.strip() for names in corruption or () for name in names.split(",")] + natural
    if set(natural) - set(SHIFTS) and open_dataset(locate(dataset)).takes_any_domains:
        given.setdefault("own_domains", True)
    given |= shared.reading(source, domain, labels, split, first_label)
    if dry_run:
        with builder.prepare(builder.parse_request(dataset, **given)) as planned:
            print(planned.summary())
        return
    built = builder.build(dataset, out, workers=workers, overwrite=overwrite, download=yes or shared.ask, **given)
    print(f"Built {out or built.path.name}, fingerprint {built.fingerprint}.")
    say(f"Cite it as {built.identifier}.")


@app.command()
def inspect(benchmark: shared.Location, as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False) -> None:
    """Describe a benchmark, from its manifest alone."""
    describing.describe_benchmark(load(benchmark).manifest, as_json)


@app.command()
def verify(benchmark: shared.Location, domain: shared.Domains = None) -> None:
    """Check hashes, counts, disjointness and balance."""
    loaded = load(benchmark, domains=domain)
    verification.verify(loaded)
    print(f"OK: {len(loaded.domains)} domain(s) of {loaded.fingerprint} are whole and follow the protocol.")
    if not (protocol := loaded.manifest.settings.chosen_protocol).holds_out:
        print(protocol.scoring())


@app.command()
def preview(
    benchmark: shared.Location, out: Annotated[Path, Option(help="A .png file.")], domain: shared.Domains = None
) -> None:
    """Draw a contact sheet, the class histogram, and class against position."""
    drawing.preview(load(benchmark, domains=domain), out)
    print(f"Wrote {out}.")


@app.command()
def publish(
    benchmark: shared.Location,
    repo_id: shared.RepoId,
    gated: Annotated[bool, Option("--gated", help="Readers must accept the terms, and you approve each.")] = False,
    public: Annotated[bool, Option("--public", help="Anyone may see the repository. [default: private]")] = False,
    manifest_only: Annotated[bool, Option("--manifest-only", help="No pixels: readers use rebuild.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a different benchmark or card there.")] = False,
) -> None:
    """Verify a benchmark and put it on the Hub."""
    location = publishing.publish(
        benchmark, repo_id, public=public, gated=gated, manifest_only=manifest_only, overwrite=overwrite
    )
    print(f"Published {location}")


@app.command()
def pull(
    repo_id: shared.RepoId,
    out: shared.Out,
    revision: Annotated[str | None, Option(help="A branch, tag or commit. [default: main]")] = None,
    domain: shared.Domains = None,
    overwrite: shared.Overwrite = False,
) -> None:
    """Download a benchmark from the Hub, checking every hash."""
    pulled = pulling.pull(repo_id, out, revision=revision, domains=domain, overwrite=overwrite)
    held, total = len(pulled.domains), len(pulled.manifest.domains)
    print(f"{out} holds {held} of {total} domain(s), fingerprint {pulled.fingerprint}.")


@app.command()
def rebuild(
    manifest: Annotated[str, Argument(help="A manifest.json, its folder, or hf://datasets/user/repo.")],
    out: shared.Out,
    source: shared.Source = None,
    labels: shared.Labels = None,
    split: shared.Split = None,
    first_label: shared.FirstLabel = 0,
    domain: Annotated[list[str] | None, Option(metavar="NAME=PATH", help="A domain's source. May be repeated.")] = None,
    dataset: Annotated[str | None, Option(help="For a dataset of your own: file.py:DATASET.")] = None,
    workers: shared.Workers = None,
    overwrite: shared.Overwrite = False,
    yes: shared.Yes = False,
) -> None:
    """Make a published benchmark from your own copy of its source, or name what differs."""
    if not all("=" in given for given in domain or ()):
        raise StreamsError("A benchmark is rebuilt whole. Here --domain takes NAME=PATH.")
    given = shared.reading(source, domain, labels, split, first_label)
    given["download"] = yes or shared.ask
    rebuilt = rebuilding.rebuild(manifest, out, dataset=dataset, workers=workers, overwrite=overwrite, **given)
    print(f"Rebuilt {out}, fingerprint {rebuilt.fingerprint}: every image is identical to the published one.")


@app.command()
def export(
    benchmark: shared.Location,
    format: Annotated[str, Option(help=", ".join(exporting.FORMATS))],
    out: Annotated[Path, Option(help="A new or empty folder.")],
    domain: shared.Domains = None,
) -> None:
    """Write a benchmark in the other shard layout, as image lists, or as CIFAR-C style arrays."""
    loaded = load(benchmark, domains=domain)
    out = exporting.export(loaded, out, format=format)
    print(f"Exported {out}, fingerprint {(load(out) if format in exporting.LAYOUTS else loaded).fingerprint}.")
    if format == "cifar":
        say("Load each part in turn with severity=1. That selects the only block, whatever the images' severity.")


@app.command("list")
def list_all() -> None:
    """Show the datasets, with those of installed packages, and the corruptions, scenarios and protocols."""
    describing.describe_choices()
