"""The tree's log evidence in JAX, so that a sampler can follow its gradient in the scales.

The recursion runs one depth at a time, from the leaves up. Call these inside ``float64()``.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pgm_bandits.base.arrays import Ints
from pgm_bandits.modelling.hierarchy import level_starts
from pgm_bandits.modelling.structure import GaussianTree


def scalar(tree: GaussianTree, loading: Any, weight: Any, precision: Any, target: Any) -> Any:
    """``log E[Π_a exp(-½ weight_a precision_a (target_a - θ_a)²)]``, with ``loading`` ``(E, 1)``.

    Each node sends up one observation, a mean ``m`` with precision ``J``. The residuals about the
    pooled mean are summed, which stays accurate where ``h²/J`` terms would cancel.
    """
    variance = _node_sums(tree, loading[:, 0] ** 2)
    own_precision, own_mean = _at_leaves(tree, weight * precision), _at_leaves(tree, target)
    total, precision, mean = jnp.zeros(3)
    for level, group, n_groups in _levels(tree):
        # A node is a leaf or has children, so one term of each sum is zero.
        precision, mean = precision + own_precision[level], mean + own_mean[level]
        widening = 1 + precision * variance[level]
        sent = precision / widening
        precision = _group_sums(sent, group, n_groups)
        if level.start == 0:
            pooled = jnp.zeros(1)  # the root's prior mean
        else:
            pooled = _group_sums(sent * mean, group, n_groups)
            pooled /= jnp.where(precision > 1e-100, precision, 1.0)
        total -= jnp.sum(jnp.log(widening) + sent * (mean - pooled[group]) ** 2) / 2
        mean = pooled
    return total


def vector(
    tree: GaussianTree, loading: Any, weight: Any, precision: Any, shift: Any, centre: Any
) -> Any:
    """``log E[Π_a exp(weight_a (shift_aᵀφ - ½ φᵀ precision_a φ))]``, for ``φ = θ_a - centre``.

    A node holds ``exp(hᵀφ - ½ φᵀ J φ)``, and integrates out its columns one at a time. Nothing is
    inverted, so ``J`` and the node's covariance may both be singular.
    """
    own = jnp.concatenate([precision, shift[:, None, :]], axis=1) * weight[:, None, None]
    own = _at_leaves(tree, own)
    padded = jnp.concatenate([loading, jnp.zeros_like(loading[:1])])
    total, message = 0.0, jnp.zeros(())  # J, with h as one more row
    for level, group, n_groups in _levels(tree):
        columns = padded[_columns_by_node(tree, level)]
        sent, gains = jax.lax.scan(_integrate_column, own[level] + message, columns)
        total += gains.sum()
        message = _group_sums(sent, group, n_groups)
    return total - centre @ (message[0, :-1] @ centre / 2 + message[0, -1])


def _integrate_column(message: Any, v: Any) -> tuple[Any, Any]:
    """Integrate ``φ + v ε`` over a standard normal ``ε``, for ``(m, d + 1, d)`` and ``(m, d)``.

    With ``s = 1 + vᵀJv``: ``J -= Jv vᵀJ / s`` and ``h -= Jv vᵀh / s``, and the log evidence gains
    ``½ ((vᵀh)² / s - log s)``.
    """
    along = (message * v[:, None, :]).sum(axis=2)  # Jv, then vᵀh
    widening = 1 + (along[:, :-1] * v).sum(axis=1)
    message -= along[:, :, None] * (along[:, :-1] / widening[:, None])[:, None, :]
    return message, jnp.sum(along[:, -1] ** 2 / widening - jnp.log(widening)) / 2


def _columns_by_node(tree: GaussianTree, level: slice) -> Ints:
    """``(most, nodes)``: each node's columns, padded with the index one past the last column."""
    inside = np.flatnonzero((tree.column_node >= level.start) & (tree.column_node < level.stop))
    inside = inside[np.argsort(tree.column_node[inside], kind="stable")]
    node = tree.column_node[inside] - level.start
    rank = np.arange(len(node)) - np.searchsorted(node, node)
    table = np.full((rank.max(initial=0) + 1, level.stop - level.start), len(tree.column_node))
    table[rank, node] = inside
    return table


def _levels(tree: GaussianTree) -> Iterator[tuple[slice, Ints, int]]:
    """From the deepest: a level's nodes, their parents' places one level up, and its length."""
    starts = level_starts(tree.parent)
    bounds = list(pairwise([-1, *starts]))
    for (above, start), (_, end) in reversed(list(pairwise(bounds))):
        yield slice(start, end), tree.parent[start:end] - above, start - above


def _group_sums(values: Any, group: Ints, n_groups: int) -> Any:
    if n_groups == 1:
        return values.sum(axis=0, keepdims=True)
    return jax.ops.segment_sum(values, group, n_groups, indices_are_sorted=True)


def _node_sums(tree: GaussianTree, values: Any) -> Any:
    if np.array_equal(tree.column_node, np.arange(len(tree.parent))):
        return values
    return jax.ops.segment_sum(values, tree.column_node.copy(), len(tree.parent))  # drops -1


def _at_leaves(tree: GaussianTree, values: Any) -> Any:
    """Per-action values at their nodes, with zeros elsewhere."""
    action = np.full(len(tree.parent), len(tree.leaf))
    action[tree.leaf] = np.arange(len(tree.leaf))
    return jnp.concatenate([values, jnp.zeros_like(values[:1])])[action]
