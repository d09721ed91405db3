"""The law of unknown scales that no tape can hold: the model's own operations, run by JAX."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions.transforms import biject_to

from pgm_bandits.base.arrays import Floats
from pgm_bandits.base.float64 import freeze
from pgm_bandits.compiler.contract import distributions
from pgm_bandits.compiler.contract.probes import FEW
from pgm_bandits.compiler.contract.recorder import Recorder, Site
from pgm_bandits.compiler.contract.tracing import Problem
from pgm_bandits.compiler.graph.evaluate import batched, bind, evaluate, folded
from pgm_bandits.compiler.graph.nodes import Data, Node
from pgm_bandits.compiler.linear.design import Powers, product
from pgm_bandits.compiler.linear.features import Features
from pgm_bandits.compiler.linear.sites import Shapes, site_function, total_size, unpacked


class TracedLaw:
    """Its factors are every loading, then every action's noise, then the family's parameters."""

    tape = None

    def __init__(
        self,
        problem: Problem,
        unknown: Shapes,
        loading: Callable[[Any], Any],
        noise: Powers,
        own: Sequence[Node],
        reported: Mapping[str, Node],
    ) -> None:
        log_prior = freeze(lambda u: _log_prior(problem, unknown, u), np.zeros(total_size(unknown)))
        noises = _noise_function(noise, unknown, problem.n_actions)

        def differentiable(u: Any) -> tuple[Any, Any]:
            parts = loading(u), noises(u), *evaluate(own, unpacked(u, unknown), None, bind)
            return log_prior(u), jnp.concatenate([jnp.ravel(part) for part in parts])

        self.differentiable, self.evaluate = differentiable, batched(differentiable)
        self._draw = batched(sampler(problem, unknown))
        self._values = site_function(reported, {}, unknown)

    def reported(self, u: Floats) -> dict[str, Floats]:
        found = {}
        for name, values in self._values(np.zeros((len(u), 0)), u).items():
            for index in np.ndindex(values.shape[1:]):
                if np.ptp(column := values[:, *index]) != 0:
                    found[entry_name(name, index)] = column
        return found

    def draw(self, seed: int, n: int) -> Floats:
        return self._draw(np.random.default_rng(seed).integers(2**32, size=(n, 2), dtype=np.uint32))


def entry_name(site: str, index: tuple[int, ...]) -> str:
    return f"{site}[{','.join(map(str, index))}]" if index else site


def sampler(problem: Problem, unknown: Shapes) -> Callable[[Any], Any]:
    """Two random words -> a draw of ``u``. Raises ``NotImplementedError`` if there is none."""
    return freeze(lambda key: _draw(problem, unknown, key), np.zeros(2, np.uint32))


def _run(problem: Problem, supply: Callable[[str, tuple[int, ...], Any], Any]) -> Recorder:
    recorder = Recorder(supply)
    problem.run(recorder, problem.data(FEW, lambda _, shape, dtype: jnp.zeros(shape, dtype)))
    return recorder


def _log_prior(problem: Problem, unknown: Shapes, u: Any) -> Any:
    parts = unpacked(u, unknown)
    sites = _run(problem, lambda name, shape, _: parts.get(name, jnp.zeros(shape))).sites
    return sum(input_density(sites[name], part) for name, part in parts.items())


def input_density(site: Site, free: Any) -> Any:
    """The log prior of a latent site's input, which for a Gaussian site is standard normal."""
    return jax.scipy.stats.norm.logpdf(free).sum() if site.log_prior is None else site.log_prior


def _draw(problem: Problem, unknown: Shapes, bits: Any) -> Any:
    root = jax.random.wrap_key_data(bits, impl="threefry2x32")
    parts: dict[str, Any] = {}

    def supply(name: str, shape: tuple[int, ...], fn: Any) -> Any:
        if name not in unknown:
            return jnp.zeros(shape)
        key = jax.random.fold_in(root, len(parts))
        if distributions.is_gaussian(fn):
            parts[name] = jax.random.normal(key, shape)
        else:
            constrain = biject_to(fn.support)
            extra = len(shape) - len(constrain.inverse_shape(fn.shape()))
            # A vague prior's draws may round to the edge of its support.
            free = constrain.inv(fn.sample(key, shape[:extra]))
            parts[name] = jnp.nan_to_num(free, nan=jnp.nan, posinf=700.0, neginf=-700.0)
        return parts[name]

    _run(problem, supply)
    return jnp.concatenate([parts[name].ravel() for name in unknown])


def _all_actions(n_actions: int) -> dict[Any, Any]:
    # The barrier stops XLA from working out every index at compile time, which is slow.
    return {Data.ACTION: jax.lax.optimization_barrier(jnp.arange(n_actions))}


def _noise_function(noise: Powers, unknown: Shapes, n_actions: int) -> Callable[[Any], Any]:
    nodes, powers = folded([node for node, _ in noise]), [power for _, power in noise]
    rows = n_actions if any(Data.ACTION in node.sources for node in nodes) else 1

    def function(u: Any) -> Any:
        given = unpacked(u, unknown) | _all_actions(rows)
        return jnp.asarray(product(evaluate(nodes, given, rows, bind), powers))

    return function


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
