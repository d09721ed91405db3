"""The steps that every engine on a Gaussian part takes in the same way."""

import math
from abc import abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from pgm_bandits.base.arrays import Arrays, Floats, unnest
from pgm_bandits.base.errors import FitError
from pgm_bandits.base.progress import steps
from pgm_bandits.engines.mixtures import chains
from pgm_bandits.engines.mixtures.clock import ClockPlayer
from pgm_bandits.engines.mixtures.component import Builder, Component
from pgm_bandits.engines.mixtures.fingerprint import fingerprint, probe, probe_rows
from pgm_bandits.engines.mixtures.fit import MixtureFit
from pgm_bandits.engines.mixtures.importance import importance_sample
from pgm_bandits.engines.mixtures.local import LocalSampler
from pgm_bandits.engines.mixtures.mixture import Fitted, Mixture, effective_size
from pgm_bandits.engines.mixtures.peak import find_peak, stencil_size
from pgm_bandits.engines.mixtures.player import MixturePlayer
from pgm_bandits.engines.mixtures.walkers import Likelihood
from pgm_bandits.engines.protocol import Diagnostics, Engine, Player
from pgm_bandits.evidence.protocol import Evidence
from pgm_bandits.families.family import Family
from pgm_bandits.families.links import IDENTITY
from pgm_bandits.families.table import NORMAL
from pgm_bandits.gaussian.clock.solver import ClockSolver
from pgm_bandits.gaussian.protocol import Gaussian, Solver
from pgm_bandits.gaussian.scalar.tree import ScalarSolver
from pgm_bandits.gaussian.vector.tree import VectorSolver
from pgm_bandits.modelling.scales import Scales
from pgm_bandits.modelling.structure import GaussianTerms, GaussianTree
from pgm_bandits.modelling.timed import timed

_PRIOR_DRAWS = 2_000
_RENEWING_STEPS = 4  # of slicing, after which a local scale has all but forgotten its start
_UNTAPED = 16  # values of the scales at once, where each has a factor for every loading
_POINT_WORK = 1_000.0  # of proposing and weighing one value of the scales
# A finished fit takes as many draws as the first amount of work buys, but 256 while they cost less
# than the second, and never under 64.
_SMALL_WORK, _LARGE_WORK = 1.5e6, 1.5e9
_QUICK_WORK = 2e6  # of all the Gaussians behind a refreshed fit
_FEWEST_EFFECTIVE, _FEWEST_EFFECTIVE_RUNNING = 25, 2.5
_REMEDY = "Fewer distinct contexts or unknown scales, or scales that you give, would make it short."
_STEPS = "crossed_steps"
_CROSSED = (
    ". Two large groups are crossed, so each has a factor of its own: given the scales, the means "
    "are those of one factor, but the variances are approximate"
)


