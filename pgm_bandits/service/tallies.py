"""Running sums over a journal's closed decisions, which outlast pruning and every model.

They change in the transaction that writes a lesson, so each reward is in them once. ``periods`` has
the decisions, those that earned something, those that did so only after their window, and the
reward. ``groups`` has the sums that `gain.estimate` takes, for each share that was held out.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import sqlalchemy as sa

from pgm_bandits.base.arrays import Floats
from pgm_bandits.service import gain
from pgm_bandits.service.databases.protocol import Database
from pgm_bandits.service.schema import Tables

# Seconds, each a multiple of the last. Periods grow with the journal's age, up to an hour.
WIDTHS = 1, 5, 15, 60, 300, 900, 3600, 21_600, 86_400
MOST_SHOWN = 48  # periods, of which a journal of any age can show this many
_SUMMED = "decisions", "rewarded", "late", "reward"


class Tallies:
    """Those of one journal."""

    def __init__(self, database: Database, tables: Tables) -> None:
        self._database, self._periods, self._groups = database, tables.periods, tables.groups
        self._began = sa.select(sa.func.min(tables.periods.c.start))
        new = database.insert(tables.periods)
        sums = {name: tables.periods.c[name] + new.excluded[name] for name in _SUMMED}
        sums["gain"] = sa.func.coalesce(new.excluded.gain, tables.periods.c.gain)
        self._add_to_periods = new.on_conflict_do_update(index_elements=["start"], set_=sums)
        new = database.insert(tables.groups)
        sums = {"sums": new.excluded.sums}
        self._set_groups = new.on_conflict_do_update(index_elements=["share"], set_=sums)

    def add(self, connection: sa.Connection, rows: Sequence[Any]) -> None:
        """Count what these decisions are about to teach. The caller holds the journal's lock."""
        began = connection.execute(self._began).scalar() or min(row.time for row in rows)
        periods: dict[int, list[float]] = defaultdict(lambda: [0.0] * len(_SUMMED))
        assigned, latest = [], None
        for row in rows:
            is_new, old = not row.is_tallied, row.taught if row.is_tallied else ()
            sums = periods[start := _period(row.time, began)]
            earned, more = any(row.rewards) - any(old), _total(row.rewards) - _total(old)
            sums[0] += is_new
            sums[1] += earned
            sums[2] += earned > 0 and not is_new
            sums[3] += more
            if row.assigned:
                assigned.append((*row.assigned, _is_known(row.rewards) - _is_known(old), more))
                latest = max(latest or start, start) if is_new else latest
        found = self._add_to_groups(connection, assigned) if assigned else None
        values = [
            dict(
                zip(_SUMMED, sums, strict=True),
                start=start,
                gain=found if start == latest else None,
            )
            for start, sums in periods.items()
        ]
        connection.execute(self._add_to_periods, values)

    def _add_to_groups(self, connection: sa.Connection, assigned: list[Any]) -> gain.Gain:
        sums = self._sums(connection)
        for share, is_control, bucket, *change in assigned:
            if share not in sums:
                sums[share] = np.zeros(gain.SUMS)
            sums[share][int(is_control), :, bucket] += change
        shares = {each[0] for each in assigned}
        values = [{"share": x, "sums": sums[x].astype("<f8").tobytes()} for x in shares]
        connection.execute(self._set_groups, values)
        return _estimate(sums)

    def _sums(self, connection: sa.Connection) -> dict[float, Floats]:
        rows = connection.execute(sa.select(self._groups).order_by(self._groups.c.share))
        return {share: np.frombuffer(x, "<f8").reshape(gain.SUMS).copy() for share, x in rows}

    def gain(self) -> gain.Gain:
        with self._database.reading() as connection:
            return _estimate(self._sums(connection))

    def periods(self, seconds: float) -> Sequence[Any]:
        """The last and those so long before it. ``gain`` is as it stood at each one's end."""
        start = self._periods.c.start
        last = sa.select(sa.func.max(self._periods.alias().c.start)).scalar_subquery()
        with self._database.reading() as connection:
            query = sa.select(self._periods).where(start >= last - int(seconds)).order_by(start)
            return connection.execute(query).all()


def _period(time: float, began: float) -> int:
    width = WIDTHS[0]
    for wider in WIDTHS[1:]:
        if wider > 3600 or time - began < MOST_SHOWN * width:
            break
        width = wider
    return int(time // width * width)


def _total(rewards: Sequence[float | None]) -> float:
    """A slate earns what its places do together."""
    return sum(filter(None, rewards))


def _is_known(rewards: Sequence[float | None]) -> bool:
    return any(each is not None for each in rewards)


def _estimate(sums: dict[float, Floats]) -> gain.Gain:
    return gain.estimate(np.reshape([*sums.values()], (-1, *gain.SUMS)))
