"""From the compiler's columns to each node's covariance factor."""

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.base.jit import kernel, plain, signed
from pgm_bandits.gaussian.vector.givens import rotate


def node_factors(column_node: Ints, loading: Floats, n_nodes: int) -> Floats:
    """Lower triangles ``L``, ``(M, d, d)``, with ``L Lᵀ = Σ v vᵀ`` over each node's columns ``v``.

    ``column_node`` is ``(E,)``, with -1 for a column to skip, and ``loading`` is ``(E, d)``.
    Nothing is squared, so a singular covariance stays singular.
    """
    loading = plain(loading)
    if len(column_node) != len(loading) or np.max(column_node, initial=-1) >= n_nodes:
        raise ValueError("Each column needs a node of the tree, or -1.")
    factors = np.zeros((n_nodes, loading.shape[1], loading.shape[1]))
    _accumulate(plain(column_node, np.int32), loading, factors)
    return factors


def node_variances(column_node: Ints, loading: Floats, n_nodes: int) -> Floats:
    """The same for scalar nodes, and squared: ``(M,)``."""
    variance = np.zeros(n_nodes + 1)  # the last is for the columns to skip
    _add_squares(plain(column_node, np.int32), plain(loading[:, 0]), variance)
    return variance[:-1]


@kernel
def _add_squares(column_node: Ints, loading: Floats, variance: Floats) -> None:
    """``variance[node] += Σ loading²``, over each node's columns."""
    for column in range(len(loading)):
        variance[column_node[column]] += loading[column] ** 2


@kernel
def _accumulate(column_node: Ints, loading: Floats, factors: Floats) -> None:
    """Fill ``(M, d, d)`` lower triangles, with ``L Lᵀ = Σ l lᵀ`` over each node's columns."""
    d = loading.shape[1]
    row = np.empty(d)
    for column in range(len(loading)):
        if column_node[column] >= 0:
            for j in range(d):
                row[j] = loading[column, j]
            rotate(factors, signed(column_node[column]), row, signed(0))
    for node in range(len(factors)):
        for i in range(d):
            for j in range(i):
                factors[node, i, j], factors[node, j, i] = factors[node, j, i], 0.0
