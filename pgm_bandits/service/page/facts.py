"""What the page is made from. Nothing here fits a model, or holds the agent's lock for long."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa
from scipy.special import ndtri

from pgm_bandits.agent.hierts import state_of
from pgm_bandits.agent.learner import Learner
from pgm_bandits.base.arrays import Floats, Ints, Label
from pgm_bandits.service.follower import Follower
from pgm_bandits.service.gain import Gain
from pgm_bandits.service.journal import ContextFields, Journal, Status
from pgm_bandits.service.traffic import Recent
from pgm_bandits.service.vocabulary import Vocabulary

LISTED = 8  # leaders, risers or fallers
LATEST = 3000  # closed decisions, by which the model's fit is judged
DAYS = 90  # that the charts reach back
_FEWEST_SHOWINGS = 30  # before and since, for an item's change to be judged
_TAIL = 0.025


class Interval(NamedTuple):
    """An item's estimate."""

    label: Label
    value: float
    low: float
    high: float
    detail: tuple[float, ...] = ()  # a mover's reward before and since some time, and that time


@dataclass
class Facts:
    """One moment of a journal, and of a model that follows it."""

    name: str | None
    version: str
    status: Status
    gain: Gain
    periods: Sequence[Any]  # rows of the table
    latest: Sequence[Any]  # closed decisions, newest first
    n_open: int
    versions: Sequence[Any]
    words: Vocabulary
    learner: Learner  # a copy, with the running fit
    retired: Ints
    n_waiting: int
    traffic: Recent
    _last: tuple[bytes, Floats] | None = None  # a context, and `expected` there

    @classmethod
    def of(cls, journal: Journal, follower: Follower) -> "Facts":
        state, words, tables = state_of(follower.agent), follower.vocabulary, journal.tables
        with state.learner.lock:
            copy, retired = state.learner.copier(), state.requests.retired
        learner, c = copy(), tables.decisions.c
        if learner.compiled.labels is not words.labels:  # items were added just now
            words = Vocabulary(follower.agent)
        status = journal.status(follower.place.lesson)
        latest = sa.select(c.time, c.contexts, c.actions, c.rewards).where(c.taught.is_not(None))
        # The open decisions come last, and may be far too many to step over.
        first_open = sa.select(c.time).where(c.due > status.now).order_by(c.due).limit(1)
        end = sa.func.coalesce(first_open.correlate(None).scalar_subquery(), status.now)
        latest = latest.where(c.time <= end).order_by(c.time.desc())
        is_served = tables.versions.c.number == tables.journal.c.published
        versions = sa.select(
            tables.versions.c.number, tables.versions.c.time, is_served.label("is_served")
        )
        with journal.database.reading() as connection:
            rows = connection.execute(latest.limit(LATEST)).all()
            n_open = connection.scalar(sa.select(sa.func.count()).where(c.due > status.now)) or 0
            versions = versions.join(tables.journal, sa.true()).order_by(sa.desc("number"))
            published = connection.execute(versions.limit(LISTED)).all()
        tallies = journal.tallies
        return cls(
            journal.name, follower.version, status, tallies.gain(),
            tallies.periods(DAYS * 86_400), rows, n_open, published, words, learner, retired,
            follower.place.n_waiting,
            follower.place.traffic.recent(words.hashes, 2 * _FEWEST_SHOWINGS),
        )  # fmt: skip

    def coded(self, context: ContextFields) -> Floats | None:
        """None if it is that of another model."""
        try:
            return self.learner.compiled.checks.context(self.words.one(context))
        except ValueError:
            return None

    def expected(self, context: Floats) -> Floats:
        """Each action's reward, by the running fit."""
        if self._last is None or self._last[0] != context.tobytes():
            self._last = context.tobytes(), self.learner.player.moments(context)[0]
        return self._last[1]

    def leaders(self) -> tuple[list[Interval], ContextFields]:
        """The items that are expected to earn the most, at the latest decision's context."""
        context = next(
            (x for row in self.latest[:50] if self.coded(x := row.contexts[0]) is not None), None
        )
        if context is None:
            context = self.words.contexts(self.words.example(), 1)[0]
        if (coded := self.coded(context)) is None:
            return [], {}
        player, labels = self.learner.player, self.words.labels.values
        mean = self.expected(coded)
        low, high = (player.quantile(level, coded) for level in (_TAIL, 1 - _TAIL))
        codes = np.delete(np.arange(len(mean)), self.retired)
        best = codes[np.argsort(-mean[codes])[:LISTED]].tolist()
        return [Interval(labels[i], mean[i], low[i], high[i]) for i in best], context

    def movers(self) -> list[list[Interval]]:
        """The items whose reward has clearly risen, and fallen, since the start of some period.

        The intervals hold for all items and periods together, or some would stand out by chance.
        """
        _, starts, busy, by_period = self.traffic
        before = by_period.cumsum(axis=1)[:, :-1]
        sides = np.stack([before, by_period.sum(axis=1, keepdims=True) - before], axis=1)
        period, item = np.nonzero((sides[0] >= _FEWEST_SHOWINGS).all(axis=0))
        n, total, squares = sides[:, :, period, item]
        mean = total / n
        variance = (squares - total * mean).clip(0) / (n - 1)
        together = squares.sum(axis=0) / n.sum(axis=0) - (total.sum(axis=0) / n.sum(axis=0)) ** 2
        # A side that has yet to meet a reward looks steadier than it is.
        sd = np.sqrt((np.maximum(variance, together) / n).sum(axis=0)) + 1e-9 * abs(mean[0])
        change, reach = mean[1] - mean[0], -ndtri(_TAIL / max(len(item), 1)) * sd
        low, high, found = change - reach, change + reach, []
        for margin in low, -high:
            clearest: dict[Label, Interval] = {}
            for i in np.argsort(-margin)[: np.count_nonzero(margin > 0)][: LISTED * len(starts)]:
                label, detail = (
                    self.words.labels.values[busy[item[i]]],
                    (*mean[:, i], starts[period[i] + 1]),
                )
                clearest.setdefault(label, Interval(label, change[i], low[i], high[i], detail))
            found.append([*clearest.values()][:LISTED])
        return found
