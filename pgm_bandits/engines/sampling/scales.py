"""NUTS on a tree's unknown scales alone, for those that importance sampling cannot take."""

from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np

from pgm_bandits.base.arrays import Floats
from pgm_bandits.engines.exact import Pooled
from pgm_bandits.engines.mixtures.mixture import Mixture
from pgm_bandits.engines.sampling.chains import Nuts
from pgm_bandits.gaussian import differentiable
from pgm_bandits.modelling.structure import GaussianTree, by_action

_CHAINS, _DRAWS = 4, 4_000  # of a finished fit, the draws in all
_RUNNING_DRAWS, _FEWEST_EFFECTIVE = 128, 8
_STARTS = 64
_RUNNING_WORK = 5e7
_DESCRIPTION = "NUTS on the scales (a dozen or fewer, with the usual priors, would be quick)"


class ScaleChains:
    """NUTS on the scales alone, with the tree integrated out."""

    def __init__(self, tree: GaussianTree, *, is_scalar: bool) -> None:
        assert tree.scales is not None
        self._tree, self._scales, self._is_scalar = tree, tree.scales, is_scalar
        self._sampler = Nuts(self.log_density)

    def run(
        self, pooled: Pooled, near: Mixture, is_finished: bool, size: int, seed: int
    ) -> Mixture:
        """A finished fit that starts from the prior, or a running one from the fit before."""
        run = partial(
            self._sampler.run, self.statistics(pooled), seed=seed, description=_DESCRIPTION
        )
        if is_finished:
            starts = np.random.default_rng(seed).choice(near.u, _STARTS, p=near.weight)
            result = run(starts, chains=_CHAINS, draws=-(-(size or _DRAWS) // _CHAINS))
        else:
            result = run(near.u, chains=1, draws=_RUNNING_DRAWS, warm=True)
            if result.diagnostics.problems or result.diagnostics.figures["ess"] < _FEWEST_EFFECTIVE:
                # The posterior has moved too far for the earlier draws to guide the sampler.
                result = run(result.draws[0], chains=1, draws=_RUNNING_DRAWS, brief=True)
        u = result.draws.reshape(-1, result.draws.shape[-1])
        weight = np.full(len(u), 1 / len(u))
        return Mixture(u, weight, result.diagnostics, stats=result.stats, work=_RUNNING_WORK)

    def log_density(self, u: Any, statistics: tuple[Any, ...]) -> Any:
        """The log posterior density of the unconstrained scales, up to a constant."""
        (weight, squares, *leaves), scales = statistics, self._scales
        log_prior, factors = scales.law.differentiable(u)
        loading = self._tree.loading * factors[scales.kind.copy()]
        variance = (scales.noise * factors[scales.noise_kind.copy()]) ** 2
        integrate = differentiable.scalar if self._is_scalar else differentiable.vector
        return (
            log_prior
            + integrate(self._tree, loading, 1 / variance, *leaves)
            - jnp.sum(weight * jnp.log(variance) + squares / variance) / 2
        )

    def statistics(self, pooled: Pooled) -> tuple[Floats, ...]:
        """Per action, and with an unknown noise of 1: weight, squares, and the leaf's message.

        Their shapes never change, so neither does the compiled sampler.
        """
        tree, precision, target = self._tree, pooled.precision, pooled.target
        gain = by_action(tree.gain, pooled.action)

        def by_actions(values: Floats) -> Floats:
            return np.bincount(pooled.action, values, len(tree.leaf)).astype(float)

        if self._is_scalar:
            # Where the gain is 0, the rewards speak of the noise alone.
            squares = pooled.squares + np.where(gain == 0, precision * target**2, 0.0)
            mean = np.divide(target, gain, out=np.zeros_like(target), where=gain != 0)
            return tuple(map(by_actions, (pooled.weight, squares, precision * gain**2, mean)))
        features = tree.design.features(pooled.context) * (gain * np.sqrt(precision))[:, None]
        target = target * np.sqrt(precision)
        # The information form subtracts squares, so take out what one shared fit explains.
        centre = np.asarray(np.linalg.lstsq(features, target, rcond=1e-6)[0], np.float64)
        target -= features @ centre
        gram = np.array([[by_actions(a * b) for a in features.T] for b in features.T]).T
        shift = np.array([by_actions(column * target) for column in features.T]).T
        return (
            by_actions(pooled.weight),
            by_actions(target**2 + pooled.squares),
            gram,
            shift,
            centre,
        )
