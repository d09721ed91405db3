"""Playing for amounts: a running fit of the chance and one of the size, multiplied in each draw."""

import math
from statistics import NormalDist
from typing import Any, TypeVar

import numpy as np

from pgm_bandits.base.arrays import Arrays, Floats, Ints, Stream, nest
from pgm_bandits.engines.protocol import Diagnostics, Learned, Outlook, Player
from pgm_bandits.evidence.orders import Orders, Part, Scatter
from pgm_bandits.evidence.rows import Row, Rows
from pgm_bandits.families import links
from pgm_bandits.gaussian.choice import Choice, leaders
from pgm_bandits.gaussian.random import next_seed
from pgm_bandits.gaussian.scalar.tree import ScalarTree

T = TypeVar("T")


def views(evidence: Orders, scatter: Scatter) -> tuple[Any, Any]:
    """The evidence of the chance, and that of the size."""
    return Part(evidence, scatter, False), Part(evidence, scatter, True)


def product(one: tuple[Floats, Floats], other: tuple[Floats, Floats]) -> tuple[Floats, Floats]:
    """The mean and sd of the product of two independent values, from theirs."""
    (a, a_sd), (b, b_sd) = one, other
    return a * b, np.hypot(a_sd * np.hypot(b, b_sd), a * b_sd)


def both_named(rate: dict[str, T], size: dict[str, T]) -> dict[str, T]:
    parts = {"rate": rate, "size": size}
    return {f"{part}.{name}": x for part, values in parts.items() for name, x in values.items()}


def both_diagnostics(rate: Diagnostics, size: Diagnostics, scatter: Scatter) -> Diagnostics:
    figures = both_named(rate.figures, size.figures) | {"shape": 1 / scatter.relative}
    return Diagnostics(figures, tuple(dict.fromkeys(rate.problems + size.problems)))