class MixtureEngine(Engine):
    """A subclass says how likely each value of the scales is, and how to build its Gaussian."""

    round_factor = 1.0  # the work of a round, over that of its Gaussian alone
    runs_chains = False  # whether the scales are drawn by MCMC, and not by importance sampling

    @abstractmethod
    def posterior_mixture(self, evidence: Evidence, previous: Mixture | None, size: int) -> Mixture:
        """`mixture`, for evidence that is not empty. A ``size`` of 0 leaves that to the engine."""

    @abstractmethod
    def builder(self, evidence: Evidence, start: Fitted | None, is_settled: bool) -> Builder:
        """``start`` holds potentials to fit from, or to take as they are if ``is_settled``."""

    @abstractmethod
    def component(self, gaussian: Gaussian, factors: Floats) -> Component:
        """One that adds each further row to this Gaussian."""

    def likelihood(self, evidence: Evidence, start: Fitted | None) -> Likelihood:
        """For an engine with unknown scales: theirs. ``start`` holds potentials to fit from."""
        raise NotImplementedError

    def log_evidence(self, evidence: Evidence, component: Component) -> float | None:
        """With fixed scales, where the one component determines it."""
        return None

    @cached_property
    def latent(self) -> GaussianTree | GaussianTerms:
        """The model's, with any clock's settings among its scales."""
        latent = self.structure.latent
        assert latent is not None
        return (
            timed(latent, self.structure.context.width, self._unit)
            if self.structure.clock
            else latent
        )

    @cached_property
    def _unit(self) -> float:
        """About how much rewards differ on the scale of ``η``. On a link's scale that is 1."""
        latent, factors = self.structure.latent, np.ones(1)
        if latent is None or self.family.link.code != IDENTITY:
            return 1.0
        if latent.scales:
            law = latent.scales.parts
            start = np.zeros(len(law.places) - law.n_local)
            peak = find_peak(lambda u: law.shared.evaluate(u)[0], start) if len(start) else None
            shared = law.shared.evaluate((peak.u if peak else start)[None])[1]
            factors = law.joined(shared.T, np.ones((law.n_local, 1)))[:, 0]
        noise = latent.design.noise(*probe_rows(self.structure))[:1] * latent.noise_at(factors)[0]
        noise = self.family.noise(
            np.zeros(1), noise if self.family is NORMAL else latent.own_at(factors)
        )
        sizes = np.abs(latent.loading_at(factors))
        return math.hypot(noise.item(), np.median(sizes[sizes > 0]) if sizes.any() else 0.0)

    @property
    def player_kind(self) -> type[MixturePlayer]:
        return ClockPlayer if self.structure.clock else MixturePlayer

    @property
    def family(self) -> Family:
        return self.structure.reward.family

    @property
    def is_self_correcting(self) -> bool:
        """Whether a player works out an action's potential anew from all its rewards."""
        return self.solver.replaces and self.family.keeps != "rows"

    def factors(self, u: Floats) -> Floats:
        """At one value of the scales, ``(H,)``."""
        scales = self.latent.scales
        return scales.law.evaluate(u[None])[1][0] if scales else np.ones(1)

    @cached_property
    def _static_solver(self) -> Solver:
        structure = self.structure
        if structure.clock and structure.latent:
            structure = replace(
                structure, latent=replace(structure.latent, scales=self.latent.scales)
            )
        if structure.tree is None:
            from pgm_bandits.gaussian.sparse.solver import SparseSolver  # which imports SciPy

            return SparseSolver(structure, must_be_exact=self.is_exact)
        # A clock's own recursion is for a tree without gains. The vector tree takes any.
        is_scalar = not (
            structure.context.width or (structure.clock and (structure.tree.gain != 1).any())
        )
        return (ScalarSolver if is_scalar else VectorSolver)(structure)

    @cached_property
    def solver(self) -> Solver:
        static = self._static_solver
        return ClockSolver(self.structure, static, self._unit) if self.structure.clock else static

    def describe(self, found: Diagnostics) -> str:
        text = self.solver.description + ", with the scales drawn by MCMC" * self.runs_chains
        return text + _CROSSED * any(name.endswith(_STEPS) for name in found.figures)

    @staticmethod
    def noted(mixture: Mixture, batch: Any) -> Mixture:
        """With a figure that tells if the ``batch`` of its rows was solved as two crossed sides."""
        if not (steps := getattr(getattr(batch, "static", batch), "most_steps", 0)):
            return mixture
        found = mixture.diagnostics
        return replace(mixture, diagnostics=replace(found, figures=found.figures | {_STEPS: steps}))

    @property
    def scales(self) -> Scales:
        assert self.latent.scales is not None
        return self.latent.scales

    @cached_property
    def local_sampler(self) -> LocalSampler:
        return LocalSampler(self.scales.parts)

    def renewed(self, u: Floats, rng: np.random.Generator) -> Floats:
        """The factors at ``u``'s shared scales, with any local ones drawn from their prior."""
        if not (self.latent.scales and (law := self.scales.parts).n_local):
            return self.factors(u)
        v, shared = np.split(u[law.places, None], [law.n_local])
        scale, none = np.empty(v.shape), np.zeros(v.shape)
        for _ in range(_RENEWING_STEPS):
            self.local_sampler.move(shared, v, scale, none[:, 0], none, rng)
        return law.joined(law.shared.evaluate(shared.T)[1].T, scale)[:, 0]

    def mixture(self, evidence: Evidence, previous: Mixture | None, size: int = 0) -> Mixture:
        """A finished fit of ``size`` draws or, given the ``previous`` one, a cheap running one."""
        if len(evidence.observed()):
            evidence = evidence.at_full_strength() if self.latent.scales else evidence
            return self.posterior_mixture(evidence, previous, size or self.draws or 0)
        return self.prior_mixture if self.latent.scales else Mixture(log_evidence=0.0)

    @cached_property
    def prior_mixture(self) -> Mixture:
        n, origin = self.draws or _PRIOR_DRAWS, np.zeros(len(self.scales.is_log))
        if self.runs_chains:
            sample = chains.finished(self, None, self.draws or 0, np.random.default_rng(self.seed))
            return replace(sample, log_evidence=0.0, diagnostics=Diagnostics())
        sample = self._sample(None, origin, None, max(n, _PRIOR_DRAWS), self.seed)
        return replace(sample, log_evidence=0.0, work=0.0)

    def seed_for(self, evidence: Evidence, previous: Mixture | None) -> int:
        """A finished fit's seed ignores the number of rows, which batching can change."""
        key = [self.seed] if previous is None else [self.seed, evidence.size]
        return int(np.random.SeedSequence(key).generate_state(1)[0] >> 1)

    def run_chains(
        self, likelihood: Likelihood, evidence: Evidence, previous: Mixture | None, size: int
    ) -> Mixture:
        """`sample_scales`, by MCMC."""
        rng = np.random.default_rng(self.seed_for(evidence, previous))
        if previous is None:
            return chains.finished(self, likelihood, size, rng)
        return chains.running(self, likelihood, previous, rng)

    def advanced(
        self, evidence: Evidence, mixture: Mixture, start: Fitted | None, phase: float
    ) -> Mixture:
        """A player's chain, one sweep on. The ``phase`` seeds the sweep."""
        rng = np.random.default_rng(int(phase * 2**53))
        return chains.advanced(self, self._in_a_sweep(evidence, start), mixture, rng)

    def _in_a_sweep(self, evidence: Evidence, start: Fitted | None) -> Likelihood | None:
        is_empty = not len(evidence.observed())
        return None if is_empty else self.likelihood(evidence.at_full_strength(), start)

    def sample_scales(
        self, likelihood: Likelihood, evidence: Evidence, previous: Mixture | None, size: int
    ) -> Mixture:
        """By importance sampling. A running fit needs few draws, and starts from the last."""
        if self.runs_chains or (previous and previous.chain):
            return self.run_chains(likelihood, evidence, previous, size)
        near, work = previous or self.prior_mixture, likelihood.work + _POINT_WORK
        start = np.array([np.median(column) for column in near.u[near.thin(33)[0]].T])
        spacing, is_costly = None, False
        if previous is not None:
            spread = np.sqrt(near.weight @ (near.u - near.weight @ near.u) ** 2)
            size, spacing = 0, np.clip(spread / 2, 1e-5, 0.3)
        elif not size:
            small = _SMALL_WORK * (1 if self.solver.replaces else 8)  # the others cost more anyway
            affordable = max(min(small / work, _PRIOR_DRAWS), min(256, _LARGE_WORK / work))
            size = int(max(affordable, 64, 12 * len(start)))
            is_costly = size * work > _LARGE_WORK / 4
        seed = self.seed_for(evidence, previous)
        return self._sample(likelihood, start, spacing, size, seed, is_costly)

    def _sample(
        self, likelihood: Likelihood | None, start: Floats, spacing: Floats | None, size: int,
        seed: int, is_costly: bool = False,
    ) -> Mixture:  # fmt: skip
        """A ``size`` of 0 asks for a running fit."""
        law, stencil = self.scales.law, stencil_size(len(start))
        work = _POINT_WORK + (likelihood.work if likelihood else 0.0)
        running = int(np.clip(_SMALL_WORK / 4 / work, 16 + 4 * len(start), 128))
        wanted, repairs = (max(size / 4, 1.5 * _FEWEST_EFFECTIVE), 24) if size else (8, 4)
        rng = np.random.default_rng(seed)
        total, usual = (
            (size or running) + 4 * stencil,
            work / (likelihood.saving if likelihood else 1),
        )
        with steps("Fitting the scales", total, usual, _REMEDY) as advance:

            def density(u: Floats) -> Floats:
                values, batch = np.empty(len(u)), int(1e8 / work) + 1 if law.tape else _UNTAPED
                for i in range(0, len(u), batch):
                    log_prior, factors = law.evaluate(u[i : i + batch])
                    is_fine = np.isfinite(log_prior) & (np.abs(factors) < 1e100).all(axis=1)
                    values[i : i + batch] = np.where(is_fine, log_prior, -np.inf)
                    if likelihood and is_fine.any():
                        values[i : i + batch][is_fine] += likelihood.log_evidences(factors[is_fine])
                    advance(len(is_fine))
                return np.where(np.isfinite(values), values, -np.inf)

            with np.errstate(all="ignore"):
                peak, is_log = find_peak(density, start, spacing), self.scales.is_log
                sample = peak and importance_sample(
                    density, peak, is_log, size or running, wanted, repairs, rng, is_costly
                )
        if sample is None:
            raise FitError(chains.NO_LIKELIHOOD)
        effective, problems = effective_size(sample.weight), []
        if effective < (_FEWEST_EFFECTIVE if size else _FEWEST_EFFECTIVE_RUNNING):
            problems.append(
                f"Only {effective:.1f} draws of the scales are effective; compile with a larger "
                'draws=, fix some of the scales, or use method="nuts".'
            )
        return Mixture(
            sample.u,
            sample.weight,
            Diagnostics({"draws": len(sample.u), "ess": effective}, tuple(problems)),
            log_density=sample.log_density,
            log_evidence=sample.log_mass,
            work=(running + 2 * stencil) * work,
        )

    def fit(self, evidence: Evidence) -> MixtureFit:
        return MixtureFit(self, evidence, self.mixture(evidence, None))

    def refresh(self, evidence: Evidence, state: Arrays) -> MixtureFit:
        if not self.latent.scales or state["work"] < 4 * _SMALL_WORK:
            return self.fit(evidence)
        running = Mixture(state["u"], state["weight"], chain=unnest("chain", state))
        start = self.player_kind.start_in(evidence, state)
        if running.chain:
            likelihood, rng = self._in_a_sweep(evidence, start), np.random.default_rng(self.seed)
            mixture = chains.continued(self, likelihood, running, rng)
            return MixtureFit(self, evidence, replace(mixture, potentials=start))
        chosen, weight = running.thin(int(np.clip(_QUICK_WORK / self.solver.work, 2, 32)))
        return MixtureFit(self, evidence, Mixture(running.u[chosen], weight, potentials=start))

    def resume(self, evidence: Evidence, state: Arrays) -> Player:
        return self.player_kind.resume(self, evidence, state)

    def fingerprint(self) -> Floats:
        structure, solver = self.structure, self._static_solver  # a clock is saved beside them
        if (scales := structure.scales) is None:
            return fingerprint(structure, solver, np.ones(1), 0.0)
        log_prior, factors = scales.law.evaluate(probe(len(scales.is_log))[None] - 0.5)
        return fingerprint(structure, solver, factors[0], float(log_prior[0]))
