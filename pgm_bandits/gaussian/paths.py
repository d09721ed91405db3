"""The part of a tree that a batch of rows reaches."""

from typing import NamedTuple

import numpy as np

from pgm_bandits.base.arrays import Ints
from pgm_bandits.base.jit import kernel, plain
from pgm_bandits.modelling.structure import GaussianTree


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
