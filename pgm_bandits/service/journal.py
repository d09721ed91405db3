"""The shared record of decisions, of their rewards, and of the lessons that replicas learn.

Requests write only to their own decision's row, so they may commit in any order. No cursor runs
over those rows. `Journal.settle` finds the ones that are due by their state, and appends what has
changed in them as a *lesson*, under one lock. Lessons therefore commit in the order of their
numbers, and all that a replica has learned is told by one number.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import repeat
from operator import itemgetter
from typing import Any, NamedTuple

import sqlalchemy as sa

from pgm_bandits.base.arrays import Label
from pgm_bandits.base.errors import StateFileError
from pgm_bandits.service import schema
from pgm_bandits.service.databases.protocol import Database
from pgm_bandits.service.gain import Gain
from pgm_bandits.service.tallies import Tallies

PAGE = 500  # decisions in one transaction, and so in one lesson
_LESSONS_AT_ONCE = 16

_RESTORED = (
    "the state has learned lessons that its journal does not hold, as after a restore; serve a "
    "state from before that backup, or give this one a new database"
)
_PRUNED = (
    "the journal was pruned of events that this state has not learned; start from the state of a "
    "replica that is up to date (`fetch` writes a published one), or fit on a new export"
)

_RECORDED = "id", "model", "contexts", "actions", "propensities", "rewards"
_RECORDED_TOO = "request", "asked", "assigned"

ContextFields = dict[str, Any]
DecisionRow = dict[str, Any]  # a row of `decisions`, or part of one


class Outdated(Exception):
    """The catalogue has been edited since these decisions were made, so none was recorded."""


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
    edits: int  # the number of the last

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

    def __init__(self, database: Database, name: str | None = None) -> None:
        self.database, self.name = database, name
        self.tables = tables = schema.tables_of(name)
        self.tallies = Tallies(database, tables)
        # Building a statement takes longer than running it.
        journal, decisions, lessons = tables.journal, tables.decisions, tables.lessons
        now, c, due = database.now, decisions.c, decisions.c.due
        self._last_edit = sa.select(sa.func.coalesce(sa.func.max(tables.edits.c.number), 0))
        last_edit = self._last_edit.scalar_subquery()
        given = {x: sa.bindparam(x, type_=c[x].type) for x in (*_RECORDED, *_RECORDED_TOO)}
        row = sa.select(*given.values(), now, now + sa.bindparam("window", type_=sa.Double))
        row = row.where(
            last_edit <= sa.bindparam("edits", type_=sa.BigInteger), database.is_durable
        )
        timed = database.insert(decisions).from_select([*given, "time", "due"], row)
        self._insert = timed.on_conflict_do_nothing().execution_options(preserve_rowcount=True)
        is_listed = c.id.in_(sa.bindparam("ids", expanding=True))
        self._find = sa.select(decisions).where(is_listed).order_by(c.id)
        self._lock = self._find.with_for_update()  # in one order, so that none can deadlock
        one = decisions.update().where(c.id == sa.bindparam("key"))
        self._reward = one.values(due=sa.func.coalesce(due, now), heard=now)

        ready = sa.select(c.id, c.time, c.contexts, c.actions, c.taught, c.rewards)
        ready = ready.add_columns(c.assigned, c.is_tallied).where(due <= sa.bindparam("now"))
        # One that is being rewarded stays due, and is found the next time.
        self._ready = ready.order_by(due).limit(PAGE).with_for_update(skip_locked=True)
        done = decisions.update().where(is_listed)
        self._done = done.values(taught=c.rewards, due=None, is_tallied=True)
        self._last = sa.select(journal.c.head, journal.c.mark).with_for_update()

        kept = tables.kept.c
        is_kept = kept.key.in_(sa.bindparam("keys", expanding=True)) & (kept.until > now)
        self._kept = sa.select(kept.key, kept.slate).where(is_kept)
        until = now + sa.bindparam("seconds", type_=sa.Double)
        new = database.insert(tables.kept).values(until=until)
        renewed = {"until": new.excluded.until, "slate": new.excluded.slate}
        self._keep = new.on_conflict_do_update(index_elements=["key"], set_=renewed)

        lesson = sa.bindparam("lesson", type_=sa.BigInteger)
        is_next = lessons.c.number == lesson + 1
        follows, next_time = (
            sa.select(column).where(is_next).scalar_subquery()
            for column in (lessons.c.follows, lessons.c.time)
        )
        mark = sa.case((journal.c.head == lesson, journal.c.mark), else_=follows)
        first_due = sa.select(sa.func.min(due)).where(due.is_not(None)).scalar_subquery()
        self._status = sa.select(
            mark, now, journal.c.head, journal.c.forgetting, first_due, next_time, last_edit
        )

    def __str__(self) -> str:
        return self.database.name + f" under the name {self.name!r}" * (self.name is not None)

    def open(self) -> str:
        """Require that it exists, bring its schema up to date, and return its random name."""
        version = 0
        if self.database.exists():
            with self.database.reading() as connection:
                version = self.tables.version(connection)
        if not version:
            raise ValueError(
                f"there is no journal at {self}; `serve STATE` or `publish` starts one"
            )
        if version < schema.VERSION:
            with self.database.writing(alone=True) as connection:
                self.tables.upgrade(connection)
        with self.database.reading() as connection:
            return connection.execute(sa.select(self.tables.journal.c.name)).scalar_one()

    def record(
        self, new: Sequence[DecisionRow], asked: Sequence[str], kept: Sequence[dict[str, Any]] = ()
    ) -> dict[str, DecisionRow]:
        """Add the decisions whose ids are free, and return those that hold the ``asked`` ids.

        Each says how many ``edits`` it knew of. So once an item's retirement has been committed, no
        replica can record a choice of it, and that costs no further statement.
        """
        if len(new) == 1 and not kept and {*asked} <= {new[0]["id"]}:  # as under light load
            with self.database.single() as connection:
                if connection.execute(self._insert, new[0]).rowcount:
                    return {}
        with self.database.writing() as connection:
            if new:
                added = connection.execute(self._insert, sorted(new, key=itemgetter("id"))).rowcount
                if added < len(new) and connection.scalar(self._last_edit) > new[0]["edits"]:
                    raise Outdated
            if kept:
                connection.execute(self._keep, sorted(kept, key=itemgetter("key")))
            if not asked or (new and added == len(new) and {*asked} <= {x["id"] for x in new}):
                return {}
            return self.find(asked, connection)

    def find(self, ids: Sequence[str], connection: sa.Connection) -> dict[str, DecisionRow]:
        return {x["id"]: dict(x) for x in connection.execute(self._find, {"ids": ids}).mappings()}

    def kept(self, keys: Sequence[str]) -> dict[str, Any]:
        """The slates that are still kept under these keys."""
        with self.database.reading() as connection:
            return {key: slate for key, slate in connection.execute(self._kept, {"keys": keys})}

    def edit(self, edit: Any) -> None:
        """Append a change of the catalogue."""
        with self.database.writing(alone=True) as connection:
            row = {"number": connection.scalar(self._last_edit) + 1, "edit": edit}
            connection.execute(self.tables.edits.insert().values(time=self.database.now), row)

    def edits(self, after: int) -> Sequence[Any]:
        c = self.tables.edits.c
        with self.database.reading() as connection:
            return connection.scalars(
                sa.select(c.edit).where(c.number > after).order_by(c.number)
            ).all()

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

    def settle(self, status: Status) -> Status:
        """Write the lessons of the windows that had closed, and the revisions that had come."""
        while status.first_due is not None and status.first_due <= status.now:
            with self.database.writing() as connection:
                head, follows = connection.execute(self._last).one()
                if rows := connection.execute(self._ready, {"now": status.now}).all():
                    connection.execute(self._done, {"ids": [row.id for row in rows]})
                    self.tallies.add(connection, rows)
                if changes := [change for row in rows for change in _changes(*row[:6])]:
                    last = {"head": head + 1, "mark": schema.new_mark()}
                    lesson = {"number": head + 1, "mark": last["mark"], "follows": follows}
                    lesson |= {"changes": [x[:-1] for x in changes], "ids": [x.id for x in changes]}
                    connection.execute(self.tables.lessons.insert(), lesson | {"time": status.now})
                    connection.execute(self.tables.journal.update(), last)
            if len(rows) < PAGE:
                return self.status(status.lesson)
        return status

    def gain(self) -> Gain:
        """Over every window that has closed."""
        self.settle(self.status(0))
        return self.tallies.gain()

    def status(self, lesson: int, within: sa.Connection | None = None) -> Status:
        """As a replica sees it that has learned up to ``lesson``."""
        if within is not None:
            return Status(lesson, *within.execute(self._status, {"lesson": lesson}).one())
        with self.database.reading() as connection:
            return self.status(lesson, connection)

    def probe(self, lesson: int) -> Status:
        """`status`, and a commit, since a database that answers may yet be unable to write."""
        with self.database.writing() as connection:
            connection.execute(self.tables.journal.update().values(probed=self.database.now))
            return self.status(lesson, connection)

    def lessons(
        self, after: int, mark: str | None, head: int
    ) -> Iterator[tuple[list[RowChange], str | None]]:
        """The changes and the mark of each lesson from ``after + 1`` to ``head``."""
        lessons, number = self.tables.lessons, self.tables.lessons.c.number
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
