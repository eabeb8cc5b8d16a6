"""Reading from the Hub: one commit of a dataset repository, checked downloads from it, and its benchmark."""

import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import unquote

from huggingface_hub import HfApi, RepoFile
from huggingface_hub.errors import RemoteEntryNotFoundError
from huggingface_hub.utils import validate_repo_id

from streams.errors import StreamsError
from streams.hub.connection import persist
from streams.store.benchmark import Benchmark
from streams.store.manifest import MANIFEST, Manifest

PREFIX = "hf://datasets/"
DOWNLOAD_THREADS = 4

# The name goes into the card's code samples, so it is held to characters that mean nothing to Python or a shell.
_ADDRESS = re.compile(rf"(?:{PREFIX})?([\w.-]+/[\w.-]+)(?:@([^\s@]+?))?/?", re.ASCII)


def parse_address(text: str) -> tuple[str, str | None]:
    """The repository and revision of `user/repo` or `hf://datasets/user/repo`, either with an optional `@revision`."""
    with suppress(ValueError):
        if match := _ADDRESS.fullmatch(text):
            validate_repo_id(match[1])
            return match[1], unquote(match[2]) if match[2] else None
    raise StreamsError(f"{text!r} does not name a dataset repository. Write {PREFIX}user/repo.")


@dataclass(frozen=True)
class Snapshot:
    """Holds no client and no token, so it is safe to pickle."""

    repo_id: str
    commit: str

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
                return fetch(self.repo_id, path, local_dir=folder, force_download=afresh)
            except RemoteEntryNotFoundError:
                raise self.absent(path) from None

        fetch = partial(HfApi().hf_hub_download, repo_type="dataset", revision=self.commit)
        return Path(persist(self.repo_id, attempt))

    def absent(self, path: str) -> StreamsError:
        if path == MANIFEST:
            return StreamsError(
                f"{self.repo_id} has no {MANIFEST}: it is not a benchmark, or its publishing has not finished.\n"
                "Check the name, or use an earlier revision."
            )
        return StreamsError(
            f"{self.repo_id} has no {path}, as when it is published with --manifest-only. Use your own images:\n"
            f"streams rebuild {self.location} --source SOURCE --out DIR"
        )


class RemoteBenchmark(Benchmark):
    """Its folder is one commit's in the Hub's cache, and fills as domains are used."""

    def __init__(self, address: str, revision: str | None = None, domains: Sequence[str] | None = None) -> None:
        repo_id, inline = parse_address(address)
        if inline and revision and inline != revision:
            raise StreamsError(f"Two revisions were given, {inline!r} and {revision!r}. Give one.")
        resolve = partial(HfApi().resolve_revision, repo_id, repo_type="dataset", revision=inline or revision)
        self.snapshot = Snapshot(repo_id, persist(repo_id, resolve).resolved)
        super().__init__(self.snapshot.manifest_file().parent, domains)

    def _require(self, paths: list[str]) -> None:
        # `_fault` remembers the files that passed, so the reader does not hash them a second time.
        self.snapshot.fetch([path for path in paths if path in self.manifest.files], self._fault)
        super()._require(paths)