class AmountsPlayer(Player):
    """Between refits the orders' ``scatter`` stays as it was. ``order`` is the usual one."""

    def __init__(
        self, rate: Any, size: Any, scatter: Scatter, order: float, is_outrun: bool = False
    ) -> None:
        self._players = self._rate, self._size = rate, size
        self._scatter, self._order, self._is_outrun = scatter, order, is_outrun
        self.block, self.pending = max(rate.block, size.block), rate.pending
        self._views: tuple[Any, Any] | None = None

    def _parts(self, evidence: Any) -> tuple[Any, Any]:
        if self._views is None or self._views[0].orders is not evidence:
            self._views = views(evidence, self._scatter)
        return self._views

    @property
    def is_behind(self) -> bool:  # type: ignore[override]
        return self._rate.is_behind or self._size.is_behind

    def turn_to(self, period: float) -> None:
        self._rate.turn_to(period)
        self._size.turn_to(period)

    def top(self, k: int, context: Floats, choice: Choice, stream: Stream) -> Ints:
        return self.top_many(k, context[None], choice, stream)

    def top_many(self, k: int, contexts: Floats, choice: Choice, stream: Stream) -> Ints:
        if isinstance(rate := self._rate.gaussian, ScalarTree):
            return rate.top_of_product(self._size.gaussian, len(contexts), k, choice, stream)
        rng = np.random.default_rng(next_seed(stream))
        draws = (self.draw(context, choice.temperature, rng) for context in contexts)
        return np.array([leaders(each, k, choice, stream) for each in draws])

    def draw(self, context: Floats, temperature: float, rng: np.random.Generator) -> Floats:
        return self._rate.draw(context, temperature, rng) * self._size.draw(
            context, temperature, rng
        )

    def moments(self, context: Floats) -> tuple[Floats, Floats]:
        return product(self._rate.moments(context), self._size.moments(context))

    def quantile(self, level: float, context: Floats) -> Floats:
        mean, sd = self.outlook(context)[:2]
        return links.log.expected(mean + NormalDist().inv_cdf(level) * sd)

    def outlook(self, context: Floats) -> Outlook:
        """On the log scale, where the two parts add."""
        chance, size = (player.outlook(context) for player in self._players)
        rate = links.logit.expected(chance.mean).clip(1e-100)
        sd = np.hypot((1 - rate) * chance.sd, size.sd)
        noise = np.sqrt((1 - rate + self._scatter.relative) / rate)
        drift = math.hypot(chance.move, size.move), min(chance.lasts, size.lasts)
        return Outlook(np.log(rate) + size.mean, sd, noise, links.LOG, *drift, is_skewed=True)

    def observe_one(self, evidence: Any, row: Row) -> None:
        (rate, size), (action, y, context, weight, trials) = self._parts(evidence), row
        if trials != 1:  # only a refit can tell how many orders a total holds
            self._rate.pending, self._is_outrun = self._rate.pending + 1, True
        elif not y:
            self._rate.observe_one(rate, row)
        else:
            shape = 1 / self._scatter.relative
            self._rate.observe_one(rate, Row(action, 1.0, context, weight, 1.0))
            self._size.observe_one(size, Row(action, shape, context, weight, shape * y))
        self.pending = self._rate.pending

    def observe(self, evidence: Any, rows: Rows) -> None:
        rate, size = self._parts(evidence)
        self._is_outrun |= bool((rows.trials != 1).any())
        if self._is_outrun:
            self._rate.pending += rows.size
        else:
            self._rate.observe(rate, rows._replace(reward=np.sign(rows.reward)))
            self._size.observe(size, self._orders(rows))
        self.pending = self._rate.pending

    def _orders(self, rows: Rows) -> Rows:
        """Those with an order, as the size's family takes them."""
        rows, shape = rows.take(rows.reward > 0), 1 / self._scatter.relative
        return rows._replace(reward=np.full(rows.size, shape), trials=shape * rows.reward)

    def revise(self, evidence: Any, rows: Rows, reward: Floats) -> None:
        """A late order is one more for the size. One that has changed needs its whole cell."""
        rate, size = self._parts(evidence)
        is_followed = self._rate.gaussian.replaces or not rows.reward.any()
        self._is_outrun |= not is_followed or bool((rows.trials != 1).any())
        if self._is_outrun:
            self._rate.pending += rows.size
        else:
            self._rate.revise(rate, rows._replace(reward=np.sign(rows.reward)), np.sign(reward))
            self._size.observe(
                size, self._orders(rows._replace(reward=np.fmax(rows.reward, reward)))
            )
        self.pending = self._rate.pending

    def cadence(self, fitted_rows: int) -> int:
        return self._rate.cadence(fitted_rows)

    def is_degenerate(self) -> bool:
        return self._is_outrun or self._rate.is_degenerate() or self._size.is_degenerate()

    def refit(self, evidence: Any) -> Player:
        rate, size = views(evidence, scatter := evidence.scatter(self._order))
        return AmountsPlayer(self._rate.refit(rate), self._size.refit(size), scatter, self._order)

    def redraw(self, evidence: Any, phase: float | None = None) -> Player:
        if self._is_outrun:
            return self.refit(evidence)
        (rate, size), other = views(evidence, self._scatter), phase and 7 * phase % 1
        players = self._rate.redraw(rate, phase), self._size.redraw(size, other)
        return AmountsPlayer(*players, self._scatter, self._order)

    def learned(self) -> Learned:
        return both_named(self._rate.learned(), self._size.learned())

    def diagnostics(self) -> Diagnostics:
        return both_diagnostics(self._rate.diagnostics(), self._size.diagnostics(), self._scatter)

    def state(self) -> Arrays:
        own = self._scatter._asdict() | {"is_outrun": self._is_outrun}
        state = {name: np.array(value) for name, value in own.items()}
        return state | nest("rate", self._rate.state()) | nest("size", self._size.state())
