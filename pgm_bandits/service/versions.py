"""Models that live in the database: each published state is a numbered version.

A version is a snapshot like any other, with its own place in the journal. So whichever is served
learns each reward that it lacks, once.
"""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from pgm_bandits.agent.hierts import HierTS
from pgm_bandits.agent.storage import archive
from pgm_bandits.service import schema
from pgm_bandits.service.follower import Follower
from pgm_bandits.service.joining import Role
from pgm_bandits.service.journal import Journal
from pgm_bandits.service.stores import Store
from pgm_bandits.service.terms import Default
from pgm_bandits.service.timing import set_clock

_FRESH = 45.0  # seconds for which one replica's snapshot spares the others theirs


class Published(Store):
    """The version that a journal names, or else the given one."""

    def __init__(
        self, journal: Journal, load: Callable[[Path], HierTS], number: int | None = None
    ) -> None:
        self._journal, self._load, self._table = journal, load, journal.tables.versions
        current = sa.select(journal.tables.journal.c.published).scalar_subquery()
        self._is_ours = self._table.c.number == (current if number is None else number)
        self._missing = (
            f"no state has been published to {journal}; name a state file, or run `publish`"
            if number is None
            else f"{journal} has no version {number}, or it has been pruned"
        )

    def row(self, *names: str) -> Any:
        query = sa.select(*(self._table.c[name] for name in names)).where(self._is_ours)
        with self._journal.database.reading() as connection:
            if (row := connection.execute(query).first()) is None:
                raise ValueError(self._missing)
        return row

    def edition(self) -> str:
        return self.row("edition").edition

    def stamp(self) -> tuple[Any, ...]:
        return (self.edition(),)

    def read(self) -> tuple[str, HierTS]:
        edition, state = self.row("edition", "state")
        with _scratch() as path:
            path.write_bytes(state)
            return edition, self._load(path)

    def position(self, journal: str) -> tuple[int, str | None]:
        return tuple(self.row("lesson", "mark"))

    def save(self, follower: Follower, is_last: bool = True) -> None:
        """To the follower's own version, even if another is served by now."""
        c, database = self._table.c, self._journal.database
        is_behind = (c.edition == follower.edition) & (c.lesson < follower.place.lesson)
        is_old = sa.true() if is_last else c.saved < database.now - _FRESH
        with database.reading() as connection:
            if not connection.execute(sa.select(c.number).where(is_behind, is_old)).first():
                return
        values = _snapshot(follower) | {"saved": database.now}
        with database.writing() as connection:
            connection.execute(self._table.update().where(is_behind).values(values))


def publish(journal: Journal, agent: HierTS, default: Default | None = None) -> int:
    """Store a state as a new version, once it has caught up, and have it served."""
    set_clock(agent, None)  # now, or the journal's rewards would be learned without their times
    (follower := Follower.of("", agent, journal, Role.IS_PUBLISHED, default)).catch_up()
    versions, root, now = journal.tables.versions, journal.tables.journal, journal.database.now
    values = _snapshot(follower) | {"time": now, "saved": now}
    with journal.database.writing(alone=True) as connection:
        number = (connection.execute(sa.select(sa.func.max(versions.c.number))).scalar() or 0) + 1
        replaced = connection.execute(sa.select(root.c.published)).scalar()
        # After a restore a number may be used again, for another state.
        values |= {"number": number, "edition": f"v{number}-{schema.new_mark()[:6]}"}
        connection.execute(versions.insert().values(values | {"replaced": replaced}))
        connection.execute(root.update(), {"published": number})
    return number


def roll_back(journal: Journal, load: Callable[[Path], HierTS], number: int | None) -> int:
    """Serve an earlier version again: by default, the one that the present one replaced.

    It learns what it has missed here, so no replica has to, and if it cannot then nothing changes.
    """
    if number is None and (number := Published(journal, load).row("replaced").replaced) is None:
        raise ValueError(f"{journal} has no earlier version to return to")
    store = Published(journal, load, number)
    (follower := Follower.of(*store.read(), journal)).catch_up()
    store.save(follower)
    with journal.database.writing() as connection:
        connection.execute(journal.tables.journal.update(), {"published": number})
    return number


def _snapshot(follower: Follower) -> dict[str, Any]:
    with _scratch() as path:
        archive.write(path, follower.packed())
        state = path.read_bytes()
    return {"state": state, "lesson": follower.place.lesson, "mark": follower.place.mark}


@contextmanager
def _scratch() -> Iterator[Path]:
    """Agents are read from files and written to them. Only this user can see into the folder."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder) / "published.npz"
