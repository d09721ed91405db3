"""The plain ways to draw a scalar tree's best actions: over all nodes, or over a few paths.

Each fills ``out``, ``(n, k)``, with the best ``k`` actions under each of ``n`` independent draws.
"""

import math
from typing import Any

import numpy as np

from pgm_bandits.base.arrays import Ints, Stream
from pgm_bandits.base.jit import Records, inline, kernel, pinned, signed, unsigned
from pgm_bandits.families.links import LOG, LOGIT, rate
from pgm_bandits.gaussian.choice import worth_of
from pgm_bandits.gaussian.podium import ENTRY, drain, is_allowed, offer, reset
from pgm_bandits.gaussian.random import next_key, normal


@inline
def draw_node(node: Records, above: float, key: np.uint64, i: int, temperature: float) -> float:
    """``slope · above + shift + temperature · sd · z``, with node ``i``'s own ``z``."""
    return node.slope * above + node.shift + temperature * node.sd * normal(key, i)


@kernel
def _full_pass(
    nodes: Records,
    n_branches: int,
    codes: Ints,
    keep: bool,
    temperature: float,
    worth: Any,
    stream: Stream,
    out: Ints,
) -> None:
    """Algorithm 1 as it stands: one normal draw for each node."""
    podium = np.empty(out.shape[1], ENTRY)
    theta = np.empty(n_branches)
    theta[0] = 0.0
    for row in range(len(out)):
        bar, key = reset(podium), next_key(stream)
        for i in range(unsigned(1), unsigned(n_branches)):
            theta[i] = draw_node(
                nodes[i], theta[np.uint32(nodes[i].parent)], key, signed(i), temperature
            )
        for i in range(unsigned(n_branches), unsigned(len(nodes))):
            value = draw_node(
                nodes[i], theta[np.uint32(nodes[i].parent)], key, signed(i), temperature
            )
            value = worth_of(worth, nodes[i].action, value)
            if value >= bar and is_allowed(nodes[i].action, codes, keep):
                bar = offer(podium, value, nodes[i].action, key)
        drain(podium, out, row)


@kernel
def _product_pass(
    logits: Records, log_sizes: Records, n_branches: int, codes: Ints, keep: bool,
    temperature: float, worth: Any, stream: Stream, out: Ints,
) -> None:  # fmt: skip
    """The full pass over two trees of one shape, for the highest ``sigmoid(θ) exp(φ)``."""
    podium, above = np.empty(out.shape[1], ENTRY), np.zeros((n_branches, 2))
    for row in range(len(out)):
        bar, key, other = reset(podium), next_key(stream), next_key(stream)
        log_bar = -np.inf
        for i in range(unsigned(1), unsigned(len(logits))):
            parent, action = np.uint32(logits[i].parent), logits[i].action
            logit = draw_node(logits[i], above[parent, 0], key, signed(i), temperature)
            log_size = draw_node(log_sizes[i], above[parent, 1], other, signed(i), temperature)
            if i < n_branches:
                above[i, 0], above[i, 1] = logit, log_size
            elif min(logit, 0.0) + log_size >= log_bar:  # which spares most their exponentials
                value = rate(LOGIT, logit) * rate(LOG, log_size)
                if worth is not None:
                    value *= worth[1][action]
                if value >= bar and is_allowed(action, codes, keep):
                    bar = offer(podium, value, action, key)
                    if worth is None and bar > 0.0:
                        log_bar = math.log(bar) - 1e-9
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
def _path_pass(
    nodes: Records,
    leaf: Ints,
    depth: int,
    codes: Ints,
    temperature: float,
    worth: Any,
    stream: Stream,
    out: Ints,
) -> None:
    """Draw only the paths to the actions in ``codes``."""
    members, above = subtree(nodes, leaf, codes, depth)
    podium = np.empty(out.shape[1], ENTRY)
    theta = np.empty(len(members))
    theta[0] = 0.0
    for row in range(len(out)):
        bar, key = reset(podium), next_key(stream)
        for i in range(1, len(members)):
            node = nodes[members[i]]
            theta[i] = draw_node(node, theta[above[i]], key, signed(members[i]), temperature)
            if members[i] >= len(nodes) - len(leaf):
                value = worth_of(worth, node.action, theta[i])
                if value >= bar:
                    bar = offer(podium, value, node.action, key)
        drain(podium, out, row)


# Each is indexed by whether there are values, which changes the type of an argument.
full_pass = pinned(_full_pass), pinned(_full_pass)
path_pass = pinned(_path_pass), pinned(_path_pass)
product_pass = pinned(_product_pass), pinned(_product_pass)
