"""Gaussian rewards and unknown scales: those are sampled, with the Gaussian part integrated out."""

from functools import cached_property

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.engines.exact import ExactEngine, Pooled
from pgm_bandits.engines.mixtures.mixture import Fitted, Mixture
from pgm_bandits.engines.mixtures.walkers import Likelihood, drawn
from pgm_bandits.engines.table import needs_chains
from pgm_bandits.evidence.protocol import Evidence
from pgm_bandits.gaussian.protocol import Solver
from pgm_bandits.modelling.scales import Scales
from pgm_bandits.modelling.structure import by_action


class MarginalEngine(ExactEngine):
    """Given the scales, each Gaussian is exact, so only the mixture differs from "exact"."""

    name = "marginal"
    is_exact = False

    @cached_property
    def runs_chains(self) -> bool:  # type: ignore[override]
        return needs_chains(self.structure) is not None

    def likelihood(self, evidence: Evidence, start: Fitted | None) -> Likelihood:
        return _Exact(self.solver, self.pooled(evidence), self.scales)

    def posterior_mixture(self, evidence: Evidence, previous: Mixture | None, size: int) -> Mixture:
        likelihood = self.likelihood(evidence, None)
        mixture = self.sample_scales(likelihood, evidence, previous, size)
        if mixture.diagnostics.problems and not (previous or mixture.chain):
            mixture = self.run_chains(likelihood, evidence, None, size)
        return self.noted(mixture, likelihood.batch)


class GibbsEngine(MarginalEngine):
    """The "gibbs" engine for Gaussian rewards, whose only error is that of Monte Carlo."""

    name = "gibbs"
    runs_chains = True


class _Exact(Likelihood):
    """The potentials are the rewards as they stand, less each noise's factor."""

    def __init__(self, solver: Solver, pooled: Pooled, scales: Scales) -> None:
        self._solver, self.batch, self.work = solver, pooled.batch, pooled.batch.work
        self.sweep_work = 0.0, 2 * self.work
        self._rows = pooled.potentials(scales.noise)
        self._kind = kind = by_action(scales.noise_kind, pooled.action)
        if (kind < len(scales.parts.source)).any():
            self.noises = pooled.weight, kind
        self._scatter = pooled.squares / by_action(scales.noise, pooled.action) ** 2
        # What the potentials leave out depends on each factor through two sums.
        weight, squares = np.bincount(kind, pooled.weight), np.bincount(kind, self._scatter)
        self._used = np.flatnonzero(weight)
        self._sums = weight[self._used], squares[self._used]
        self._constant = pooled.log_rest(np.abs(scales.noise), with_squares=False)

    def log_evidences(self, factors: Floats, chains: Ints | None = None) -> Floats:
        (weight, squares), variance = self._sums, factors[:, self._used] ** 2
        rest = self._constant - (np.log(variance) @ weight + (1 / variance) @ squares) / 2
        return rest + self.batch.log_evidences(factors, *self._rows[2:], self._kind)

    def draws(self, factors: Floats, rng: np.random.Generator) -> tuple[Ints, Floats]:
        columns, eps, eta = drawn(self._solver, self.batch, factors, self._rows, self._kind, rng)
        if not len(self.noises[0]):
            return columns, np.square(eps, out=eps)
        errors = self._rows.precision * (self._rows.target - eta.T) ** 2 + self._scatter
        return columns, np.vstack([eps**2, (errors / factors[:, self._kind] ** 2).T])
