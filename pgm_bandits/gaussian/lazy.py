"""The best actions under one exact draw, without drawing most of the tree.

Each node's score ``z`` is standard normal, so ``e = -log Φ(z)`` is Exp(1), and the least ``e``
among ``n`` nodes is ``Exp(1) / n``. That gives the largest score on each level below a branch
without a visit, and with it a bound (bounds.py). To *open* the branch, hand each minimum to one
child, in proportion to their counts. The exponential has no memory, so any other child's minimum
is the parent's plus ``Exp(1) / count``. A branch whose bound is under the bar is never opened.

``scaling`` is None for a scalar tree. A vector tree searches its parts without data as scalar
trees whose sds depend on the context: it passes ``(kind, ratio, stretch)``, where node ``i``'s sd
is multiplied by ``ratio[kind[i]]``, and ``stretch`` is the largest ratio on each level.
"""

from typing import Any

import numpy as np

from pgm_bandits.arrays import Floats, Ints, Stream
from pgm_bandits.gaussian.bounds import mean_bound
from pgm_bandits.gaussian.jit import Records, inline, inner, kernel
from pgm_bandits.gaussian.layout import FAN_OUT
from pgm_bandits.gaussian.podium import ENTRY, drain, offer, reset
from pgm_bandits.gaussian.random import exponential, unit
from pgm_bandits.gaussian.scores import ceiling, score

# A branch that waits to be opened. ``mean`` is that of its θ given its parent's.
WAITING = np.dtype([("bound", "f8"), ("mean", "f8"), ("node", "i8"), ("row", "i8")], align=True)

# Costs, in draws of one node by the full pass.
_OPEN_COST, _LEVEL_COST, _LEAF_COST = 30.0, 2.0, 1.5


@inline
def _sd(nodes: Records, i: int, scaling: Any) -> float:
    if scaling is None:
        return nodes[i].sd
    return nodes[i].sd * scaling[1][scaling[0][i]]


@inline
def _reach(weight: float, level: int, e: float, folded: bool, scaling: Any) -> float:
    """The most that one level's scores can add to a value, given their least ``e``."""
    if scaling is not None:
        weight *= scaling[2][level]
    return weight * max(ceiling(e, folded and level > 0), 0.0)


@inline
def _inherit(
    minima: Floats, row: int, tickets: Floats, level: int, count: float, stream: Stream
) -> float:
    """A child's least ``e`` on one level, where it has ``count`` of the parent's nodes.

    The parent's minimum is at the node numbered by its ticket, counting across the children.
    """
    ticket = tickets[level]
    tickets[level] = ticket - count
    excess = exponential(stream) / count
    return minima[row, level] + (0.0 if (ticket >= 0) & (ticket < count) else excess)


@inline
def workspace_shape(branches: Records, depth: int) -> tuple[int, int]:
    """The rows and the levels that `search` needs."""
    return depth * FAN_OUT + 1, branches[0].levels + 1


@inner
def search(
    nodes: Records,
    branches: Records,
    levels: Records,
    folded: bool,
    scaling: Any,
    here: int,
    theta: float,
    podium: Records,
    codes: Ints,
    keep: bool,
    stream: Stream,
    stack: Records,
    minima: Floats,
    tickets: Floats,
) -> float:
    """Offer every action below the branch ``here``, at ``theta``, that could reach the podium.

    Depth first, taking the child with the highest bound first. Returns the work done.
    """
    branch, bar = branches[here], podium[0].value
    bound = mean_bound(branch, theta)
    for level in range(branch.levels):
        mine = levels[branch.first_level + level]
        minima[0, level] = exponential(stream) / mine.count
        bound += _reach(mine.weight, level, minima[0, level], folded, scaling)
    work = _LEVEL_COST * branch.levels
    if bound < bar:
        return work

    row = size = 0
    free = 1  # the next row of ``minima``: each depth of the search has FAN_OUT of them
    while True:
        work += _OPEN_COST + _LEAF_COST * (branch.end_leaf - branch.first_leaf)
        for level in range(branch.levels):
            tickets[level] = unit(stream) * levels[branch.first_level + level].count

        for child in range(branch.first_leaf, branch.end_leaf):
            leaf, sd = nodes[child], _sd(nodes, child, scaling)
            e = _inherit(minima, row, tickets, 0, 1.0, stream)
            mean = leaf.slope * theta + leaf.shift
            if mean + sd * ceiling(e, False) >= bar:
                value = mean + sd * score(e, False)
                if value >= bar:
                    bar = offer(podium, value, leaf.action, codes, keep, stream)

        bottom = size
        for child in range(branch.first_branch, branch.end_branch):
            node, below = nodes[child], branches[child]
            mean, step, bound = node.slope * theta + node.shift, 0.0, 0.0
            for level in range(below.levels):
                mine = levels[below.first_level + level]
                e = minima[free, level] = _inherit(minima, row, tickets, level, mine.count, stream)
                bound += _reach(mine.weight, level, e, folded, scaling)
            if not below.is_padding:
                e = _inherit(minima, row, tickets, below.levels, 1.0, stream)
                minima[free, below.levels] = e
                step = _sd(nodes, child, scaling) * ceiling(e, folded)
            highest = mean_bound(below, mean + step)
            bound += max(highest, mean_bound(below, mean - step)) if folded else highest
            work += _LEVEL_COST * (below.levels + 1)
            if bound >= bar:
                at = size
                while at > bottom and stack[at - 1].bound > bound:
                    stack[at] = stack[at - 1]
                    at -= 1
                stack[at].bound, stack[at].mean = bound, mean
                stack[at].node, stack[at].row = child, free
                size, free = size + 1, free + 1

        while size and stack[size - 1].bound < bar:
            size -= 1
        if size == 0:
            return work
        size -= 1
        here, theta, row = stack[size].node, stack[size].mean, stack[size].row
        branch = branches[here]
        free = (row - 1) // FAN_OUT * FAN_OUT + FAN_OUT + 1
        if not branch.is_padding:
            z = score(minima[row, branch.levels], folded)
            theta += _sd(nodes, here, scaling) * (-z if folded and unit(stream) < 0.5 else z)


@kernel
def lazy_pass(
    nodes: Records,
    branches: Records,
    levels: Records,
    folded: bool,
    depth: int,
    codes: Ints,
    keep: bool,
    stream: Stream,
    out: Ints,
) -> float:
    """Fill ``out``, ``(n, k)``, with the best actions of ``n`` draws. Returns the work done."""
    podium = np.empty(out.shape[1], ENTRY)
    rows, width = workspace_shape(branches, depth)
    stack, minima, tickets = np.empty(rows, WAITING), np.empty((rows, width)), np.empty(width)
    work = 0.0
    for row in range(len(out)):
        reset(podium)
        work += search(
            nodes, branches, levels, folded, None, np.int64(0), 0.0,
            podium, codes, keep, stream, stack, minima, tickets,
        )  # fmt: skip
        drain(podium, out, row)
    return work
