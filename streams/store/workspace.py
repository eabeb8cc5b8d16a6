"""Writing a benchmark folder so that, whenever the process or the machine dies, it holds a whole benchmark or none."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rich.filesize import decimal

from streams.durable import flush, write_atomically
from streams.errors import StreamsError, some
from streams.locking import locked
from streams.store.card import CARD, is_card_of, render_card
from streams.store.manifest import MANIFEST, UNFINISHED, Manifest


class DifferentBenchmark(StreamsError):
    """The folder holds another one."""


class Workspace:
    """A hidden folder inside the output. Files are made under `tree`, then moved into place, the manifest last."""

    def __init__(self, out: Path) -> None:
        self.out = out
        self.root = out / UNFINISHED
        self.scratch = self.root / "work"
        self.tree = self.scratch / "tree"
        self._claimed = self.root / "claimed"  # manifests of the files in `out` that are ours to replace

    def existing(self) -> Manifest | None:
        """The benchmark already in the folder. A folder that holds anything else is refused."""
        if self.out.exists() and not self.out.is_dir():
            raise StreamsError(f"{self.out} is a file. Choose another --out.")
        if (self.out / MANIFEST).exists():
            try:
                return Manifest.read(self.out / MANIFEST)
            except StreamsError as error:
                raise StreamsError(f"{error}\nRemove {self.out}, or choose another --out.") from None
        if not self._claimed.exists() and (others := sorted(p.name for p in self.out.glob("[!.]*"))):
            raise StreamsError(f"{self.out} holds other files ({some(others)}). Choose an empty or new --out.")
        return None

    def different(self) -> DifferentBenchmark:
        return DifferentBenchmark(f"{self.out} holds a different benchmark. Choose another --out, or pass --overwrite.")

    def require_space(self, needed: int) -> None:
        done = sum(path.stat().st_size for path in self.scratch.rglob("*") if path.is_file())
        if needed - done > (free := shutil.disk_usage(nearest_folder(self.out)).free):
            raise StreamsError(
                f"This needs about {decimal(needed - done)} in {self.out}, but only {decimal(free)} is free.\n"
                "Free some space, choose another --out, or take fewer domains. For a build, try --layout compact."
            )

    @contextmanager
    def open(self, job: str) -> Iterator[None]:
        """Lock the folder, keeping unfinished work only if it belongs to the same job."""
        created = not self.out.exists()
        self.root.mkdir(parents=True, exist_ok=True)
        busy, cleared = StreamsError(f"Another process is writing {self.out}. Wait for it to end."), False
        try:
            with locked(self.root / "lock", 0, busy):
                marker = self.scratch / "job"
                if not marker.exists() or marker.read_text() != job:
                    shutil.rmtree(self.scratch, ignore_errors=True)
                self.tree.mkdir(parents=True, exist_ok=True)
                marker.write_text(job)
                try:
                    yield
                    cleared = True
                except StreamsError:
                    cleared = not self._claimed.exists() and not any(self.tree.iterdir())
                    raise
                finally:  # under the lock, or this could remove the work of the next process
                    for path in filter(Path.exists, [self.scratch, self._claimed]) if cleared else ():
                        shutil.rmtree(path)
        finally:
            if cleared:
                self._leave(created)

    def _leave(self, created: bool) -> None:
        """Only now can the lock's file go: NFS and Windows keep one that is open."""
        with suppress(OSError):
            (self.root / "lock").unlink(missing_ok=True)
            self.root.rmdir()
            if created:
                self.out.rmdir()  # unless it now holds a benchmark

    def commit(self, manifest: Manifest) -> None:
        """Replace what an earlier benchmark had in the folder, and nothing else, with the files under `tree`."""
        claimed = {path for claim in self._claims() for path in claim.files}
        if others := [path for path in manifest.files if path not in claimed and os.path.lexists(self.out / path)]:
            raise StreamsError(f"{self.out / others[0]} is not the benchmark's, and would be lost. Move it.")
        # A card that the user has edited still fits a benchmark that is only being mended.
        keeps_card = self._has_foreign_card() and manifest in self._claims()
        if not keeps_card:
            self.require_own_card()
        self._claimed.mkdir(exist_ok=True)
        if (self.out / MANIFEST).exists():
            os.replace(self.out / MANIFEST, self._claimed / "replaced.json")
            flush([self._claimed, self.out])
        for path in [*claimed, *([] if keeps_card else [CARD])]:
            (self.out / path).unlink(missing_ok=True)
        for folder in {(self.out / path).parent for path in claimed}:
            with suppress(OSError):
                folder.rmdir()
        write_atomically(self._claimed / "moving.json", manifest.dumps().encode())
        self.move_in(path for path in manifest.files if (self.tree / path).exists())  # a pull may take some domains
        if not keeps_card:
            (self.tree / CARD).write_text(render_card(manifest), encoding="utf-8", newline="\n")
            self.move_in([CARD])
        os.replace(self._claimed / "moving.json", self.out / MANIFEST)
        flush([self.out, self.out.absolute().parent])

    def require_own_card(self) -> None:
        if self._has_foreign_card():
            raise StreamsError(
                f"{self.out / CARD} has been edited, and would be lost. Move it, or choose another --out."
            )

    def _has_foreign_card(self) -> bool:
        card = self.out / CARD
        if not card.exists():
            return False
        text = card.read_text(encoding="utf-8", errors="replace")
        return not any(is_card_of(claim, text) for claim in self._claims())

    def _claims(self) -> list[Manifest]:
        """The benchmarks that have, or were about to have, files in the folder."""
        return [Manifest.read(file) for file in [self.out / MANIFEST, *self._claimed.glob("*.json")] if file.exists()]

    def move_in(self, paths: Iterable[str]) -> None:
        """Move files or folders from `tree` into place. All of them are on the disk when this returns."""
        paths = list(paths)
        flush(inner for path in paths for inner in (self.tree / path, *(self.tree / path).rglob("*")))
        for path in paths:
            (self.out / path).parent.mkdir(exist_ok=True)
            os.replace(self.tree / path, self.out / path)
        flush({self.out, *((self.out / path).parent for path in paths)})


def nearest_folder(path: Path) -> Path:
    return next(folder for folder in (path, *path.absolute().parents) if folder.is_dir())
