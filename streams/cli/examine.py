"""`streams inspect`, `verify` and `preview`."""

import json
from pathlib import Path
from typing import Annotated

import typer
from rich.filesize import decimal
from typer import Option

from streams.cli.arguments import Domains, Location
from streams.errors import some
from streams.hub.opening import load
from streams.interop import preview as drawing
from streams.store import verification
from streams.store.manifest import Manifest

commands = typer.Typer()


@commands.command()
def inspect(benchmark: Location, as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False) -> None:
    """Describe a benchmark, from its manifest alone."""
    manifest = load(benchmark).manifest
    size, visible = sum(record.size for record in manifest.files.values()), manifest.visible_classes
    if as_json:
        extra = {"standard": not manifest.nonstandard, "visible_classes": visible, "bytes": size}
        extra |= {"identifier": manifest.identifier, "images": manifest.provenance}
        print(json.dumps(manifest.model_dump(mode="json", exclude={"files"}) | extra, indent=1))
        return
    hidden = {"dataset", "domains", "classes"} | (set() if manifest.settings.corrupted else {"severity"})
    settings = manifest.settings.model_dump(exclude=hidden, exclude_none=True)
    rows = {
        "fingerprint": manifest.fingerprint,
        "cite": manifest.identifier,
        "dataset": manifest.settings.dataset,
        "source": f"non-standard: {'; '.join(manifest.nonstandard)}" if manifest.nonstandard else "standard",
        "images": f"{'×'.join(map(str, manifest.image_size))} {manifest.image_format}, {manifest.provenance}",
        "settings": ", ".join(f"{name} {value}" for name, value in settings.items()),
        "visible": f"{len(visible)} of {len(manifest.classes)}: {some((manifest.classes[v] for v in visible), 10)}",
        **_protocol_rows(manifest),
        "size": f"{decimal(size)} in {len(manifest.files)} files",
    }
    for name, value in rows.items():
        print(f"{name:<12} {''.join(c if c.isprintable() else '?' for c in value)}")  # a manifest may be a stranger's
    scored = "scored" if manifest.scored_every else "hold-out"
    width = max(len("domain"), *(len(domain.name) for domain in manifest.domains))
    print(f"\n{'domain':<{width}}  positions   distinct{scored:>11}  reset")
    for domain in manifest.domains:
        counts = "".join(f"{count:>11,}" for count in (domain.length, domain.distinct, domain.holdout))
        print(f"{domain.name:<{width}}{counts}  {'yes' if domain.reset else 'no'}")


def _protocol_rows(manifest: Manifest) -> dict[str, str]:
    if not manifest.scored_every:
        return {}
    return {
        "scoring": f"every {manifest.scored_every:,} positions. {manifest.scoring}",
        "authors'": f"not exactly: {'; '.join(manifest.departures)}" if manifest.departures else "their experiment",
    }


@commands.command()
def verify(benchmark: Location, domain: Domains = None) -> None:
    """Check hashes, counts, disjointness and balance."""
    loaded = load(benchmark, domains=domain)
    verification.verify(loaded)
    print(f"OK: {len(loaded.domains)} domain(s) of {loaded.fingerprint} are whole and follow the protocol.")
    if loaded.scored_every:
        print(loaded.manifest.scoring)


@commands.command()
def preview(benchmark: Location, out: Annotated[Path, Option(help="A .png file.")], domain: Domains = None) -> None:
    """Draw a contact sheet, the class histogram, and class against position."""
    drawing.preview(load(benchmark, domains=domain), out)
    print(f"Wrote {out}.")
