"""The shared record of decisions, of their rewards, and of the lessons that replicas learn.

Requests write only to their own decision's row, so they may commit in any order. No cursor runs
over those rows. `Journal.settle` finds the ones that are due by their state, and appends what has
changed in them as a *lesson*, under one lock. Lessons therefore commit in the order of their
numbers, and all that a replica has learned is told by one number.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import repeat
from typing import Any, NamedTuple

import sqlalchemy as sa

from pgm_bandits.base.arrays import Label
from pgm_bandits.base.errors import StateFileError
from pgm_bandits.service import schema
from pgm_bandits.service.databases.protocol import Database
from pgm_bandits.service.schema import decisions, journal, lessons

PAGE = 500  # decisions in one transaction, and so in one lesson
_LESSONS_AT_ONCE = 16

_RESTORED = (
    "the state has learned lessons that its journal does not hold, as after a restore; serve a "
    "state from before that backup, or give this one a new database"
)
_PRUNED = (
    "the journal was pruned of events that this state has not learned; copy the state file of a "
    "replica that is up to date, or use a new database"
)

ContextFields = dict[str, Any]
DecisionRow = dict[str, Any]  # a row of `decisions`, or part of one


class RowChange(NamedTuple):
    """One row for the evidence, or with an ``old`` reward the revision of one."""

    time: float  # of the decision
    action: Label
    context: ContextFields
    old: float | None
    new: float
    id: str | None = None  # of the decision; a lesson of schema 1 does not say


class Status(NamedTuple):
    """The journal, as it looks from one of its lessons."""

    lesson: int
    mark: str | None  # that lesson's
    now: float
    head: int
    forgetting: list[list[float]]
    first_due: float | None
    next_lesson_time: float | None

    def require_mark(self, mark: str | None) -> None:
        """Refuse whoever learned another lesson of this number, or cannot go on from it."""
        if self.lesson > self.head or _differ(mark, self.mark):
            raise StateFileError(_RESTORED)
        if self.lesson < self.head and self.next_lesson_time is None:
            raise StateFileError(_PRUNED)

    @property
    def seconds_behind(self) -> float:
        """For how long the oldest thing that is ready to be learned has waited."""
        waiting = (time for time in (self.first_due, self.next_lesson_time) if time is not None)
        return self.now - min([self.now, *waiting])


def at_place(contexts: Sequence[ContextFields], place: int) -> ContextFields:
    return contexts[place if len(contexts) > 1 else 0]


class Journal:
    """It knows nothing of models. Any number of threads and processes may use one at once."""

    def __init__(self, database: Database) -> None:
        self.database = database
        # Building a statement takes longer than running it.
        now, due = database.now, decisions.c.due
        timed = database.insert(decisions).values(time=now, due=now + sa.bindparam("window"))
        self._insert = timed.on_conflict_do_nothing().inline()
        self._is_listed = decisions.c.id.in_(sa.bindparam("ids", expanding=True))
        self._find = sa.select(decisions).where(self._is_listed).order_by(decisions.c.id)
        self._lock = self._find.with_for_update()  # in one order, so that none can deadlock
        one = decisions.update().where(decisions.c.id == sa.bindparam("key"))
        self._reward = one.values(due=sa.func.coalesce(due, now))
        lesson = sa.bindparam("lesson", type_=sa.BigInteger)
        is_next = lessons.c.number == lesson + 1
        follows, next_time = (
            sa.select(column).where(is_next).scalar_subquery()
            for column in (lessons.c.follows, lessons.c.time)
        )
        mark = sa.case((journal.c.head == lesson, journal.c.mark), else_=follows)
        first_due = sa.select(sa.func.min(due)).where(due.is_not(None)).scalar_subquery()
        self._status = sa.select(
            mark, now, journal.c.head, journal.c.forgetting, first_due, next_time
        )

    def open(self) -> str:
        """Require that it exists, bring its schema up to date, and return its name."""
        version = 0
        if self.database.exists():
            with self.database.reading() as connection:
                version = schema.version_of(connection)
        if not version:
            raise ValueError(f"there is no journal at {self.database.name}; `serve` starts one")
        if version < schema.VERSION:
            with self.database.writing(alone=True) as connection:
                schema.upgrade(connection)
        with self.database.reading() as connection:
            return connection.execute(sa.select(journal.c.name)).scalar_one()

    def record(self, new: Sequence[DecisionRow], asked: Sequence[str]) -> dict[str, DecisionRow]:
        """Add the decisions whose ids are free, and return those that hold the ``asked`` ids."""
        with self.database.writing() as connection:
            if new:
                connection.execute(self._insert, sorted(new, key=lambda record: record["id"]))
            if not asked:
                return {}
            found = connection.execute(self._find, {"ids": asked}).mappings()
            return {row["id"]: dict(row) for row in found}

    def reward(self, ids: Sequence[str], edit: Callable[[dict[str, DecisionRow]], None]) -> None:
        """Lock these decisions, let ``edit`` change their rewards, and store those that differ."""
        with self.database.writing() as connection:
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
        ready = ready.where(c.due <= now).order_by(c.due).limit(PAGE)
        done = decisions.update().where(self._is_listed).values(taught=c.rewards, due=None)
        last = sa.select(journal.c.head, journal.c.mark).with_for_update()
        while True:
            with self.database.writing() as connection:
                head, follows = connection.execute(last).one()
                # One that is being rewarded stays due, and is found the next time.
                rows = connection.execute(ready.with_for_update(skip_locked=True)).all()
                connection.execute(done, {"ids": [row.id for row in rows]})
                if changes := [change for row in rows for change in _changes(*row)]:
                    mark = schema.new_mark()
                    lesson = {"number": head + 1, "mark": mark, "follows": follows}
                    lesson |= {"changes": [x[:-1] for x in changes], "ids": [x.id for x in changes]}
                    connection.execute(lessons.insert(), lesson | {"time": now})
                    connection.execute(journal.update(), {"head": head + 1, "mark": mark})
            if len(rows) < PAGE:
                return

    def status(self, lesson: int, within: sa.Connection | None = None) -> Status:
        """As a replica sees it that has learned up to ``lesson``."""
        if within is not None:
            return Status(lesson, *within.execute(self._status, {"lesson": lesson}).one())
        with self.database.reading() as connection:
            return self.status(lesson, connection)

    def probe(self, lesson: int) -> Status:
        """`status`, and a commit, since a database that answers may yet be unable to write."""
        with self.database.writing() as connection:
            connection.execute(journal.update().values(probed=self.database.now))
            return self.status(lesson, connection)

    def lessons(
        self, after: int, mark: str | None, head: int
    ) -> Iterator[tuple[list[RowChange], str | None]]:
        """The changes and the mark of each lesson from ``after + 1`` to ``head``."""
        number = lessons.c.number
        while after < head:
            last = min(head, after + _LESSONS_AT_ONCE)
            query = sa.select(lessons).where(number > after, number <= last)
            with self.database.reading() as connection:
                found = connection.execute(query.order_by(number)).all()
            if len(found) < last - after:
                raise StateFileError(_PRUNED)
            for lesson in found:
                if _differ(mark, lesson.follows):
                    raise StateFileError(_RESTORED)
                pairs = zip(lesson.changes, lesson.ids or repeat(None), strict=False)
                yield [RowChange._make([*change, id]) for change, id in pairs], lesson.mark
                mark = lesson.mark
            after = last

    def close(self) -> None:
        self.database.close()


def _differ(mark: str | None, other: str | None) -> bool:
    """What dates from schema 1 has no mark."""
    return bool(mark and other) and mark != other


def _changes(
    id: str, time: float, contexts: list[ContextFields], actions: Any, taught: Any, rewards: Any
) -> Iterator[RowChange]:
    for place, new in enumerate(rewards):
        if new != (old := taught[place] if taught else None):
            yield RowChange(time, actions[place], at_place(contexts, place), old, new, id)
