"""Seeded values for a model's inputs, at which the numerical checks run it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pgm_bandits.compiler.contract.tracing import Problem, Trace
from pgm_bandits.compiler.graph.nodes import Data

FEW = 7


def data_probe(problem: Problem, trace: Trace, wide: bool = False) -> dict[Any, Any]:
    """`FEW` rows. Unless ``wide``, their values lie in (0, 1), where most functions are defined."""
    rng = np.random.default_rng(int(wide))

    def reals(*shape: int) -> np.ndarray:
        return rng.normal(0, 30, shape) if wide else rng.uniform(0.1, 0.9, shape)

    action = rng.integers(problem.n_actions, size=FEW)
    action[[1, 2] if wide else [0, 3]] = problem.n_actions - 1, 0
    action[-1] = action[-2]  # rows may affect each other only when they share an action
    is_count = any(site.is_discrete for site in trace.samples)
    context = reals(FEW, problem.context.width)
    for field, size in enumerate(problem.context.sizes):
        if size:
            context[:, field] = rng.permutation([0, size - 1, *rng.integers(size, size=FEW - 2)])
    return {
        Data.ACTION: action,
        Data.CONTEXT: context,
        Data.REWARD: (np.arange(FEW) % (2 + wide) == wide) * 1.0 if is_count else reals(FEW),
        Data.TRIALS: rng.permutation(FEW) + 1.0,
    }


def latent_probe(shapes: Mapping[str, tuple[int, ...]], seed: int = 0) -> dict[Any, Any]:
    """Standard normal values for the latent sites' inputs."""
    rng = np.random.default_rng(seed)
    return {name: rng.standard_normal(shape) for name, shape in shapes.items()}


def every_action(problem: Problem) -> dict[Any, Any]:
    """A row for each action, with one context.

    With categories, each action meets their first levels and their last, and every level occurs.
    """
    sizes, action = np.array(problem.context.sizes, int), np.arange(problem.n_actions)
    context = np.linspace(0.2, 0.8, len(sizes))
    if sizes.any():
        steps = np.r_[np.zeros_like(action), np.full_like(action, -1), : sizes.max()]
        action = np.arange(len(steps)) % problem.n_actions
        context = np.where(sizes, steps[:, None] % np.maximum(sizes, 1), context)
    return {Data.ACTION: action, Data.CONTEXT: context, Data.REWARD: 1.0, Data.TRIALS: 1.0}


def agree(first: Any, second: Any) -> bool:
    """Whether two results are equal but for rounding, single precision's included."""
    if np.shape(first) != np.shape(second):
        return False
    first, second = np.asarray(first, float), np.asarray(second, float)
    size = np.abs(first[np.isfinite(first)]).max(initial=1e-3)
    return bool(np.allclose(first, second, rtol=1e-5, atol=1e-9 * size, equal_nan=True))
