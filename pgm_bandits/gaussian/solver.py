"""What a fit asks of the Gaussian part, many times over, for one fixed set of ``n`` rows.

Each row has a *potential* ``exp(-precision (target - η)² / 2)``, with ``η`` less its offset. The
*log evidence* is the log of the prior expectation of their product. ``factors`` are those of
``modelling/scales.py``. *Work* is counted, in rough nanoseconds, so that no clock sways a result.
"""

from typing import NamedTuple, Protocol

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.base.jit import kernel, plain
from pgm_bandits.modelling.structure import GaussianTree


class Solver(Protocol):
    """Conditions on one set of rows again and again, at other scales and potentials."""

    work: float  # of one log evidence

    def log_evidences(
        self, factors: Floats, precision: Floats, target: Floats, noise_kind: Ints
    ) -> Floats:
        """For ``(S, J)`` factors, ``(S,)``. A row's precision is divided by its factor squared."""

    def marginals(
        self, factors: Floats, precision: Floats, target: Floats
    ) -> tuple[Floats, Floats, float]:
        """For ``(J,)`` factors: each row's posterior mean and variance, and the log evidence."""


class Paths(NamedTuple):
    """The part of a tree that some actions reach. Data on them have the same likelihood there."""

    parent: Ints  # (m,), breadth first
    leaf: Ints  # each given action's node
    column: Ints  # the columns of the kept nodes, in the order of the nodes
    first: Ints  # (m + 1,): where each node's columns start


def paths(tree: GaussianTree, actions: Ints) -> Paths:
    parent, leaves = plain(tree.parent, np.int32), plain(tree.leaf[actions], np.int32)
    return Paths(*_paths(parent, leaves, plain(tree.column_node, np.int32)))


@kernel
def _paths(parent: Ints, leaves: Ints, column_node: Ints) -> tuple[Ints, Ints, Ints, Ints]:
    """The fields of `Paths`: the nodes on or above ``leaves``, numbered anew in the same order."""
    number = np.zeros(len(parent) + 1, np.int32)  # from 1; the last entry is that of node -1
    for node in leaves:
        while node >= 0 and not number[node]:
            number[node], node = 1, parent[node]
    above, size = np.empty(len(parent), np.int32), 0
    for node in range(len(parent)):
        if number[node]:
            above[size], size = number[parent[node]] - 1, size + 1
            number[node] = size
    first = np.zeros(size + 2, np.int64)
    for node in column_node:
        if number[node]:
            first[number[node] + 1] += 1
    for i in range(1, len(first)):
        first[i] += first[i - 1]
    column, leaf = np.empty(first[-1], np.int64), np.empty(len(leaves), np.int32)
    for i, node in enumerate(column_node):
        if number[node]:
            column[first[number[node]]] = i
            first[number[node]] += 1
    for i, node in enumerate(leaves):
        leaf[i] = number[node] - 1
    return above[:size], leaf, column, first[:-1]
