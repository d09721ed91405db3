"""The "marginal" engine: NUTS on the unknown scales, with the Gaussian tree integrated out."""

from functools import cached_property, partial
from typing import Any

import jax.numpy as jnp
import numpy as np

from pgm_bandits.base.arrays import Floats
from pgm_bandits.engines.exact import ExactEngine, action_noise, whiten
from pgm_bandits.engines.mixtures.components import Prior
from pgm_bandits.engines.mixtures.mixture import Mixture
from pgm_bandits.engines.sampling.chains import Nuts
from pgm_bandits.evidence.moments import Moments
from pgm_bandits.evidence.protocol import Evidence
from pgm_bandits.gaussian import differentiable
from pgm_bandits.modelling.structure import by_action

_CHAINS, _DRAWS = 4, 4_000  # of a finished fit, the draws in all
_RUNNING_DRAWS, _FEWEST_EFFECTIVE = 128, 8
_STARTS = 64


class MarginalEngine(ExactEngine):
    """Given the scales, each tree is exact, so only the mixture differs from "exact"."""

    name = "marginal"
    is_exact = False

    def mixture(self, evidence: Evidence, previous: Mixture | None) -> Mixture:
        if not evidence.counts().any():
            return self.prior_mixture()
        seed = self.fit_seed(evidence, previous)
        run = partial(
            self._sampler.run,
            self._statistics(evidence),
            seed=seed,
            description="Fitting the scales",
        )
        if previous is None:
            length = -(-(self.draws or _DRAWS) // _CHAINS)
            result = run(self.scales.draw(seed, _STARTS), chains=_CHAINS, draws=length)
        else:
            result = run(previous.u, chains=1, draws=_RUNNING_DRAWS, warm=True)
            if result.diagnostics.problems or result.diagnostics.figures["ess"] < _FEWEST_EFFECTIVE:
                # The posterior has moved too far for the earlier draws to guide the sampler.
                result = run(result.draws[0], chains=1, draws=_RUNNING_DRAWS, brief=True)
        u = result.draws.reshape(-1, result.draws.shape[-1])
        return Mixture(u, np.full(len(u), 1 / len(u)), result.diagnostics, stats=result.stats)

    @cached_property
    def _sampler(self) -> Nuts:
        return Nuts(self.log_density)

    def log_density(self, u: Any, statistics: tuple[Any, ...]) -> Any:
        """The log posterior density of the unconstrained scales, up to a constant."""
        weight, squares, *leaves = statistics
        noise = self.scales.noise(u)
        is_scalar = self.structure.context_dim is None
        integrate = differentiable.scalar if is_scalar else differentiable.vector
        return (
            self.scales.log_prior(u)
            + integrate(self.tree, self.scales.loading(u), noise**-2, *leaves)
            - jnp.sum(weight * jnp.log(noise) + squares / (2 * noise**2))
        )

    def _statistics(self, evidence: Evidence) -> tuple[Floats, ...]:
        """Per action, and with an unknown noise of 1: weight, squares, and the leaf's message.

        Their shapes never change, so neither does the compiled sampler.
        """
        prior = Prior(self.tree, self.tree.loading, np.ones(1))
        if isinstance(evidence, Moments):
            return _scalar_statistics(prior, evidence)
        return _vector_statistics(prior, evidence)


def _scalar_statistics(prior: Prior, evidence: Moments) -> tuple[Floats, ...]:
    tree, variance = prior.tree, action_noise(prior) ** 2
    action = np.arange(len(tree.leaf))
    weight, mean, squares = evidence.centred(action, tree.design.offsets(np.empty(0)))
    gain = by_action(tree.gain, action)
    squares += np.where(gain == 0, weight * mean**2, 0.0)  # such rewards speak of the noise alone
    target = np.divide(mean, gain, out=np.zeros_like(mean), where=(gain != 0) & (weight > 0))
    return weight, squares / variance, weight * gain**2 / variance, target


def _vector_statistics(prior: Prior, evidence: Evidence) -> tuple[Floats, ...]:
    tree, rows = prior.tree, evidence.rows()
    features, target = whiten(prior, rows)
    features *= by_action(tree.gain, rows.action)[:, None]
    # The information form subtracts squares, so take out what one shared fit explains.
    centre = np.asarray(np.linalg.lstsq(features, target, rcond=1e-6)[0], np.float64)
    target -= features @ centre

    def by_actions(values: Floats) -> Floats:
        return np.bincount(rows.action, values, len(tree.leaf)).astype(float)

    precision = np.array([[by_actions(a * b) for a in features.T] for b in features.T]).T
    shift = np.array([by_actions(column * target) for column in features.T]).T
    return by_actions(rows.weight), by_actions(target**2), precision, shift, centre
