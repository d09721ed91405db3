"""The plain ways to draw a scalar tree's best actions: over all nodes, or over a few paths.

Each fills ``out``, ``(n, k)``, with the best ``k`` actions under each of ``n`` independent draws.
"""

import numpy as np

from pgm_bandits.arrays import Ints, Stream
from pgm_bandits.gaussian.jit import Records, inline, kernel
from pgm_bandits.gaussian.podium import ENTRY, drain, offer, reset
from pgm_bandits.gaussian.random import normal


@kernel
def full_pass(
    nodes: Records, n_branches: int, codes: Ints, keep: bool, stream: Stream, out: Ints
) -> None:
    """Algorithm 1 as it stands: one normal draw for each node."""
    podium = np.empty(out.shape[1], ENTRY)
    theta = np.empty(n_branches)
    theta[0] = 0.0
    for row in range(len(out)):
        bar = reset(podium)
        for i in range(1, len(nodes)):
            node = nodes[i]
            value = node.slope * theta[np.uint32(node.parent)] + node.shift
            value += node.sd * normal(stream)
            if i < n_branches:
                theta[i] = value
            elif value >= bar:
                bar = offer(podium, value, node.action, codes, keep, stream)
        drain(podium, out, row)


@inline
def _find(table: Ints, members: Ints, node: int) -> int:
    """Where ``node`` is, or would go, in an open-addressed table of positions in ``members``."""
    mask = len(table) - 1
    at = ((node * 0x9E3779B1) >> 15) & mask
    while table[at] >= 0 and members[table[at]] != node:
        at = (at + 1) & mask
    return at


@kernel
def subtree(nodes: Records, leaf: Ints, codes: Ints, depth: int) -> tuple[Ints, Ints]:
    """The nodes on the paths to some actions, parents first, and their parents' positions.

    Takes time in proportion to those paths alone, whatever the size of the tree.
    """
    n_branches = min(len(nodes) - len(leaf), len(codes) * depth)
    members = np.empty(n_branches + len(codes), np.int32)
    above = np.empty(len(members), np.int32)
    capacity = 2
    while capacity < 2 * n_branches:
        capacity *= 2
    table = np.empty(capacity, np.int32)
    for at in range(capacity):
        table[at] = -1
    members[0] = above[0] = table[0] = 0
    size = 1
    for code in codes:
        # Climb to the first known ancestor, then list the new nodes top down.
        new, node = 1, nodes[leaf[code]].parent
        known = table[_find(table, members, node)]
        while known < 0:
            new, node = new + 1, nodes[node].parent
            known = table[_find(table, members, node)]
        node = leaf[code]
        for position in range(size + new - 1, size - 1, -1):
            members[position], above[position] = node, position - 1
            if position < size + new - 1:
                table[_find(table, members, node)] = position
            node = nodes[node].parent
        above[size] = known
        size += new
    return members[:size], above[:size]


@kernel
def path_pass(
    nodes: Records, leaf: Ints, depth: int, codes: Ints, stream: Stream, out: Ints
) -> None:
    """Draw only the paths to the actions in ``codes``."""
    members, above = subtree(nodes, leaf, codes, depth)
    podium = np.empty(out.shape[1], ENTRY)
    theta = np.empty(len(members))
    theta[0] = 0.0
    for row in range(len(out)):
        bar = reset(podium)
        for i in range(1, len(members)):
            node = nodes[members[i]]
            theta[i] = node.slope * theta[above[i]] + node.shift + node.sd * normal(stream)
            if members[i] >= len(nodes) - len(leaf) and theta[i] >= bar:
                bar = offer(podium, theta[i], node.action, codes, True, stream)
        drain(podium, out, row)
