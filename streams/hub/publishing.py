"""Publishing a benchmark so that, wherever it is interrupted, the repository holds a whole one or none."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi

from streams.console import say
from streams.errors import StreamsError, some
from streams.hub.connection import persist
from streams.hub.contents import CLAIM, Claim, Contents
from streams.hub.opening import load
from streams.hub.remote import PREFIX, Snapshot, parse_address
from streams.store.benchmark import Benchmark
from streams.store.card import CARD, UNFINISHED_CARD, render_card
from streams.store.index import IMAGES, ORDER
from streams.store.manifest import MANIFEST, FileEntry
from streams.store.verification import verify

FILES_PER_COMMIT = 100  # the Hub's advice


class Access(NamedTuple):
    """Nothing is opened up unless asked for, and a gate is never removed."""

    public: bool
    gated: bool

    def __str__(self) -> str:
        visibility = "public" if self.public else "private"
        return f"{visibility}, gated" if self.gated else visibility


def publish(
    benchmark: Benchmark | str | PathLike[str],
    repo_id: str,
    *,
    public: bool = False,
    gated: bool = False,
    manifest_only: bool = False,
    overwrite: bool = False,
) -> str:
    """Verify `benchmark`, put it in the Hub's dataset repository `repo_id`, and return that commit's `hf://` address.

    A new repository is private unless `public` is true. With `gated`, readers accept the terms and you approve each.
    `manifest_only` sends no pixels, so readers use `rebuild`. `overwrite` replaces a different benchmark or card.
    """
    repo_id, revision = parse_address(repo_id)
    if revision:
        raise StreamsError(f"Publishing goes to the main branch. Give {repo_id} without a revision.")
    benchmark = benchmark if isinstance(benchmark, Benchmark) else load(benchmark)
    if len(benchmark.domains) < len(benchmark.manifest.domains):
        raise StreamsError("A benchmark is published whole. Load it without `domains`.")
    verify(benchmark)
    publication = Publication(benchmark, repo_id, Access(public, gated), not manifest_only, overwrite)
    return persist(repo_id, publication.run).location


@dataclass
class Publication:
    benchmark: Benchmark
    repo_id: str
    asked: Access
    pixels: bool
    overwrite: bool

    @cached_property
    def files(self) -> dict[str, FileEntry]:
        files = self.benchmark.manifest.files
        return {path: entry for path, entry in files.items() if self.pixels or not _is_shard(path)}

    def run(self) -> Snapshot:
        """Look at the repository, then send what it lacks. Starting again is therefore how to resume."""
        api = HfApi()
        api.create_repo(self.repo_id, repo_type="dataset", private=not self.asked.public, exist_ok=True)
        info = api.dataset_info(self.repo_id)
        found, contents = Access(not info.private, bool(info.gated)), Contents(Snapshot(self.repo_id, str(info.sha)))
        access = Access(found.public or self.asked.public, found.gated or self.asked.gated)
        if found.public and self.pixels and not self.asked.public:
            raise StreamsError(
                f"{self.repo_id} is {found}, and pixels stay private unless you pass --public.\n"
                "Choose another name, or pass --manifest-only, or --public (with --gated to approve each reader)."
            )
        replaceable = self._replaceable(contents)
        stale = replaceable - {*self.files, MANIFEST, CARD, CLAIM}
        if access.public and not found.public:
            self._refuse_exposure((contents.files.keys() - replaceable - {".gitattributes"}) | stale)
        if access.gated and not found.gated:
            api.update_repo_settings(self.repo_id, repo_type="dataset", gated="manual")
        snapshot = self._finish(self._send_files(contents, stale), access)
        if access.public and not found.public:
            api.update_repo_settings(self.repo_id, repo_type="dataset", private=False)
        say(f"{self.repo_id} is {access}." if access == found else f"{self.repo_id} is now {access}.")
        if access.gated and not access.public:
            say("No one can ask for access to a private repository. Add --public to let them.")
        return snapshot

    def _replaceable(self, contents: Contents) -> set[str]:
        obstacles = contents.in_the_way(self.benchmark.manifest)
        different = contents.claim and not contents.claim.is_for(self.benchmark.manifest)
        if (different or obstacles) and not self.overwrite:
            held = "a different benchmark" if different else f"its own {some(sorted(obstacles))}"
            raise StreamsError(f"{self.repo_id} holds {held}. Choose another name, or pass --overwrite.")
        return contents.ours | obstacles

    def _refuse_exposure(self, other_files: set[str]) -> None:
        """Making a repository public also opens its history, and whatever else its owner keeps in it."""
        ours = {entry.sha256 for entry in self.files.values()}
        stored = HfApi().list_lfs_files(self.repo_id, repo_type="dataset")
        earlier = {file.filename for file in stored if file.file_oid not in ours}
        if exposed := sorted(path for path in earlier | other_files if not path.endswith((IMAGES, ORDER))):
            raise StreamsError(
                f"Making {self.repo_id} public would also expose {some(exposed)}, which it or its history holds.\n"
                "Publish under a new name."
            )

    def _send_files(self, contents: Contents, stale: set[str]) -> Contents:
        missing = self._missing(contents)
        if not missing and not stale:
            return contents
        claim = Claim.of(self.benchmark.manifest).model_dump_json().encode()
        texts = contents.changed({CLAIM: claim, CARD: UNFINISHED_CARD.encode()})
        head = self._commit(contents.snapshot, "Begin publishing", texts, stale | (contents.files.keys() & {MANIFEST}))
        if removed := sum(map(_is_shard, stale)):
            say(
                f"Removed {removed} earlier shard(s). The history of {self.repo_id} keeps their pixels, readable by "
                "all who may read it. To be rid of them, delete the repository and publish again."
            )
        for start in range(0, len(missing), FILES_PER_COMMIT):
            batch = missing[start : start + FILES_PER_COMMIT]
            say(f"Sending files {start + 1} to {start + len(batch)} of {len(missing)}.")
            head = self._commit(head, "Add files", {path: self.benchmark.path / path for path in batch})
        return Contents(head)

    def _finish(self, contents: Contents, access: Access) -> Snapshot:
        if missing := self._missing(contents):
            raise StreamsError(
                f"{self.repo_id} did not take {some(missing)}. Check its .gitignore, then run the command again."
            )
        manifest = self.benchmark.manifest
        card = render_card(manifest, location=PREFIX + self.repo_id, pixels=self.pixels, gated=access.gated)
        texts = contents.changed({CARD: card.encode(), MANIFEST: manifest.dumps().encode()})
        claims = contents.files.keys() & {CLAIM}
        return self._commit(contents.snapshot, f"Publish {manifest.fingerprint}", texts, claims)

    def _missing(self, contents: Contents) -> list[str]:
        return [path for path, entry in self.files.items() if not contents.has_file(path, entry, self.benchmark.path)]

    def _commit(
        self, parent: Snapshot, message: str, add: Mapping[str, Path | bytes], delete: Collection[str] = ()
    ) -> Snapshot:
        if not add and not delete:
            return parent
        commit = HfApi().create_commit(
            self.repo_id,
            [*map(CommitOperationDelete, sorted(delete)), *map(CommitOperationAdd, add, add.values())],
            repo_type="dataset",
            commit_message=message,
            parent_commit=parent.commit,  # two publishers at once would otherwise mix their shards
        )
        return Snapshot(self.repo_id, commit.oid)


def _is_shard(path: str) -> bool:
    return path.endswith(".tar")
