"""One commit of a dataset repository, and checked downloads from it."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

from huggingface_hub import HfApi, RepoFile
from huggingface_hub.errors import RemoteEntryNotFoundError

from streams.errors import StreamsError
from streams.hub.address import PREFIX, Address
from streams.hub.connection import persist
from streams.store.manifest import MANIFEST, Manifest

DOWNLOAD_THREADS = 4


class AbsentFile(StreamsError):
    """The commit has no file of that name."""


@dataclass(frozen=True)
class Snapshot:
    """Holds no client and no token, so it is safe to pickle."""

    repo_id: str
    commit: str

    @classmethod
    def pin(cls, address: Address) -> Self:
        resolve = partial(HfApi().resolve_revision, address.repo_id, repo_type="dataset", revision=address.revision)
        return cls(address.repo_id, persist(address.repo_id, resolve).resolved)

    @property
    def location(self) -> str:
        return f"{PREFIX}{self.repo_id}@{self.commit}"

    def listing(self) -> dict[str, RepoFile]:
        tree = partial(HfApi().list_repo_tree, self.repo_id, repo_type="dataset", revision=self.commit, recursive=True)
        return persist(self.repo_id, lambda: {entry.path: entry for entry in tree() if isinstance(entry, RepoFile)})

    def manifest_file(self) -> Path:
        """The manifest in the Hub's cache. Files that `fetch` brings into the cache land beside it."""
        file = self.download(MANIFEST)
        try:
            Manifest.read(file)
        except StreamsError:
            return self.download(MANIFEST, afresh=True)
        return file

    def fetch(self, paths: Sequence[str], fault: Callable[[str], str | None], folder: Path | None = None) -> None:
        """Download until `fault` finds nothing wrong with any path. The client itself checks only sizes."""

        def fetch_one(path: str) -> None:
            for afresh in (False, True):
                self.download(path, folder, afresh)
                if not fault(path):
                    return
            raise StreamsError(
                f"{path} in {self.repo_id} is not the file that its manifest describes, even when fetched again.\n"
                "Ask the publisher to publish again, or use an earlier revision."
            )

        with ThreadPoolExecutor(DOWNLOAD_THREADS) as threads:
            list(threads.map(fetch_one, paths))

    def download(self, path: str, folder: Path | None = None, afresh: bool = False) -> Path:
        """Into `folder`, or else the Hub's cache."""

        def attempt() -> str:
            try:
                return HfApi().hf_hub_download(
                    self.repo_id,
                    path,
                    repo_type="dataset",
                    revision=self.commit,
                    local_dir=folder,
                    force_download=afresh,
                )
            except RemoteEntryNotFoundError:
                raise self.absent(path) from None

        return Path(persist(self.repo_id, attempt))

    def absent(self, path: str) -> AbsentFile:
        if path == MANIFEST:
            return AbsentFile(
                f"{self.repo_id} has no {MANIFEST}: it is not a benchmark, or its publishing has not finished.\n"
                "Check the name, or use an earlier revision."
            )
        return AbsentFile(
            f"{self.repo_id} has no {path}, as when it is published with --manifest-only. Use your own images:\n"
            f"streams rebuild {self.location} --source SOURCE --out DIR"
        )
