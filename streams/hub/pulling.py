"""Downloading a benchmark into a folder of its own."""

import os
from collections.abc import Sequence
from pathlib import Path

from streams.console import say
from streams.hub.contents import Claim
from streams.hub.remote import RemoteBenchmark, Snapshot
from streams.store.benchmark import Benchmark
from streams.store.manifest import Manifest
from streams.store.workspace import Workspace


def pull(
    repo_id: str,
    out: str | os.PathLike[str],
    *,
    revision: str | None = None,
    domains: Sequence[str] | None = None,
    overwrite: bool = False,
) -> Benchmark:
    """Download the benchmark in the Hub's repository `repo_id` into the folder `out`, check it, and return it.

    `revision` names a branch, tag or commit. `domains` limits the download, and those that `out` already has stay.
    A different benchmark in `out` is replaced only with `overwrite`.
    """
    workspace = Workspace(Path(out).expanduser())
    workspace.existing()  # refuse someone's files before going online
    remote = RemoteBenchmark(repo_id, revision, domains)
    manifest = remote.manifest
    with workspace.open(manifest.content):
        existing = workspace.existing()
        same = existing and Claim.of(existing).is_for(manifest)
        if existing and not same and not overwrite:
            raise workspace.different()
        held = [domain.name for domain in manifest.domains if same and (workspace.out / domain.name).exists()]
        wanted = remote.domains if existing == manifest else remote.domains + held
        paths = [path for path in manifest.files if path.partition("/")[0] in wanted]
        if existing == manifest:
            paths = [path for path in paths if manifest.files[path].fault(workspace.out / path)]
            _download(remote.snapshot, manifest, paths, workspace)
            workspace.move_in(paths)  # a commit would first remove the domains that are already there
        else:
            _download(remote.snapshot, manifest, paths, workspace)
            workspace.commit(manifest)
    say(f"Pulled {remote.snapshot.location}.")
    return Benchmark(workspace.out, remote.domains + held)


def _download(snapshot: Snapshot, manifest: Manifest, paths: list[str], workspace: Workspace) -> None:
    """Leave exactly `paths` under the workspace's tree, each of them checked."""
    if absent := set(paths) - snapshot.listing().keys():
        raise snapshot.absent(min(absent))
    for path in manifest.files.keys() - set(paths):  # an interrupted pull may have asked for other domains
        (workspace.tree / path).unlink(missing_ok=True)
    workspace.require_space(sum(manifest.files[path].size for path in paths))
    snapshot.fetch(paths, lambda path: manifest.files[path].fault(workspace.tree / path), workspace.tree)
