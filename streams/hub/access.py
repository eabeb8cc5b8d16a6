"""Who may read a repository. Nothing is opened up unless asked for, and a gate is never removed."""

from collections.abc import Collection
from typing import NamedTuple, Self

from huggingface_hub import DatasetInfo, HfApi

from streams.errors import StreamsError, some
from streams.store.index import IMAGES, ORDER


class Access(NamedTuple):
    public: bool
    gated: bool

    @classmethod
    def of(cls, info: DatasetInfo) -> Self:
        return cls(public=not info.private, gated=bool(info.gated))

    def __str__(self) -> str:
        return ("public" if self.public else "private") + ", gated" * self.gated


def refuse_exposure(repo_id: str, other_files: Collection[str], published_hashes: Collection[str]) -> None:
    """Making a repository public also opens its history, and whatever else its owner keeps in it."""
    stored = HfApi().list_lfs_files(repo_id, repo_type="dataset")
    earlier = {file.filename for file in stored if file.file_oid not in published_hashes}
    if exposed := sorted(path for path in earlier.union(other_files) if not path.endswith((IMAGES, ORDER))):
        raise StreamsError(
            f"Making {repo_id} public would also expose {some(exposed)}, which it or its history holds.\n"
            "Publish under a new name."
        )
