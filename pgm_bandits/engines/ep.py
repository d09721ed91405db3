"""The "ep" engine: one solution for fixed scales, a weighted mixture of them for unknown ones."""

import math
from dataclasses import replace

import numpy as np

from pgm_bandits.base.arrays import Floats
from pgm_bandits.base.errors import FitError
from pgm_bandits.base.progress import steps
from pgm_bandits.engines.mixtures.component import Builder, Component
from pgm_bandits.engines.mixtures.engine import Likelihood, MixtureEngine
from pgm_bandits.engines.mixtures.mixture import Fitted, Mixture
from pgm_bandits.engines.propagation.online import EpByAction, EpByRow
from pgm_bandits.engines.propagation.sweeps import Sweeps
from pgm_bandits.engines.protocol import Diagnostics
from pgm_bandits.evidence.protocol import Evidence
from pgm_bandits.gaussian.protocol import Potentials

# How far, in sds, a last sweep may still move the posterior. A mixture's Monte Carlo error is far
# above its tolerance, and the evidence that weights it errs only by the tolerance squared.
_TOLERANCE, _MIXTURE_TOLERANCE = 1e-6, 3e-2
_SLACK = 0.25  # nats of a last sweep, which leaves an error of about 0.01 in a log weight
_COLD_SWEEPS, _WARM_SWEEPS = 20, 2  # that a solution usually takes
_REMEDY = 'check that the scales suit the data, or compile with method="nuts"'
_NOTHING = Fitted(np.empty(0, np.int64), np.empty((0, 3)))


class EpEngine(MixtureEngine):
    """For any family but the Gaussian. EP's evidence stands in for the scales' likelihood."""

    name = "ep"
    round_factor = 2.0

    def _sweeps(self, evidence: Evidence) -> Sweeps:
        return Sweeps(self.solver, self.latent, self.family, evidence)

    def builder(self, evidence: Evidence, start: Fitted | None, is_settled: bool) -> Builder:
        solver, start = self.solver, start or _NOTHING
        sweeps = None if is_settled or not len(evidence.observed()) else self._sweeps(evidence)

        def build(factors: Floats) -> Component:
            fitted = start if is_settled else _NOTHING
            if sweeps is not None:
                solution = sweeps.solve(factors, _MIXTURE_TOLERANCE, sweeps.aligned(start))
                if not math.isfinite(solution.change):
                    raise FitError(f"EP diverged; {_REMEDY}")
                fitted = Fitted(sweeps.cell, solution.values)
            potentials = Potentials(*evidence.keys(fitted.cell), *fitted.values.T[:2])
            gaussian = solver.gaussian(factors, potentials, sweeps and sweeps.batch)
            kind = EpByAction if self.is_self_correcting else EpByRow
            return kind(gaussian, factors, self.latent, self.family, fitted)

        work = solver.work + solver.row_work * len(start.cell)
        return Builder(build, work + (sweeps.work * (_WARM_SWEEPS + 1) if sweeps else 0.0))

    def posterior_mixture(self, evidence: Evidence, previous: Mixture | None, size: int) -> Mixture:
        sweeps = self._sweeps(evidence)
        start = sweeps.aligned(previous.potentials) if previous else None
        if self.latent.scales is None:
            return _fixed(sweeps, start)
        search = _Search(sweeps, start)
        likelihood = Likelihood(search.log_evidences, _WARM_SWEEPS * sweeps.work)
        mixture = self.sample_scales(likelihood, evidence, previous, size)
        problems = mixture.diagnostics.problems
        if search.failures > 0.1 * search.calls:
            problems += (
                f"EP did not converge at {search.failures} of {search.calls} values of the scales, "
                'which were dropped; give the scales narrower priors, or use method="nuts".',
            )
        figures = {"ep_sweeps": search.most_sweeps, "ep_not_converged": search.failures}
        assert search.best is not None
        return replace(
            mixture,
            diagnostics=Diagnostics(mixture.diagnostics.figures | figures, problems),
            potentials=Fitted(sweeps.cell, search.best),
        )


def _fixed(sweeps: Sweeps, start: Floats | None) -> Mixture:
    shorter = "Fewer distinct contexts would make it short."
    with steps("EP", _COLD_SWEEPS, sweeps.work, shorter) as advance:
        solution = sweeps.solve(np.ones(1), _TOLERANCE, start, advance)
    if not math.isfinite(solution.change):
        raise FitError(f"EP diverged; {_REMEDY}")
    problems = []
    if solution.change > 100 * _TOLERANCE:
        problems.append(
            f"EP did not converge: sweep {solution.sweeps} still moved the posterior by "
            f"{solution.change:.2g} sd; {_REMEDY}."
        )
    figures = {"ep_sweeps": solution.sweeps, "ep_last_change": solution.change}
    return Mixture(
        diagnostics=Diagnostics(figures, tuple(problems)),
        potentials=Fitted(sweeps.cell, solution.values),
        log_evidence=solution.log_evidence,
        work=_COLD_SWEEPS * sweeps.work / 2,
    )


class _Search:
    """EP's evidence, standing in for the scales' likelihood."""

    def __init__(self, sweeps: Sweeps, start: Floats | None) -> None:
        self._sweeps, self.best, self._best_value = sweeps, start, -math.inf
        self.calls = self.failures = self.most_sweeps = 0

    def log_evidences(self, factors: Floats) -> Floats:
        return np.array([self._log_evidence(each) for each in factors])

    def _log_evidence(self, factors: Floats) -> float:
        self.calls += 1
        solution = self._sweeps.solve(factors, _MIXTURE_TOLERANCE, self.best, slack=_SLACK)
        if not (solution.is_settled and math.isfinite(solution.log_evidence)):
            self.failures += 1
            return -math.inf
        self.most_sweeps = max(self.most_sweeps, solution.sweeps)
        if solution.log_evidence > self._best_value:
            self._best_value, self.best = solution.log_evidence, solution.values
        return solution.log_evidence
