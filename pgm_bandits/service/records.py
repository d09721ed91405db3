"""Passes over all of a journal's decisions, a page at a time so that servers can go on."""

import math
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial
from typing import Any

import sqlalchemy as sa

from pgm_bandits.service.gain import GROUPS
from pgm_bandits.service.journal import PAGE, DecisionRow, Journal, RowChange, at_place

COLUMNS = ("id", "time", "action", "position", "propensity", "reward")  # of the log


def log(journal: Journal) -> tuple[list[str], Iterator[list[Any]]]:
    """Column names, and a row for each reward of the closed decisions, oldest first.

    A model reads its fields by name, so one called ``id``, ``time`` or ``position`` takes the place
    of that column. A journal that has had a hold-out also gives ``group`` and ``unit``.
    """
    database, c, root = journal.database, journal.tables.decisions.c, journal.tables.journal
    with database.reading() as connection:
        now, fields = connection.execute(sa.select(database.now, root.c.fields)).one()
        is_pending = sa.exists().where(c.due <= now, c.assigned.is_not(None))
        has_groups = connection.scalar(
            sa.select(sa.exists(journal.tables.groups.select()) | is_pending)
        )
    needed = {"action", "propensity", "reward"}
    column = {name: f"context_{name}" if name in needed else name for name in fields}
    names = [*dict.fromkeys([*COLUMNS, *("group", "unit") * bool(has_groups), *column.values()])]
    is_closed = (c.time <= now) & (c.taught.is_not(None) | (c.due <= now))

    def rows() -> Iterator[list[Any]]:
        for each in (row for page in _pages(journal, is_closed) for row in page):
            time = datetime.fromtimestamp(each.time, UTC).isoformat(timespec="microseconds")
            places = zip(each.actions, each.propensities, each.rewards, strict=True)
            for place, (action, propensity, reward) in enumerate(places):
                if reward is not None:
                    ours = each.id, time, action, place + 1, propensity, reward
                    cells = dict(zip(COLUMNS, ours, strict=True))
                    if has_groups:
                        cells["group"] = each.assigned and GROUPS[each.assigned[1]]
                        cells["unit"] = (each.asked or {}).get("unit")
                    context = at_place(each.contexts, place)
                    cells |= {column[name]: context.get(name) for name in fields}
                    yield list(cells.values())

    return names, rows()


def taught(journal: Journal, lesson: int, mark: str | None) -> Iterator[list[RowChange]]:
    """What the lessons up to this one add up to, for the decisions that have not been pruned."""
    then: dict[tuple[str | None, Any], float | None] = {}  # the rewards that have changed since
    for page in _pages(journal, journal.tables.decisions.c.taught.is_not(None)):
        later = journal.lessons(lesson, mark, journal.status(lesson).head)
        for changes, its_mark in later:
            lesson, mark = lesson + 1, its_mark
            for change in changes:
                then.setdefault((change.id, change.action), change.old)
        yield [
            RowChange(row.time, action, at_place(row.contexts, place), None, reward, row.id)
            for row in page
            for place, action in enumerate(row.actions)
            if (reward := then.get((row.id, action), row.taught[place])) is not None
        ]


def fill_old_silences(journal: Journal, default: float) -> None:
    """Give a default reward to the decisions of schema 1 that have none, as if it came late."""
    for page in _pages(journal, journal.tables.decisions.c.request.is_(None)):
        if ids := [row.id for row in page if None in row.rewards]:
            journal.reward(ids, partial(_fill, default))


def tally_old_decisions(journal: Journal) -> None:
    """Have those of schema 1 fall due again. They teach nothing new, but are then tallied."""
    c = journal.tables.decisions.c
    is_old = c.is_tallied.is_(None) & c.due.is_(None)
    for page in _pages(journal, is_old):
        ours = sa.select(c.id).where(c.id.in_([row.id for row in page]), is_old)
        again = journal.tables.decisions.update().values(due=c.time)
        with journal.database.writing() as connection:
            connection.execute(again.where(c.id.in_(ours.order_by(c.id).with_for_update())))


def _fill(default: float, records: dict[str, DecisionRow]) -> None:
    for record in records.values():
        record["rewards"] = [default if x is None else x for x in record["rewards"]]


def _pages(journal: Journal, is_wanted: Any) -> Iterator[Any]:
    """Oldest first. No transaction stays open while the caller works."""
    decisions = journal.tables.decisions
    c, time, key = decisions.c, -math.inf, ""
    while True:
        later = sa.select(decisions).where(is_wanted, c.time >= time)
        later = later.where((c.time > time) | (c.id > key)).order_by(c.time, c.id)
        with journal.database.reading() as connection:
            rows = connection.execute(later.limit(PAGE)).all()
        if not rows:
            return
        yield rows
        time, key = rows[-1].time, rows[-1].id


def prune(journal: Journal, keep: float, lesson: int, mark: str | None) -> int:
    """Delete what is older than ``keep`` seconds, and return the number of decisions.

    A decision stays until it is taught, and a lesson stays if it comes after the given one. A
    version goes once it could no longer catch up.
    """
    (status := journal.status(lesson)).require_mark(mark)
    tables = journal.tables
    cutoff, c = status.now - keep, tables.lessons.c
    _delete(journal, c.number, (c.time <= cutoff) & (c.number <= lesson), c.number)
    oldest = sa.func.coalesce(sa.select(sa.func.min(c.number) - 1).scalar_subquery(), lesson)
    c, published = tables.versions.c, sa.select(tables.journal.c.published).scalar_subquery()
    # The last one stays, so that its number is not used again.
    newest = sa.select(sa.func.max(tables.versions.alias().c.number)).scalar_subquery()
    _delete(journal, c.number, (c.lesson < oldest) & c.number.not_in([published, newest]), c.number)
    _delete(journal, tables.kept.c.key, tables.kept.c.until <= status.now, tables.kept.c.key)
    c = tables.decisions.c
    is_old, pruned = (c.time <= cutoff) & c.due.is_(None), tables.journal.c.pruned
    with journal.database.writing() as connection:
        last = sa.select(c.time, c.rewards).where(is_old).order_by(c.time.desc()).limit(PAGE)
        if rows := connection.execute(last).all():
            time = next((x for x in rows if {*x.rewards} != {None}), rows[-1]).time
            is_later = sa.func.coalesce(pruned, 0) < time
            connection.execute(tables.journal.update().where(is_later), {"pruned": time})
    return _delete(journal, c.id, is_old, c.time)


def _delete(journal: Journal, key: sa.Column[Any], is_old: Any, order: sa.Column[Any]) -> int:
    page = sa.select(key).where(is_old).order_by(order).limit(PAGE)
    total = 0
    while True:
        # The pause between the two statements lets SQLite's other writers in.
        with journal.database.reading() as connection:
            keys = connection.execute(page).scalars().all()
        if not keys:
            return total
        free = sa.select(key).where(key.in_(keys), is_old).with_for_update(skip_locked=True)
        with journal.database.writing() as connection:
            total += connection.execute(key.table.delete().where(key.in_(free))).rowcount
