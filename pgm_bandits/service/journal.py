"""The shared record of decisions, of their rewards, and of the lessons that replicas learn.

Requests write only to their own decision's row, so they may commit in any order. No cursor runs
over those rows. `Journal.settle` finds the ones that are due by their state, and appends what has
changed in them as a *lesson*, under one lock. Lessons therefore commit in the order of their
numbers, and all that a replica has learned is told by one number.
"""

import math
import secrets
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import sqlalchemy as sa

from pgm_bandits.base.arrays import Label
from pgm_bandits.base.errors import StateFileError
from pgm_bandits.service.database import Database
from pgm_bandits.service.schema import VERSION, decisions, journal, lessons, tables

COLUMNS = ("id", "time", "action", "position", "propensity", "reward")  # of the log
_PAGE = 500  # decisions in one transaction, and so in one lesson
_LESSONS_AT_ONCE = 16

ContextFields = dict[str, Any]
DecisionRow = dict[str, Any]  # a row of `decisions`, or part of one


class RowChange(NamedTuple):
    """One row for the evidence, or with an ``old`` reward the revision of one."""

    time: float  # of the decision
    action: Label
    context: ContextFields
    old: float | None
    new: float


class Status(NamedTuple):
    now: float
    head: int
    forgetting: list[list[float]]
    first_due: float | None
    next_lesson_time: float | None

    @property
    def seconds_behind(self) -> float:
        """For how long the oldest thing that is ready to be learned has waited."""
        waiting = (time for time in (self.first_due, self.next_lesson_time) if time is not None)
        return self.now - min([self.now, *waiting])


def at_place(contexts: Sequence[ContextFields], place: int) -> ContextFields:
    return contexts[place if len(contexts) > 1 else 0]


