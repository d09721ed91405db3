"""The "ep" engine: one solution for fixed scales, a weighted mixture of them for unknown ones."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.base.errors import FitError
from pgm_bandits.base.progress import steps
from pgm_bandits.engines.mixtures.component import Builder, Component
from pgm_bandits.engines.mixtures.engine import MixtureEngine
from pgm_bandits.engines.mixtures.mixture import Fitted, Mixture
from pgm_bandits.engines.mixtures.walkers import Likelihood, drawn
from pgm_bandits.engines.propagation.online import EpByAction, EpByRow
from pgm_bandits.engines.propagation.sweeps import Sweeps
from pgm_bandits.engines.protocol import Diagnostics
from pgm_bandits.evidence.protocol import Evidence
from pgm_bandits.families.links import IDENTITY, LOG
from pgm_bandits.gaussian.protocol import CALL_WORK, Gaussian, Potentials

# How far, in sds, a last sweep may still move the posterior. A mixture's Monte Carlo error is far
# above its tolerance, and the evidence that weights it errs only by the tolerance squared.
_TOLERANCE, _MIXTURE_TOLERANCE = 1e-6, 3e-2
_SLACK = 0.25  # nats of a last sweep, which leaves an error of about 0.01 in a log weight
_COLD_SWEEPS, _WARM_SWEEPS = 20, 2  # that a solution usually takes
_REMEDY = 'check that the scales suit the data, or compile with method="nuts"'
_PROBED, _WIDE, _OFTEN_WIDE = 64, 5.0, 0.005  # draws; a step's sd, in logits or logs; a share
_TOO_WIDE = (
    "The tails are so heavy that mean() and std() may be far too high for an action with few "
    "rewards. Use lighter ones, or bound the local scales as the presets do."
)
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
        work += sweeps.work * (_WARM_SWEEPS + 1) if sweeps else 0.0
        return Builder(build, work, getattr(sweeps and sweeps.batch, "room", 0.0))

    def component(self, gaussian: Gaussian, factors: Floats) -> Component:
        return EpByRow(gaussian, factors, self.latent, self.family, _NOTHING)

    def likelihood(self, evidence: Evidence, start: Fitted | None) -> "_Search":
        return _Search(self, self._sweeps(evidence), evidence, start)

    def posterior_mixture(self, evidence: Evidence, previous: Mixture | None, size: int) -> Mixture:
        search = self.likelihood(evidence, previous.potentials if previous else None)
        if self.latent.scales is None:
            return self.noted(_fixed(search.sweeps, search.best), search.batch)
        mixture = self.noted(self.sample_scales(search, evidence, previous, size), search.batch)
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
            potentials=Fitted(search.sweeps.cell, search.best),
        )


class EpGibbsEngine(EpEngine):
    """The "gibbs" engine for any other family. EP is solved anew for each sweep."""

    name = "gibbs"
    runs_chains = True

    def describe(self, found: Diagnostics) -> str:
        return f"{super().describe(found)}, and the rewards' likelihood approximated by EP"

    def posterior_mixture(self, evidence: Evidence, previous: Mixture | None, size: int) -> Mixture:
        mixture = super().posterior_mixture(evidence, previous, size)
        if previous or (link := self.family.link.code) == IDENTITY:
            return mixture
        factors = self.scales.law.evaluate(mixture.u[mixture.thin(_PROBED)[0]])[1]
        is_local = self.scales.kind < len(self.scales.parts.source)
        sd = np.abs(self.latent.loading[is_local] * factors[:, self.scales.kind[is_local]])
        # One wide step spoils the mean of an exponential, and many spoil EP's of a chance.
        if (sd > _WIDE).sum() <= (0 if link == LOG else _OFTEN_WIDE * sd.size):
            return mixture
        figures, problems = mixture.diagnostics.figures, (*mixture.diagnostics.problems, _TOO_WIDE)
        return replace(mixture, diagnostics=Diagnostics(figures, problems))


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


class _Search(Likelihood):
    """EP's evidence, standing in for the scales' likelihood.

    Within a chain's sweep, the potentials that were fitted at its start stand in for the rewards.
    Their evidence has EP's slope there. But they cannot follow a family's own parameters.
    """

    def __init__(
        self, engine: EpEngine, sweeps: Sweeps, evidence: Evidence, start: Fitted | None
    ) -> None:
        self.sweeps, self.batch, self.work = sweeps, sweeps.batch, _WARM_SWEEPS * sweeps.work
        self.best, self._best_value = sweeps.aligned(start), -math.inf
        self.saving = max(self.work / (3 * self.batch.work), 1.0) if sweeps.has_nearby else 1.0
        self.calls = self.failures = self.most_sweeps = 0
        self._engine, self._keys = engine, evidence.keys(sweeps.cell)
        self._latest: dict[int | None, Floats] = {}  # each chain's potentials
        scales = engine.latent.scales
        self._has_own = bool(scales and len(scales.own_kind))
        self._unit = np.full(
            len(sweeps.cell), scales.noise_kind[0] if scales else 0
        )  # a factor of 1
        self.sweep_work = self.work, self.work if self._has_own else 4 * self.batch.work + CALL_WORK
        self._nearby: Callable[[Floats], float] | None = None  # the best so far

    def log_evidences(self, factors: Floats, chains: Ints | None = None) -> Floats:
        if chains is None or self._has_own:
            owners = [None] * len(factors) if chains is None else chains.tolist()
            return np.array(list(map(self._log_evidence, factors, owners)))
        found = np.empty(len(factors))
        for chain in set(chains.tolist()):
            ours, rows = chains == chain, self._rows(chain)
            found[ours] = self.batch.log_evidences(factors[ours], *rows[2:], self._unit)
        return found

    def settle(self, factors: Callable[[], Floats]) -> None:
        for chain, each in enumerate([] if self._has_own else factors()):
            self._log_evidence(each, chain)

    def draws(self, factors: Floats, rng: np.random.Generator) -> tuple[Ints, Floats]:
        squares, solver = [], self._engine.solver
        for chain, each in enumerate(factors):
            if self._has_own:
                self._log_evidence(each, chain)
            columns, eps, _ = drawn(
                solver, self.batch, each[None], self._rows(chain), self._unit, rng
            )
            squares.append(eps**2)
        return columns, np.hstack(squares)

    def _rows(self, chain: int) -> Potentials:
        if (values := self._latest.get(chain, self.best)) is None:
            raise FitError(f"EP diverged; {_REMEDY}")
        return Potentials(*self._keys, values[:, 0], values[:, 1])

    def _log_evidence(self, factors: Floats, chain: int | None) -> float:
        self.calls += 1
        if chain is None and self._nearby and math.isfinite(value := self._nearby(factors)):
            return value
        start = self._latest.get(chain, self.best)
        solution = self.sweeps.solve(factors, _MIXTURE_TOLERANCE, start, slack=_SLACK)
        if not (solution.is_settled and math.isfinite(solution.log_evidence)):
            self.failures += 1
            return -math.inf
        self.most_sweeps = max(self.most_sweeps, solution.sweeps)
        if chain is not None:
            self._latest[chain] = solution.values
        if solution.log_evidence > self._best_value:
            self._best_value, self.best = solution.log_evidence, solution.values
            self._nearby = self.sweeps.nearby(factors, solution) if chain is None else None
        return solution.log_evidence
