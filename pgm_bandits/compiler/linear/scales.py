"""The functions that outlive the compiler: unknown scales, and the model's named sites."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro.distributions.transforms import biject_to

from pgm_bandits.base.arrays import Floats
from pgm_bandits.base.float64 import freeze
from pgm_bandits.compiler.contract import distributions
from pgm_bandits.compiler.contract.probes import FEW
from pgm_bandits.compiler.contract.recorder import Kind, Recorder
from pgm_bandits.compiler.contract.tracing import Problem, Trace
from pgm_bandits.compiler.graph.evaluate import batched, bind, evaluate, folded
from pgm_bandits.compiler.graph.nodes import Data, Node, Obstacle
from pgm_bandits.compiler.linear.design import Factors, product
from pgm_bandits.compiler.linear.features import Features
from pgm_bandits.modelling.structure import Scales

Shapes = Mapping[str, tuple[int, ...]]


def total_size(shapes: Shapes) -> int:
    return sum(map(math.prod, shapes.values()))


def unpacked(flat: Any, shapes: Shapes) -> dict[Any, Any]:
    """Each site's part of a flat vector."""
    parts, start = {}, 0
    for name, shape in shapes.items():
        parts[name] = flat[start : start + math.prod(shape)].reshape(shape)
        start += math.prod(shape)
    return parts


def site_function(
    nodes: Mapping[str, Node], linear: Shapes, unknown: Shapes
) -> Callable[[Floats, Floats], dict[str, Floats]]:
    """``(eps, u) ->`` the values of these nodes, for each draw."""
    # Only indices are worked out: a table of scales takes less room than a scale for each node.
    names, outputs = list(nodes), folded(list(nodes.values()), kinds="i")
    run = batched(
        lambda eps, u: evaluate(outputs, unpacked(eps, linear) | unpacked(u, unknown), None, bind)
    )

    def sites(eps: Floats, u: Floats) -> dict[str, Floats]:
        u = np.asarray(u, float) if unknown else np.zeros((len(eps), 0))
        values = run(np.asarray(eps, float), u)
        return {
            n: v.astype(float, copy=False) if v.dtype.kind == "f" else v
            for n, v in zip(names, values, strict=True)
        }

    return sites


def build_scales(
    problem: Problem,
    few: Trace,
    unknown: Shapes,
    loading: Callable[[Any], Any],
    noise: Factors,
) -> Scales:
    sites = {name: few.sites[name] for name in unknown}
    sizes = {name: math.prod(shape) for name, shape in unknown.items()}
    values = site_function({name: site.value for name, site in sites.items()}, {}, unknown)
    try:
        draw = batched(freeze(lambda key: _draw(problem, unknown, key), np.zeros(2, np.uint32)))
    except NotImplementedError as error:
        raise Obstacle("The prior of the unknown scales is improper, or has no sampler.") from error
    return Scales(
        log_prior=freeze(lambda u: _log_prior(problem, unknown, u), np.zeros(total_size(unknown))),
        loading=loading,
        noise=_noise_function(noise, unknown, problem.n_actions),
        values=lambda u: values(np.zeros((len(u), 0)), u),
        draw=lambda seed, n: draw(
            np.random.default_rng(seed).integers(2**32, size=(n, 2), dtype=np.uint32)
        ),
        is_log=np.repeat([site.is_log for site in sites.values()], list(sizes.values())),
        sizes=sizes,
    )


def _run(problem: Problem, supply: Callable[[str, tuple[int, ...], Any], Any]) -> Recorder:
    recorder = Recorder(supply)
    problem.run(recorder, problem.data(FEW, lambda _, shape, dtype: jnp.zeros(shape, dtype)))
    return recorder


def _log_prior(problem: Problem, unknown: Shapes, u: Any) -> Any:
    parts = unpacked(u, unknown)
    recorder = _run(problem, lambda name, shape, _: parts.get(name, jnp.zeros(shape)))
    total = jnp.zeros(())
    with numpyro.validation_enabled(False):
        for name, part in parts.items():
            site, fn = recorder.sites[name], recorder.distributions[name]
            if site.kind is Kind.GAUSSIAN:  # its input is standard normal noise
                total += jax.scipy.stats.norm.logpdf(part).sum()
            else:
                total += fn.log_prob(site.value).sum()
                total += biject_to(fn.support).log_abs_det_jacobian(part, site.value).sum()
    return total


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


def _noise_function(noise: Factors, unknown: Shapes, n_actions: int) -> Callable[[Any], Any]:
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
