"""EP as an engine: one solution for fixed scales, a weighted mixture of them for unknown ones."""

import math
from collections.abc import Callable

import numpy as np

from pgm_bandits.base.arrays import Arrays, Floats
from pgm_bandits.base.errors import FitError
from pgm_bandits.base.progress import progress
from pgm_bandits.engines.mixtures.components import Component, Prior
from pgm_bandits.engines.mixtures.engine import FIXED, TreeEngine
from pgm_bandits.engines.mixtures.mixture import Mixture, effective_size
from pgm_bandits.engines.propagation.online import EpScalar, EpVector
from pgm_bandits.engines.propagation.solver import Solution, Solver
from pgm_bandits.engines.protocol import Diagnostics
from pgm_bandits.evidence.protocol import Evidence
from pgm_bandits.modelling.structure import Family

# How far, in sds, a last sweep may still move the posterior. A mixture's Monte Carlo error is far
# above its tolerance, and the evidence that weights it errs only by the tolerance squared.
_TOLERANCE, _MIXTURE_TOLERANCE = 1e-6, 1e-2
_DRAWS, _DRAWS_PER_SCALE = 256, 16  # of a finished fit; of an adaptive round
_FEWEST_EFFECTIVE, _FEWEST_EFFECTIVE_RUNNING = 25, 3


class EpEngine(TreeEngine):
    name = "ep"

    @property
    def _is_poisson(self) -> bool:
        return self.structure.reward.family is Family.POISSON

    def component(self, evidence: Evidence, prior: Prior, sites: Arrays | None) -> Component:
        if self.structure.context_dim is None:
            return EpScalar(prior, self._is_poisson, sites)
        return EpVector(prior, self._is_poisson, sites, evidence)

    def mixture(self, evidence: Evidence, previous: Mixture | None) -> Mixture:
        is_fixed = self.tree.scales is None
        if not evidence.counts().any():
            empty = Mixture(FIXED[None], np.ones(1), log_evidence=0.0)
            return empty if is_fixed else self.prior_mixture()
        solver = Solver(self.tree, self._is_poisson, evidence)
        return self._fixed(solver) if is_fixed else self._learned(solver, evidence, previous)

    def _fixed(self, solver: Solver) -> Mixture:
        solution = solver.solve(self.prior(FIXED), _TOLERANCE)
        remedy = 'check that the scales suit the data, or compile with method="nuts"'
        if not math.isfinite(solution.change):
            raise FitError(f"EP diverged; {remedy}")
        problems = []
        if solution.change > 100 * _TOLERANCE:
            problems.append(
                f"EP did not converge: sweep {solution.sweeps} still moved the posterior by "
                f"{solution.change:.2g} sd; {remedy}."
            )
        figures = {"ep_sweeps": solution.sweeps, "ep_last_change": solution.change}
        return Mixture(
            FIXED[None],
            np.ones(1),
            Diagnostics(figures, tuple(problems)),
            [solver.as_state(solution)],
            log_evidence=solution.log_evidence,
        )

    def _learned(self, solver: Solver, evidence: Evidence, previous: Mixture | None) -> Mixture:
        from pgm_bandits.engines.propagation.importance import (
            importance_sample,
        )  # SciPy is slow to import

        start = previous or self.prior_mixture()
        draws = _DRAWS_PER_SCALE * max(2 if previous else 4, len(self.scales.is_log))
        with progress("Fitting the scales", unit=" trees") as bar:
            target = _Target(self, solver, bar.update)
            sample = importance_sample(
                target,
                start.u,
                start.weight,
                self.scales.is_log,
                draws=draws,
                final_draws=draws if previous else self.draws or max(_DRAWS, 3 * draws),
                rng=np.random.default_rng(self.fit_seed(evidence, previous)),
            )
        effective, problems = effective_size(sample.weight), []
        if effective < (_FEWEST_EFFECTIVE_RUNNING if previous else _FEWEST_EFFECTIVE):
            problems.append(
                f"Only {effective:.1f} draws of the scales are effective; compile with a larger "
                'draws=, fix some of the scales, or use method="nuts".'
            )
        if target.failures > 0.1 * target.calls:
            problems.append(
                f"EP did not converge at {target.failures} of {target.calls} values of the scales, "
                'which were dropped; give the scales narrower priors, or use method="nuts".'
            )
        figures = {
            "draws": len(sample.weight),
            "ess": effective,
            "ep_sweeps": max(solution.sweeps for solution in sample.extras),
            "ep_not_converged": target.failures,
        }
        return Mixture(
            sample.u,
            sample.weight,
            Diagnostics(figures, tuple(problems)),
            [solver.as_state(solution) for solution in sample.extras],
            log_evidence=sample.log_mass,
        )


class _Target:
    """The scales' log posterior density, with EP's evidence standing in for the likelihood."""

    def __init__(self, engine: EpEngine, solver: Solver, tick: Callable[[], object]) -> None:
        self._engine, self._solver, self._tick = engine, solver, tick
        self._best_value = -math.inf
        self._best_sites: Floats | None = None  # the start for the next solution
        self.calls = self.failures = 0

    def __call__(self, u: Floats) -> tuple[float, Solution] | None:
        self._tick()
        prior, log_prior = self._engine.weighed_prior(u)
        if not (math.isfinite(log_prior) and np.isfinite(prior.loading).all()):
            return None
        self.calls += 1
        for start in (self._best_sites, None):
            solution = self._solver.solve(prior, _MIXTURE_TOLERANCE, start)
            value = log_prior + solution.log_evidence
            if solution.change <= _MIXTURE_TOLERANCE and math.isfinite(value):
                if value > self._best_value:
                    self._best_value, self._best_sites = value, solution.sites
                return value, solution
        self.failures += 1
        return None