class Journal:
    """It knows nothing of models. Any number of threads and processes may use one at once."""

    def __init__(self, url: sa.URL, *, create: bool = True) -> None:
        self._database = database = Database(url)
        absent = ValueError(f"there is no journal at {database.name}; `serve` starts one")
        if not create and database.is_sqlite and not Path(url.database or "").exists():
            raise absent
        with database.creating() as connection:
            if not sa.inspect(connection).has_table(journal.name):
                if not create:
                    raise absent
                tables.create_all(connection)
                first = {"version": VERSION, "head": 0, "fields": [], "forgetting": []}
                connection.execute(journal.insert().values(name=secrets.token_hex(8), **first))
            version, self.name = connection.execute(
                sa.select(journal.c.version, journal.c.name)
            ).one()
        if version > VERSION:
            raise StateFileError(
                f"the journal at {database.name} has schema version {version}, and this release "
                f"reads up to {VERSION}; upgrade pgm-bandits to open it"
            )
        # Building a statement takes longer than running it.
        now, due = database.now, decisions.c.due
        timed = database.insert(decisions).values(time=now, due=now + sa.bindparam("window"))
        self._insert = timed.on_conflict_do_nothing().inline()
        self._is_listed = decisions.c.id.in_(sa.bindparam("ids", expanding=True))
        self._find = sa.select(decisions).where(self._is_listed).order_by(decisions.c.id)
        self._lock = self._find.with_for_update()  # in one order, so that none can deadlock
        one = decisions.update().where(decisions.c.id == sa.bindparam("key"))
        self._reward = one.values(due=sa.func.coalesce(due, now))

    def record(self, new: Sequence[DecisionRow], asked: Sequence[str]) -> dict[str, DecisionRow]:
        """Add the decisions whose ids are free, and return those that hold the ``asked`` ids."""
        with self._database.writing() as connection:
            if new:
                connection.execute(self._insert, sorted(new, key=lambda record: record["id"]))
            if not asked:
                return {}
            found = connection.execute(self._find, {"ids": asked}).mappings()
            return {row["id"]: dict(row) for row in found}

    def reward(self, ids: Sequence[str], edit: Callable[[dict[str, DecisionRow]], None]) -> None:
        """Lock these decisions, let ``edit`` change their rewards, and store those that differ."""
        with self._database.writing() as connection:
            rows = connection.execute(self._lock, {"ids": ids}).mappings().all()
            records = {row["id"]: {**row, "rewards": [*row["rewards"]]} for row in rows}
            edit(records)
            changed = [
                {"key": row["id"], "rewards": rewards}
                for row in rows
                if (rewards := records[row["id"]]["rewards"]) != row["rewards"]
            ]
            if changed:
                connection.execute(self._reward, changed)

    def settle(self, now: float) -> None:
        """Write the lessons of the windows that closed, and the revisions that came, by ``now``."""
        c = decisions.c
        ready = sa.select(c.id, c.time, c.contexts, c.actions, c.taught, c.rewards)
        ready = ready.where(c.due <= now).order_by(c.due).limit(_PAGE)
        done = decisions.update().where(self._is_listed).values(taught=c.rewards, due=None)
        while True:
            with self._database.writing() as connection:
                head = connection.execute(sa.select(journal.c.head).with_for_update()).scalar_one()
                # One that is being rewarded stays due, and is found the next time.
                rows = connection.execute(ready.with_for_update(skip_locked=True)).all()
                connection.execute(done, {"ids": [row.id for row in rows]})
                if changes := [change for row in rows for change in _changes(*row[1:])]:
                    lesson = {"number": head + 1, "time": now, "changes": changes}
                    connection.execute(lessons.insert(), lesson)
                    connection.execute(journal.update(), {"head": head + 1})
            if len(rows) < _PAGE:
                return

    def status(self, lesson: int) -> Status:
        """As a replica sees it that has learned up to ``lesson``."""
        due = decisions.c.due
        first_due = sa.select(sa.func.min(due)).where(due.is_not(None)).scalar_subquery()
        following = sa.select(lessons.c.time).where(lessons.c.number == lesson + 1)
        query = sa.select(
            self._database.now,
            journal.c.head,
            journal.c.forgetting,
            first_due,
            following.scalar_subquery(),
        )
        with self._database.reading() as connection:
            return Status(*connection.execute(query).one())

    def lessons(self, after: int, head: int) -> Iterator[list[RowChange]]:
        """Each lesson from ``after + 1`` to ``head``."""
        if after > head:
            raise StateFileError(
                f"the state has learned {after:,} lessons, but its journal has only {head:,}, as "
                "after a restore; use a state from before that backup, or a new database"
            )
        number = lessons.c.number
        while after < head:
            last = min(head, after + _LESSONS_AT_ONCE)
            query = sa.select(lessons.c.changes).where(number > after, number <= last)
            with self._database.reading() as connection:
                found = connection.execute(query.order_by(number)).scalars().all()
            if len(found) < last - after:
                raise StateFileError(
                    "the journal was pruned of events that this state has not learned; copy the "
                    "state file of a replica that is up to date, or use a new database"
                )
            yield from ([*map(RowChange._make, changes)] for changes in found)
            after = last

    def declare(self, fields: Sequence[str], half_life: float | None) -> None:
        """Note a model's context fields, and any half-life, which holds from now on for all."""
        with self._database.writing() as connection:
            query = sa.select(self._database.now, journal.c.fields, journal.c.forgetting)
            now, known, forgetting = connection.execute(query.with_for_update()).one()
            if half_life and 1 / half_life != (forgetting[-1][1] if forgetting else 0):
                forgetting.append([now, 1 / half_life])
            values = {"fields": [*dict.fromkeys([*known, *fields])], "forgetting": forgetting}
            connection.execute(journal.update(), values)

    def log(self) -> tuple[list[str], Iterator[list[Any]]]:
        """Column names, and a row for each reward of the closed decisions, oldest first.

        A model reads its fields by name, so one called ``id``, ``time`` or ``position`` takes
        the place of that column.
        """
        with self._database.reading() as connection:
            now, fields = connection.execute(sa.select(self._database.now, journal.c.fields)).one()
        needed = {"action", "propensity", "reward"}
        column = {name: f"context_{name}" if name in needed else name for name in fields}
        names = [*dict.fromkeys([*COLUMNS, *column.values()])]

        def rows() -> Iterator[list[Any]]:
            for each in self._closed(now):
                time = datetime.fromtimestamp(each.time, UTC).isoformat(timespec="microseconds")
                places = zip(each.actions, each.propensities, each.rewards, strict=True)
                for place, (action, propensity, reward) in enumerate(places):
                    if reward is not None:
                        ours = each.id, time, action, place + 1, propensity, reward
                        cells = dict(zip(COLUMNS, ours, strict=True))
                        context = at_place(each.contexts, place)
                        cells |= {column[name]: context.get(name) for name in fields}
                        yield list(cells.values())

        return names, rows()

    def _closed(self, now: float) -> Iterator[Any]:
        """A page at a time, so that a slow reader holds no transaction open."""
        c, time, key = decisions.c, -math.inf, ""
        closed = sa.select(decisions).where(c.time <= now, c.taught.is_not(None) | (c.due <= now))
        while True:
            later = closed.where(c.time >= time, (c.time > time) | (c.id > key))
            with self._database.reading() as connection:
                rows = connection.execute(later.order_by(c.time, c.id).limit(_PAGE)).all()
            if not rows:
                return
            yield from rows
            time, key = rows[-1].time, rows[-1].id

    def prune(self, keep: float, lesson: int) -> int:
        """Delete what is older than ``keep`` seconds, and return the number of decisions.

        A decision stays until it is taught, and a lesson stays if it comes after ``lesson``.
        """
        cutoff, c = self.status(lesson).now - keep, lessons.c
        self._delete(c.number, (c.time <= cutoff) & (c.number <= lesson), c.number)
        c = decisions.c
        return self._delete(c.id, (c.time <= cutoff) & c.due.is_(None), c.time)

    def _delete(self, key: sa.Column[Any], is_old: Any, order: sa.Column[Any]) -> int:
        page = sa.select(key).where(is_old).order_by(order).limit(_PAGE)
        total = 0
        while True:
            # The pause between the two statements lets SQLite's other writers in.
            with self._database.reading() as connection:
                keys = connection.execute(page).scalars().all()
            if not keys:
                return total
            free = sa.select(key).where(key.in_(keys), is_old).with_for_update(skip_locked=True)
            with self._database.writing() as connection:
                total += connection.execute(key.table.delete().where(key.in_(free))).rowcount

    def close(self) -> None:
        self._database.close()


def _changes(
    time: float, contexts: list[ContextFields], actions: list[Label], taught: Any, rewards: Any
) -> Iterator[RowChange]:
    for place, new in enumerate(rewards):
        if new != (old := taught[place] if taught else None):
            yield RowChange(time, actions[place], at_place(contexts, place), old, new)
