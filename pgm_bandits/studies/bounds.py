"""The Bayes regret bounds of Hong et al. (2022), Theorems 4 and 5."""

from itertools import pairwise
from typing import Any

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.modelling.hierarchy import level_starts
from pgm_bandits.posterior.posterior import Posterior, inference_of

_TOLERANCE = 1e-9  # relative, for variances that the theorems need equal


def regret_bound(
    prior: Posterior, rounds: Any, *, delta: float | None = None, context_norm: float = 1.0
) -> Any:
    """An upper bound on HierTS's Bayes regret, when the truth is drawn from its prior.

    For ``n`` rounds, ``K`` actions, ``d`` features, noise ``σ``, and nodes of variance ``σ_i²``
    and height ``h_i``, with ``c = 1 + max σ_i²/σ²`` and ``σ_max`` an action's largest prior sd::

        regret ≤ sqrt(2 d n G log(1/δ)) + sqrt(2/π) σ_max K n δ         G = Σ_i c^h_i w_i
        w_i = σ_i² / log(1 + σ_i²/σ²) × log(1 + σ_i² n / (σ² d))        at a leaf
        w_i = σ_i² / log(1 + σ_i²/σ²) × log(1 + σ_i² Σ_children σ_j⁻²)  otherwise

    Parameters
    ----------
    prior
        A Gaussian tree without evidence, with one noise scale, positive variances below the root,
        and node covariances that are multiples of the identity. Any other raises ``ValueError``.
    rounds
        The horizon ``n``, or an array of horizons.
    delta
        In (0, 1]. The default is ``1/n``.
    context_norm
        The largest Euclidean norm of a context.

    Returns
    -------
    numpy.float64 or numpy.ndarray
        Shaped like ``rounds``.
    """
    n = np.asarray(rounds)
    if n.dtype.kind not in "iu" or np.any(n < 1):
        raise ValueError(f"rounds must be whole numbers of at least 1, not {rounds!r}")
    if delta is not None and not 0 < delta <= 1:
        raise ValueError(f"delta must be above 0 and at most 1, not {delta!r}")
    if not 0 < context_norm < np.inf:
        raise ValueError(f"context_norm must be positive and finite, not {context_norm!r}")
    n = n.astype(np.float64)
    parent, variance, noise, d = _isotropic_tree(prior, context_norm)
    height, marginal = _heights_and_marginals(parent, variance)

    # In units of the noise. A known root has nothing to learn, so its term is zero.
    ratio, is_leaf = variance / noise, height == 0
    inner = ~is_leaf & (ratio > 0)
    below = np.bincount(parent[1:], 1 / ratio[1:], len(ratio))[inner]
    with np.errstate(over="ignore"):
        weight = (1 + ratio.max()) ** height[inner] * ratio[inner] / np.log1p(ratio[inner])
    complexity = np.full_like(n, weight @ np.log1p(ratio[inner] * below))
    values, counts = np.unique(ratio[is_leaf & (ratio > 0)], return_counts=True)
    for index in np.ndindex(n.shape):
        complexity[index] += (counts * values / np.log1p(values)) @ np.log1p(values * n[index] / d)

    chance = 1 / n if delta is None else delta
    tail = np.sqrt(2 / np.pi * marginal.max()) * is_leaf.sum() * n * chance
    with np.errstate(invalid="ignore"):
        main = np.sqrt(2 * d * n * noise * complexity * np.log(1 / chance))
    return (np.where(chance < 1, main, 0.0) + tail)[()]


def _isotropic_tree(prior: Posterior, context_norm: float) -> tuple[Ints, Floats, float, int]:
    """The parents, ``σ_i²``, ``σ²`` and ``d``, rescaled so that features have norm at most 1."""
    if not isinstance(prior, Posterior):
        raise ValueError(f"regret_bound needs what compile() returns, not a {type(prior).__name__}")
    tree = inference_of(prior).compiled.structure.tree
    if not prior.is_exact or tree is None:
        raise _outside(f"a Gaussian tree with known scales, but the method is {prior.method!r}")
    if inference_of(prior).evidence.size:
        raise _outside("a prior, but this posterior holds evidence")
    if (design := tree.design.matrices) is None:
        raise _outside("rewards linear in the context, with noise that does not depend on it")
    for name, values in (("noise scale", design.action_noise), ("coefficient", tree.gain)):
        if np.ptp(values) > _TOLERANCE * np.abs(values).max():
            raise _outside(f"the same {name} for every action")

    # The compiler's features are in a basis of its own, so go back to that of [1, context].
    is_used = tree.column_node >= 0
    loading = tree.gain[0] * tree.loading[is_used] @ design.feature_map
    is_random = np.any(loading != 0, axis=0)
    loading, d = loading[:, is_random], int(is_random.sum())
    if d == 0:
        raise _outside("some uncertainty, but every scale is zero")
    cov = np.zeros((len(tree.parent), d, d))
    np.add.at(cov, tree.column_node[is_used], loading[:, :, None] * loading[:, None, :])
    variance = cov[:, :1, :1]
    if np.any(np.abs(cov - variance * np.eye(d)) > _TOLERANCE * variance):
        raise _outside("node covariances that are multiples of the identity")
    if np.any(variance[1:] == 0):
        raise _outside("a positive variance at every node below the root")
    squared_norm = is_random[0] + is_random[1:].any() * context_norm**2
    return tree.parent, variance.ravel() * squared_norm, design.action_noise[0] ** 2, d


def _heights_and_marginals(parent: Ints, variance: Floats) -> tuple[Ints, Floats]:
    starts = level_starts(parent)
    levels = [slice(*ends) for ends in pairwise(starts[1:])]
    height, marginal = np.zeros(len(parent), np.int64), variance.copy()
    for level in levels:
        marginal[level] += marginal[parent[level]]
    for level in reversed(levels):
        np.maximum.at(height, parent[level], height[level] + 1)
    return height, marginal


def _outside(assumption: str) -> ValueError:
    return ValueError(f"the regret bound assumes {assumption}; use simulate() to measure regret")
