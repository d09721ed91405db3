"""The "marginal" engine: the unknown scales are sampled, with the Gaussian part integrated out."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from pgm_bandits.base.arrays import Floats
from pgm_bandits.engines.exact import ExactEngine, Pooled
from pgm_bandits.engines.mixtures.engine import Likelihood
from pgm_bandits.engines.mixtures.mixture import Mixture
from pgm_bandits.engines.table import too_deep_for_nuts
from pgm_bandits.evidence.protocol import Evidence
from pgm_bandits.modelling.structure import by_action

if TYPE_CHECKING:
    from pgm_bandits.engines.sampling.scales import ScaleChains

_MOST_WEIGHED = 12  # scales of a tree; beyond this NUTS does better than importance sampling


class MarginalEngine(ExactEngine):
    """Given the scales, each Gaussian is exact, so only the mixture differs from "exact"."""

    name = "marginal"
    is_exact = False

    @property
    def needs_chains(self) -> bool:
        is_many = len(self.scales.is_log) > _MOST_WEIGHED and self._can_run_chains
        return self.scales.law.tape is None or is_many

    @property
    def _can_run_chains(self) -> bool:
        return self.structure.tree is not None and too_deep_for_nuts(self.structure) is None

    def describe(self) -> str:
        return super().describe() + ", with the scales drawn by NUTS" * self.needs_chains

    def posterior_mixture(self, evidence: Evidence, previous: Mixture | None, size: int) -> Mixture:
        pooled, seed = self.pooled(evidence), self.seed_for(evidence, previous)
        if self.needs_chains:
            return self._chains.run(
                pooled, previous or self.prior_mixture, previous is None, size, seed
            )
        mixture = self.sample_scales(self._likelihood(pooled), evidence, previous, size)
        # A model that is at hand has brought JAX with it. An agent that was loaded does without.
        can_retry = previous is None and self.structure.model and self._can_run_chains
        if mixture.diagnostics.problems and can_retry:
            return self._chains.run(pooled, self.prior_mixture, True, size, seed)
        return mixture

    def _likelihood(self, pooled: Pooled) -> Likelihood:
        scales, batch = self.scales, pooled.batch
        _, _, precision, target = pooled.potentials(scales.noise)
        kind = by_action(scales.noise_kind, pooled.action)
        # What the potentials leave out depends on each factor through two sums.
        scatter = pooled.squares / by_action(scales.noise, pooled.action) ** 2
        weight, squares = np.bincount(kind, pooled.weight), np.bincount(kind, scatter)
        used = np.flatnonzero(weight)
        constant = pooled.log_rest(np.abs(scales.noise), with_squares=False)

        def log_evidences(factors: Floats) -> Floats:
            variance = factors[:, used] ** 2
            rest = constant - (np.log(variance) @ weight[used] + (1 / variance) @ squares[used]) / 2
            return rest + batch.log_evidences(factors, precision, target, kind)

        return Likelihood(log_evidences, batch.work)

    @cached_property
    def _chains(self) -> "ScaleChains":
        from pgm_bandits.engines.sampling.scales import ScaleChains  # which imports JAX

        assert self.structure.tree is not None
        return ScaleChains(self.structure.tree, is_scalar=self.solver.replaces)
