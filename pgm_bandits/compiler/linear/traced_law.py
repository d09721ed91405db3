"""The law of unknown scales that no tape can hold: the model's own operations, run by JAX."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pgm_bandits.base.arrays import Floats
from pgm_bandits.base.float64 import freeze
from pgm_bandits.compiler.contract.probes import FEW
from pgm_bandits.compiler.contract.recorder import Recorder, Site
from pgm_bandits.compiler.contract.tracing import Problem
from pgm_bandits.compiler.graph.evaluate import batched, bind, evaluate, folded
from pgm_bandits.compiler.graph.nodes import Data
from pgm_bandits.compiler.linear.affine import Affine
from pgm_bandits.compiler.linear.design import product
from pgm_bandits.compiler.linear.features import Features
from pgm_bandits.compiler.linear.scales import entry_name, reported, scales_of
from pgm_bandits.compiler.linear.sites import Shapes, site_function, total_size, unpacked
from pgm_bandits.modelling.scales import Scales


class TracedLaw:
    """Its factors are every loading, then every action's noise, then the family's parameters."""

    tape = None

    def __init__(self, affine: Affine, loading: Callable[[Any], Any], noises: int) -> None:
        problem, unknown = affine.problem, affine.unknown
        log_prior = freeze(lambda u: _log_prior(problem, unknown, u), np.zeros(total_size(unknown)))
        nodes = folded([node for node, _ in affine.unknown_noise])
        powers = [power for _, power in affine.unknown_noise]

        def at(u: Any) -> tuple[Any, Any]:
            given = unpacked(u, unknown) | _all_actions(noises)
            noise = product(evaluate(nodes, given, noises, bind), powers)
            parts = loading(u), noise, *evaluate(affine.own, given, None, bind)
            return log_prior(u), jnp.concatenate([jnp.ravel(part) for part in parts])

        self.evaluate = batched(at)
        self._values = site_function(reported(affine), {}, unknown)

    def reported(self, u: Floats) -> dict[str, Floats]:
        found = {}
        for name, values in self._values(np.zeros((len(u), 0)), u).items():
            for index in np.ndindex(values.shape[1:]):
                if np.ptp(column := values[:, *index]) != 0:
                    found[entry_name(name, index)] = column
        return found


def traced_scales(affine: Affine, loading: Callable[[Any], Any], shape: tuple[int, ...]) -> Scales:
    """For loadings of this shape, which ``loading`` computes from ``u``."""
    is_by_action = any(Data.ACTION in node.sources for node, _ in affine.unknown_noise)
    size, noises = math.prod(shape), affine.problem.n_actions if is_by_action else 1
    kinds = np.arange(size + noises + sum(node.size for node in affine.own))
    kind, noise_kind, own_kind = np.split(kinds, [size, size + noises])
    law = TracedLaw(affine, loading, noises)
    return scales_of(affine, law, np.ones(noises), kind.reshape(shape), noise_kind, own_kind)


def _log_prior(problem: Problem, unknown: Shapes, u: Any) -> Any:
    parts = unpacked(u, unknown)
    recorder = Recorder(lambda name, shape: parts.get(name, jnp.zeros(shape)))
    problem.run(recorder, problem.data(FEW, lambda _, shape, dtype: jnp.zeros(shape, dtype)))
    return sum(input_density(recorder.sites[name], part) for name, part in parts.items())


def input_density(site: Site, free: Any) -> Any:
    """The log prior of a latent site's input, which for a Gaussian site is standard normal."""
    return (jax.scipy.stats.norm.logpdf(free) if site.log_prior is None else site.log_prior).sum()


def _all_actions(n_actions: int) -> dict[Any, Any]:
    # The barrier stops XLA from working out every index at compile time, which is slow.
    return {Data.ACTION: jax.lax.optimization_barrier(jnp.arange(n_actions))}


def loading_function(
    features: Features, linear: Shapes, unknown: Shapes, gain: Floats, support_size: Any
) -> Callable[[Any], Any]:
    """``u -> (E, d)``, by one backward pass for each probe.

    Every action in a column's support has the loading ``gain[a] * v``, so the gradient of
    ``Σ η[a] / gain[a]`` with respect to that column is ``v`` times the size of its support.
    """
    (predictor,), n_actions = folded([features.predictor]), len(gain)
    points = [features.at(probe) for probe in features.probes]
    stacked = {use: np.stack([point[use] for point in points]) for use in points[0]}
    mixing, share = features.mixing, 1 / np.maximum(support_size, 1)

    def function(u: Any) -> Any:
        given = unpacked(u, unknown) | _all_actions(n_actions)
        weight = jax.lax.optimization_barrier(1 / gain)

        def total(eps: Any, point: dict[Any, Any]) -> Any:
            return (
                weight
                @ evaluate([predictor], given | point | unpacked(eps, linear), n_actions, bind)[0]
            )

        gradients = (
            jax.vmap(jax.grad(total), (None, 0), axis_size=mixing.shape[1]) if stacked else None
        )
        eps = jnp.zeros(len(share))
        sums = gradients(eps, stacked) if gradients else jax.grad(total)(eps, {})[None]
        return (mixing @ sums * share).T

    return function
