"""A clock beside any other Gaussian part, at a cost that is linear in the rows. It is approximate.

The two are fitted in turn, each to what the other leaves. The clock reads only how an action
changes from period to period. The static part keeps each action's average over its own rows, and
so its average move too.
"""

from typing import NamedTuple

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.base.cells import Cells
from pgm_bandits.gaussian.clock.on_tree import ClockBatch, Solved, TreeBatch
from pgm_bandits.gaussian.protocol import Potentials, Solver
from pgm_bandits.modelling.structure import GaussianTree, PlainDesign

_WIDE = 30.0  # units: the sd of a prior that leaves an action's average to the static part
_MOST_TURNS, _SETTLED = 10, 1e-3


def unpooled(n_actions: int, unit: float) -> GaussianTree:
    """A tree that tells the clock nothing of any action."""
    leaf = np.arange(1, n_actions + 1, dtype=np.int32)
    return GaussianTree(
        parent=np.append(-1, 0 * leaf).astype(np.int32),
        leaf=leaf,
        column_node=leaf,
        loading=np.full((n_actions, 1), _WIDE * unit),
        gain=np.ones(1),
        design=PlainDesign(np.ones((1, 1)), np.zeros((1, 1)), np.ones(1)),
        column_sites=(),
        follows_hierarchy=False,
    )


class Fitted(NamedTuple):
    """Both parts, for ``n`` rows of ``A`` actions."""

    static: Potentials  # one for each action and context
    clock: Solved  # of what the static part leaves
    known: Floats  # (A,): the variance of each average, which the static part accounts for
    static_mean: Floats  # (n,)
    mean: Floats
    variance: Floats
    log_evidence: float


class BesideBatch(ClockBatch):
    """``tree`` is `unpooled`."""

    def __init__(self, static: Solver, tree: GaussianTree, action: Ints, context: Floats) -> None:
        self.clock, self._wide = TreeBatch(tree, action, context[:, -1]), tree.loading.item(0) ** 2
        cells = Cells(context.shape[1])
        self._cell = cells.add(np.c_[action, context[:, :-1]])
        self._rows = cells.keys[:, 0].astype(np.int64), cells.keys[:, 1:]
        self.static = static.batch(*self._rows)
        self._alike = Cells(2).add(np.c_[self._cell, self.clock.slot].astype(float))
        self._owner = self.clock.slots.owner[self.clock.slot]
        self.work = 2 * (self.static.work + self.clock.work) + 40.0 * len(action)
        self._latest: Floats | None = None  # a fit asks about many values that lie close together

    def marginals(
        self, factors: Floats, precision: Floats, target: Floats
    ) -> tuple[Floats, Floats, float]:
        fitted = self.solve(factors, precision, target, self._latest)
        self._latest = fitted.static_mean if np.isfinite(fitted.log_evidence) else None
        return fitted.mean, fitted.variance, fitted.log_evidence

    def solve(
        self, factors: Floats, precision: Floats, target: Floats, start: Floats | None = None
    ) -> Fitted:
        """``start`` is a guess at the static part of each row."""
        slot, owner = self.clock.slot, self._owner
        static = self._solve_static(factors, precision, target)[1] if start is None else start
        clock, rest = self._solve_clock(factors, precision, target - static)
        trust = self._trust(precision, clock)
        weight, last = precision * trust, None
        for turns_left in reversed(range(_MOST_TURNS if start is None else _MOST_TURNS // 2)):
            # A Newton step for the static part, in which the moves are noise.
            miss = (target - static - clock.mean[slot]) / trust + clock.lasting_mean[owner]
            before = static
            potentials, static, spread, log_static = self._solve_static(
                factors, weight, before + miss
            )
            step = static - before
            step -= _pooled(owner, weight, step)[1][owner]  # which the clock does not see
            is_last = not turns_left or weight @ step**2 < 0.1 + _SETTLED * len(self._rows[0])
            if last is not None and not is_last:  # steps that shrink slowly are summed ahead
                change = step - last
                ahead = -(weight @ (step * change)) / (weight @ change**2 + 1e-300)
                static, last = static + min(float(ahead), 50.0) * (static - before), None
            else:
                last = step
            clock, rest = self._solve_clock(factors, precision, target - static)
            if is_last:
                break

        # Each row counts once: its changes over time in the clock, its average in the static part.
        total = np.bincount(owner, weight, len(clock.lasting_mean))
        averages = np.log1p(total * self._wide).sum() - total @ clock.lasting_mean**2
        own = clock.chains.variances()[slot]
        return Fitted(
            potentials, clock, 1 / (total + 1 / self._wide), static,
            static + clock.mean[slot] - clock.lasting_mean[owner],
            (1 - precision * own) ** 2 * spread + own,
            log_static + clock.log_evidence + (averages - rest) / 2,
        )  # fmt: skip

    def _solve_static(
        self, factors: Floats, precision: Floats, target: Floats
    ) -> tuple[Potentials, Floats, Floats, float]:
        """Its potentials, each row's mean and variance, and the log evidence less the misfit."""
        total, centre = _pooled(self._cell, precision, target)
        mean, variance, log_evidence = self.static.marginals(factors, total, centre)
        log_evidence += (total * (centre - mean) ** 2).sum() / 2
        cell = self._cell
        return Potentials(*self._rows, total, centre), mean[cell], variance[cell], log_evidence

    def _solve_clock(
        self, factors: Floats, precision: Floats, target: Floats
    ) -> tuple[Solved, float]:
        """Also the misfit within slots, which the clock does not see."""
        total, centre = _pooled(self.clock.slot, precision, target)
        rest = float((precision * (target - centre[self.clock.slot]) ** 2).sum())
        return self.clock.solve(np.append(1.0, factors[1:]), total, centre), rest

    def _trust(self, precision: Floats, clock: Solved) -> Floats:
        """The share of each row's precision that tells its context from the action's others.

        A move shifts all the contexts of a slot alike. So it hides nothing of a segment that has
        its usual part in the slot, and much of a price that has the slot to itself.
        """
        slot, cell, owner = self.clock.slot, self._cell, self._owner
        in_slot = np.bincount(slot, precision)[slot] + 1e-300
        usual = np.bincount(cell, precision)[cell] / (np.bincount(owner, precision)[owner] + 1e-300)
        together = np.bincount(self._alike, precision)[self._alike]
        alone = (together / in_slot - usual).clip(0) / (1 - usual + 1e-9)
        return (1 - alone * in_slot * clock.chains.variances()[slot]).clip(1e-9)


def _pooled(group: Ints, precision: Floats, target: Floats) -> tuple[Floats, Floats]:
    """One potential for each group of rows."""
    total = np.bincount(group, precision).astype(float)
    return total, np.bincount(group, precision * target) / total.clip(1e-300)
