"""All the potentials at once, to convergence, at one value of the scales."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pgm_bandits.base.arrays import Floats
from pgm_bandits.base.jit import plain
from pgm_bandits.engines.mixtures.mixture import Fitted
from pgm_bandits.engines.propagation.potentials import largest_move, newton_step, sweep
from pgm_bandits.evidence.protocol import Evidence
from pgm_bandits.families.family import Family
from pgm_bandits.families.links import IDENTITY
from pgm_bandits.gaussian.protocol import Solver
from pgm_bandits.modelling.structure import Latent

_NEWTON_STEPS, _SWEEPS = 60, 200
_DAMPING = 0.8  # from a cold start
_TILT_WORK = 300.0
_SAMPLED, _MOST_REST = 1_000, 1.5  # cells, and nats
_NEAR = 0.5  # sds of a move, below which the log evidence converges geometrically


class Solution(NamedTuple):
    """EP's potentials for ``n`` cells, at one value of the scales."""

    values: Floats  # (n, 3): precision, target centred on the offset, and the skew of η there
    log_evidence: float
    sweeps: int
    change: float  # of the last sweep: the largest move of a mean or an sd, in sds
    is_settled: bool  # whether it is as good as was asked for
    marginals: tuple[Floats, Floats, float]  # under these potentials, as a `Batch` gives them


class Sweeps:
    """Parallel EP, with one potential for each cell that has been observed."""

    def __init__(self, solver: Solver, latent: Latent, family: Family, evidence: Evidence) -> None:
        self.cell, first, lines, self._log_constant = evidence.lines()
        self._latent, self._family, rows = latent, family, evidence.keys(self.cell)
        self._cells = first, lines, plain(latent.design.offset(*rows))
        self.batch = solver.batch(*rows)
        tilts = _TILT_WORK * len(lines) * (1 if family.on_grid else 2)
        self.work = 15_000 + 3 * self.batch.work + tilts  # of one sweep
        self.has_nearby = len(self.cell) >= 2 * _SAMPLED

    def _rewards(self, factors: Floats) -> tuple[Any, ...]:
        """The kernels' first arguments."""
        return self._family.code, self._family.vector(self._latent.own_at(factors)), *self._cells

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

    def nearby(self, factors: Floats, solution: Solution) -> Callable[[Floats], float] | None:
        """The log evidence near the ``factors`` of a ``solution``, with its potentials kept.

        To first order that is the change in the Gaussian part alone. A sample of the cells tells
        the rest, and the result is NaN where that is too large. None if it would save little.
        """
        if not self.has_nearby:
            return None
        stride = len(self.cell) // _SAMPLED
        (first, lines, offsets), own = self._cells, self._latent.own_at(factors)
        counts, is_sampled = np.diff(first), np.zeros(len(self.cell), bool)
        is_sampled[np.random.default_rng(0).choice(len(counts), len(counts) // stride, False)] = (
            True
        )
        first = np.append(0, counts[is_sampled].cumsum())
        sample = first, lines[is_sampled.repeat(counts)], offsets[is_sampled]
        rewards, values = (*self._rewards(factors)[:2], *sample), solution.values
        (precision, target), chosen = values.T[:2].copy(), np.flatnonzero(is_sampled)

        def parts(mean: Floats, variance: Floats, gaussian_part: float) -> Floats:
            sampled = mean[chosen], variance[chosen], values[chosen]
            return np.array([gaussian_part, stride * sweep(*rewards, *sampled, 1.0)[0]])

        start = parts(*solution.marginals)

        def log_evidence(factors: Floats) -> float:
            if not np.array_equal(self._latent.own_at(factors), own):
                return math.nan
            change, rest = parts(*self.batch.marginals(factors, precision, target)) - start
            return solution.log_evidence + change + rest if abs(rest) < _MOST_REST else math.nan

        return log_evidence

    def _iterate(
        self, factors: Floats, tolerance: float, values: Floats, damping: float, most: int,
        advance: Callable[[int], None], slack: float = 0.0,
    ) -> Solution:  # fmt: skip
        found = self.batch.marginals(factors, values[:, 0], values[:, 1])
        mean, variance, gaussian_part = found
        change, sweeps, total = math.inf, 0, math.nan
        rewards, constant = self._rewards(factors), self._log_constant(self._latent.own_at(factors))
        while change > tolerance and sweeps < most:
            old, new = sweep(*rewards, mean, variance, values, damping)
            before, old_change, old_total = (mean, variance), change, gaussian_part + old
            found = self.batch.marginals(factors, values[:, 0], values[:, 1])
            mean, variance, gaussian_part = found
            change, sweeps = largest_move(mean, variance, *before) / damping, sweeps + 1
            # A matched potential's correction hardly depends on its cavity, so the old ones serve.
            total = gaussian_part + new
            if change < _NEAR and abs(total - old_total) < slack * damping:
                return Solution(values, total + constant, sweeps, change, True, found)
            if change > old_change:  # the sweeps overshoot
                damping = max(0.7 * damping, 0.1)
            advance(1)
        return Solution(values, total + constant, sweeps, change, change <= tolerance, found)

    def _laplace(self, factors: Floats, advance: Callable[[int], None]) -> Floats:
        """Newton's method, moving at most one logit a step: uncapped, it can diverge."""
        reach = math.inf if self._family.link.code == IDENTITY else 1.0  # which has no logits
        eta, values = np.zeros(len(self.cell)), np.zeros((len(self.cell), 3))
        for _ in range(_NEWTON_STEPS):
            newton_step(*self._rewards(factors), eta, values)
            mean, variance, _ = self.batch.marginals(factors, values[:, 0], values[:, 1])
            advance(1)
            close = 0.05 * (np.sqrt(variance) if reach > 1 else 1.0)
            if not (np.abs(mean - eta) > close).any():
                break
            eta += np.clip(mean - eta, -reach, reach)
        return values
