"""All the potentials at once, to convergence, at one value of the scales."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pgm_bandits.base.arrays import Floats
from pgm_bandits.engines.mixtures.mixture import Fitted
from pgm_bandits.engines.propagation.potentials import largest_move, newton_step, sweep
from pgm_bandits.evidence.counts import Counts
from pgm_bandits.gaussian.protocol import Solver
from pgm_bandits.modelling.structure import Design

_NEWTON_STEPS, _SWEEPS = 60, 200
_DAMPING = 0.8  # from a cold start
_TILT_WORK = 300.0
_NEAR = 0.5  # sds of a move, below which the log evidence converges geometrically


class Solution(NamedTuple):
    """EP's potentials for ``n`` cells, at one value of the scales."""

    values: Floats  # (n, 3): precision, target centred on the offset, and the skew of η there
    log_evidence: float
    sweeps: int
    change: float  # of the last sweep: the largest move of a mean or an sd, in sds
    is_settled: bool  # whether it is as good as was asked for


class Sweeps:
    """Parallel EP, with one potential for each cell that has been observed."""

    def __init__(self, solver: Solver, design: Design, evidence: Counts) -> None:
        self.cell = evidence.observed()
        self.rows = evidence.keys(self.cell)
        self._counts = np.column_stack([*evidence.totals(self.cell), design.offset(*self.rows)])
        self._is_poisson, self._constant = evidence.is_poisson, evidence.total_log_constant()
        self.batch = solver.batch(*self.rows)
        self.work = 15_000 + 3 * self.batch.work + _TILT_WORK * len(self.cell)  # of one sweep

    def aligned(self, fitted: Fitted | None) -> Floats | None:
        """Earlier potentials for our cells, if they cover enough of them to be a start."""
        if fitted is None or 2 * len(fitted.cell) < len(self.cell):
            return None
        if np.array_equal(fitted.cell, self.cell):
            return fitted.values
        place = self.cell.searchsorted(fitted.cell).clip(max=len(self.cell) - 1)
        values, is_ours = np.zeros((len(self.cell), 3)), self.cell[place] == fitted.cell
        values[place[is_ours]] = fitted.values[is_ours]
        return values

    def solve(
        self,
        factors: Floats,
        tolerance: float,
        start: Floats | None = None,
        advance: Callable[[int], None] = lambda _: None,
        slack: float = 0.0,
    ) -> Solution:
        """From the potentials ``start`` if that converges, or else from Laplace's.

        The log evidence settles long before the moments do. Where it is all that matters, a warm
        start may stop at the first sweep that changes it by less than ``slack``.
        """
        if start is not None:
            most = _SWEEPS // 10
            solution = self._iterate(factors, tolerance, start.copy(), 1.0, most, advance, slack)
            if solution.is_settled:
                return solution
        start = self._laplace(factors, advance)
        return self._iterate(factors, tolerance, start, _DAMPING, _SWEEPS, advance)

    def _iterate(
        self, factors: Floats, tolerance: float, values: Floats, damping: float, most: int,
        advance: Callable[[int], None], slack: float = 0.0,
    ) -> Solution:  # fmt: skip
        mean, variance, gaussian_part = self.batch.marginals(factors, values[:, 0], values[:, 1])
        change, sweeps, total = math.inf, 0, math.nan
        while change > tolerance and sweeps < most:
            old, new = sweep(self._is_poisson, self._counts, mean, variance, values, damping)
            before, old_change, old_total = (mean, variance), change, gaussian_part + old
            mean, variance, gaussian_part = self.batch.marginals(
                factors, values[:, 0], values[:, 1]
            )
            change, sweeps = largest_move(mean, variance, *before) / damping, sweeps + 1
            # A matched potential's correction hardly depends on its cavity, so the old ones serve.
            total = gaussian_part + new
            if change < _NEAR and abs(total - old_total) < slack * damping:
                return Solution(values, total + self._constant, sweeps, change, True)
            if change > old_change:  # the sweeps overshoot
                damping = max(0.7 * damping, 0.1)
            advance(1)
        return Solution(values, total + self._constant, sweeps, change, change <= tolerance)

    def _laplace(self, factors: Floats, advance: Callable[[int], None]) -> Floats:
        """Newton's method, moving at most one logit a step: uncapped, it can diverge."""
        eta, values = np.zeros(len(self._counts)), np.zeros((len(self._counts), 3))
        for _ in range(_NEWTON_STEPS):
            newton_step(self._is_poisson, self._counts, eta, values)
            step = self.batch.marginals(factors, values[:, 0], values[:, 1])[0] - eta
            advance(1)
            if not np.abs(step).max() > 0.05:
                break
            eta += np.clip(step, -1.0, 1.0)
        return values
