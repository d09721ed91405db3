"""The law of a tree's scales where no tape can hold it: the model's own operations, run by JAX."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.compiler.graph.evaluate import batched, bind, evaluate, folded, unpacked
from pgm_bandits.compiler.graph.nodes import Data
from pgm_bandits.compiler.linear.affine import Affine, site_function
from pgm_bandits.compiler.linear.features import Features
from pgm_bandits.compiler.linear.scales import entry_name, reported, scales_of
from pgm_bandits.modelling.scales import Scales


def traced_scales(affine: Affine, features: Features, gain: Floats, support: Ints) -> Scales:
    """For a tree whose ``E`` columns each reach ``support`` actions."""
    noises = len(gain) if Data.ACTION in affine.unknown_noise.sources else 1
    size = len(support) * len(features.mixing)
    kinds = np.arange(size + noises + sum(node.size for node in affine.own))
    kind, noise_kind, own_kind = np.split(kinds, [size, size + noises])
    law, kind = TracedLaw(affine, features, gain, support), kind.reshape(-1, len(features.mixing))
    return scales_of(affine, law, np.ones(noises), kind, noise_kind, own_kind)


class TracedLaw:
    """Its factors are every loading, then every action's noise, then the family's parameters.

    Every action in a column's support has the loading ``gain[a] * v``, so the gradient of
    ``Σ η[a] / gain[a]`` with respect to that column is ``v`` times the size of its support. That
    takes one backward pass for each probe of the features.
    """

    tape = None

    def __init__(self, affine: Affine, features: Features, gain: Floats, support: Ints) -> None:
        predictor, noise = folded([features.predictor, affine.unknown_noise])
        points, n_actions = [features.at(probe) for probe in features.probes], len(gain)
        probes = {use: np.stack([point[use] for point in points]) for use in points[0]}
        linear, unknown, own = affine.linear, affine.unknown, affine.own
        priors = list(affine.log_priors.values())

        def at(u: Any) -> tuple[Any, Any]:
            # The barrier stops XLA from working out every index at compile time, which is slow.
            action, weight = jax.lax.optimization_barrier((jnp.arange(n_actions), 1 / gain))
            given = unpacked(u, unknown) | {Data.ACTION: action}

            def total(eps: Any, point: dict[Any, Any], _: Any) -> Any:
                inputs = given | point | unpacked(eps, linear)
                return weight @ evaluate([predictor], inputs, n_actions, bind)[0]

            gradients = jax.vmap(jax.grad(total), (None, 0, 0))
            sums = gradients(jnp.zeros(len(support)), probes, jnp.arange(len(points)))
            loading = (features.mixing @ sums / np.maximum(support, 1)).T
            parts = loading, *evaluate([noise, *own], given, n_actions, bind)
            log_prior = sum(terms.sum() for terms in evaluate(priors, given, None, bind))
            return log_prior, jnp.concatenate([jnp.ravel(part) for part in parts])

        self.evaluate = batched(at)
        self._values = site_function(reported(affine), {}, unknown)

    def reported(self, u: Floats) -> dict[str, Floats]:
        found = {}
        for name, values in self._values(np.zeros((len(u), 0)), u).items():
            for index in np.ndindex(values.shape[1:]):
                if np.ptp(column := values[:, *index]) != 0:
                    found[entry_name(name, index)] = column
        return found
