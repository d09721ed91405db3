"""All the sites at once, to convergence, at one value of the scales."""

import math
from typing import NamedTuple

import numpy as np

from pgm_bandits.base.arrays import Arrays, Floats
from pgm_bandits.engines.mixtures.components import Prior
from pgm_bandits.engines.propagation.potentials import newton_step, sweep
from pgm_bandits.evidence.counts import BinomialCounts, Counts, PoissonCounts
from pgm_bandits.evidence.protocol import Evidence
from pgm_bandits.gaussian.scalar.tree import ScalarTree
from pgm_bandits.gaussian.vector.tree import VectorTree
from pgm_bandits.modelling.structure import GaussianTree, by_action
from pgm_bandits.modelling.topology import prune

_NEWTON_STEPS, _SWEEPS = 60, 200
_DAMPING = 0.8


class Solution(NamedTuple):
    sites: Floats  # (n, 3): precision, target centred on the offset, and the skew of η there
    log_evidence: float
    sweeps: int
    change: float  # of the last sweep: the largest move of a mean or an sd, in sds


class Solver:
    """One site per observed action, or per row with context, on the observed part of the tree."""

    def __init__(self, tree: GaussianTree, is_poisson: bool, evidence: Evidence) -> None:
        self._is_poisson = is_poisson
        self._features: Floats | None = None
        if isinstance(evidence, Counts):
            self._action = evidence.observed()
            events, trials = evidence.totals(self._action)
            offset = by_action(tree.design.offsets(np.empty(0)), self._action)
            self._constant = evidence.total_log_constant()
        else:
            rows = evidence.rows()
            self._action = rows.action.copy()
            events, trials = rows.weight * rows.reward, rows.weight * rows.trials
            offset = tree.design.offset(rows.action, rows.context)
            self._features = tree.design.features(rows.context)
            log_constant = (PoissonCounts if is_poisson else BinomialCounts).log_constant
            self._constant = math.fsum(rows.weight * log_constant(rows.reward, rows.trials))
        self._counts = np.column_stack([events, trials, offset])
        observed, self._code = np.unique(self._action, return_inverse=True)
        self._tree = prune(tree, observed)

    def as_state(self, solution: Solution) -> Arrays:
        return {
            "action": self._action,
            "values": solution.sites[:, :2],
            "skew": solution.sites[:, 2],
        }

    def solve(self, prior: Prior, tolerance: float, start: Floats | None = None) -> Solution:
        """Damped parallel EP, from the sites ``start`` or else from the Laplace approximation."""
        kernel = self._kernel(prior._replace(tree=self._tree))
        sites = self._laplace(kernel) if start is None else start.copy()
        mean, variance = self._marginals(kernel, sites)
        damping, change, sweeps = _DAMPING, math.inf, 0
        while change > tolerance and sweeps < _SWEEPS:
            tree_part = kernel.log_evidence()
            site_part = sweep(self._is_poisson, self._counts, mean, variance, sites, damping)
            old_mean, old_sd, old_change = mean, np.sqrt(variance), change
            mean, variance = self._marginals(kernel, sites)
            sd = np.sqrt(variance)
            move = np.maximum(np.abs(mean - old_mean), np.abs(sd - old_sd))
            change, sweeps = float(np.max(move / (sd + 1e-9))) / damping, sweeps + 1
            if change > old_change:  # the sweeps overshoot
                damping = max(0.7 * damping, 0.1)
        return Solution(sites, tree_part + site_part + self._constant, sweeps, change)

    def _laplace(self, kernel: ScalarTree | VectorTree) -> Floats:
        """Newton's method, moving at most one logit a step: uncapped, it can diverge."""
        eta, sites = np.zeros(len(self._counts)), np.zeros((len(self._counts), 3))
        for _ in range(_NEWTON_STEPS):
            newton_step(self._is_poisson, self._counts, eta, sites)
            step = self._marginals(kernel, sites)[0] - eta
            if not np.abs(step).max() > 0.05:
                break
            eta += np.clip(step, -1.0, 1.0)
        return sites

    def _kernel(self, prior: Prior) -> ScalarTree | VectorTree:
        tree, factors = prior.tree, prior.factors()
        if self._features is not None:
            return VectorTree(tree.parent, tree.leaf, factors, tree.gain)
        return ScalarTree(tree.parent, tree.leaf, factors[:, 0, 0] ** 2, np.zeros(1), tree.gain)

    def _marginals(self, kernel: ScalarTree | VectorTree, sites: Floats) -> tuple[Floats, Floats]:
        """Put ``sites`` on the tree, and read the centred mean and variance of η at each."""
        precision, target, _ = sites.T.copy()
        if isinstance(kernel, ScalarTree):
            kernel.set_leaves(self._code, precision, target)
            mean, variance = kernel.node_moments()
            leaf, gain = self._tree.leaf, self._tree.gain
            return gain * mean[leaf], gain**2 * variance[leaf]
        assert self._features is not None
        scale = np.sqrt(precision)
        kernel.clear()
        kernel.add_rows(self._code, self._features * scale[:, None], target * scale)
        return kernel.row_moments(self._code, self._features)
