"""Where a replica finds its state, and saves snapshots of it. `versions` has the other store.

Replicas write a state, and so do users, as when they change the formula. The *edition* tells the
two apart. A snapshot in a file names the edition that it continues, in a header that any other
writer leaves out; a file that names none is a new edition, called after its contents.
"""

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from pgm_bandits.agent.hierts import HierTS
from pgm_bandits.agent.storage import archive
from pgm_bandits.base.arrays import unnest
from pgm_bandits.service.follower import Follower
from pgm_bandits.service.places import Place


class Store(ABC):
    """It holds one state at a time."""

    @abstractmethod
    def stamp(self) -> tuple[Any, ...]:
        """Something quick that changes whenever the edition may have."""

    @abstractmethod
    def edition(self) -> str:
        """That of the state."""

    @abstractmethod
    def read(self) -> tuple[str, HierTS]:
        """The edition and the agent."""

    @abstractmethod
    def position(self, journal: str) -> tuple[int, str | None]:
        """The last of the journal's lessons that the saved state has learned, and its mark."""

    @abstractmethod
    def save(self, follower: Follower, is_last: bool = True) -> None:
        """Unless the store has come as far already. Before the last, it may pass some over."""

    def probe(self) -> None:  # noqa: B027
        """Raise ``OSError`` if it is plain that nothing can be saved."""


class StateFile(Store):
    """A file, which ``update`` and `HierTS.save` may write too."""

    def __init__(self, path: Path, load: Callable[[Path], HierTS]) -> None:
        self._path, self._load = path, load

    def stamp(self) -> tuple[int, ...]:
        status = self._path.stat()
        return status.st_ino, status.st_mtime_ns, status.st_size

    def edition(self) -> str:
        return archive.edition(self._path)

    def read(self) -> tuple[str, HierTS]:
        """The edition is read first: should the file change meanwhile, it is loaded again."""
        return self.edition(), self._load(self._path)

    def _place(self, journal: str) -> Place:
        return Place.within(unnest("attachments", archive.read(self._path).arrays), journal)

    def position(self, journal: str) -> tuple[int, str | None]:
        place = self._place(journal)
        return place.lesson, place.mark

    def save(self, follower: Follower, is_last: bool = True) -> None:
        """Nor if the file is busy, or is of another edition."""
        try:
            with FileLock(f"{self._path.resolve()}.lock", timeout=0):  # which `update` holds too
                stamp, saved = self.stamp(), self._place(follower.journal_name)
                if follower.place.progress <= saved.progress or self.edition() != follower.edition:
                    return
                (packed := follower.packed()).header["edition"] = follower.edition
                # `HierTS.save` takes no lock, and what it has written meanwhile must stand.
                archive.write(self._path, packed, unless=lambda: self.stamp() != stamp)
        except Timeout:
            return

    def probe(self) -> None:
        tempfile.TemporaryFile(dir=self._path.resolve().parent).close()
