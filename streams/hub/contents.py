"""What a repository holds before publishing, and which of its files are ours to replace."""

import hashlib
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ValidationError

from streams.errors import StreamsError
from streams.hub.remote import Snapshot
from streams.store.card import CARD, is_card_of, shard_patterns
from streams.store.manifest import MANIFEST, FileEntry, FilePath, Manifest

CLAIM = ".unfinished.json"


class Claim(BaseModel):
    """A benchmark and its files. It stands in for the manifest while shards change, so a rerun knows what is ours."""

    content: str
    layout: str
    files: list[FilePath]

    @classmethod
    def of(cls, manifest: Manifest) -> Self:
        return cls(content=manifest.content, layout=manifest.settings.layout, files=list(manifest.files))

    def is_for(self, manifest: Manifest) -> bool:
        return (self.content, self.layout) == (manifest.content, manifest.settings.layout)


class Contents:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.files = snapshot.listing()
        self.claim = self._read_claim()
        self.ours = self.files.keys() & {*self.claim.files, MANIFEST, CARD, CLAIM} if self.claim else set()

    def card_is_edited(self) -> bool:
        if not {CARD, MANIFEST} <= self.ours:
            return False
        text = self.snapshot.download(CARD).read_text(encoding="utf-8", errors="replace")
        return not is_card_of(Manifest.read(self.snapshot.manifest_file()), text)

    def _read_claim(self) -> Claim | None:
        with suppress(ValidationError):
            if CLAIM in self.files:
                return Claim.model_validate_json(self.snapshot.download(CLAIM, afresh=True).read_bytes())
        if MANIFEST in self.files:
            file = self.snapshot.manifest_file()
            with suppress(StreamsError):  # someone else's file of that name
                return Claim.of(Manifest.read(file))
        return None

    def in_the_way(self, manifest: Manifest) -> set[str]:
        """Others' files that publishing would replace, or that the card would make stock readers take for shards."""
        names = {*manifest.files, MANIFEST, CARD, CLAIM}
        patterns = [glob for domain in manifest.domains for glob in shard_patterns(manifest, domain.name).values()]
        others = (self.files.keys() - self.ours) | ({CARD} if self.card_is_edited() else set())
        return {path for path in others if path in names or any(fnmatchcase(path, glob) for glob in patterns)}

    def has_file(self, path: str, entry: FileEntry, folder: Path) -> bool:
        """The listing gives the SHA-256 of a file in large-file storage, and only git's hash of any other."""
        if path not in self.files:
            return False
        stored = self.files[path].lfs
        return stored.sha256 == entry.sha256 if stored else self._has_bytes(path, (folder / path).read_bytes())

    def changed(self, texts: dict[str, bytes]) -> dict[str, bytes]:
        return {path: data for path, data in texts.items() if not self._has_bytes(path, data)}

    def _has_bytes(self, path: str, data: bytes) -> bool:
        git_hash = hashlib.sha1(b"blob %d\0" % len(data) + data, usedforsecurity=False).hexdigest()
        return path in self.files and self.files[path].blob_id == git_hash
