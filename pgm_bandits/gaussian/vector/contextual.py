"""The best actions of a vector tree under one draw, for a context's features ``x``.

Only a branch with data below it needs its whole vector drawn. A leaf needs just the scalar
``x·θ``, and so does every node of a subtree without data, where ``x·θ`` is a scalar tree with sds
``|Lᵀx|``. A leaf's ``slope`` is its action's gain, and a branch's is 1.

A ``tree`` is ``(nodes, kind, factors, slot, means, noises)``: see givens.py and steps.py.
Each pass fills ``out``, ``(n, k)``, for features ``(n, d)`` and offsets ``(n, 1)`` or ``(n, K)``.
"""

import math
from typing import Any

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints, Stream
from pgm_bandits.base.jit import Records, inline, inner, kernel, signed
from pgm_bandits.gaussian.choice import worth_of
from pgm_bandits.gaussian.podium import ENTRY, drain, is_allowed, offer, reset
from pgm_bandits.gaussian.random import next_key, normal
from pgm_bandits.gaussian.scalar.lazy import STEP, TASK, search, stack_size
from pgm_bandits.gaussian.scalar.passes import subtree
from pgm_bandits.gaussian.vector.steps import draw_branch, fetch, leaf_mean, pair, projected_sd

_SLACK = 1 + 1e-9  # for rounding


@inner
def _prior_sds(factors: Floats, x: Floats, sd: Floats) -> None:
    """Fill ``sd`` with ``|Lᵀx|`` for each kind of node."""
    for kind in range(len(factors)):
        sd[kind] = projected_sd(factors, kind, x)


@inner
def _spread(sd: Floats, kind_level: Ints, spread: Floats) -> None:
    """Fill ``spread[h]``, from the sum of the largest variance on each level below ``h``."""
    for level in range(len(spread)):
        spread[level] = 0.0
    for kind in range(len(sd)):
        spread[kind_level[kind] + 1] = max(spread[kind_level[kind] + 1], sd[kind])
    for level in range(1, len(spread)):
        spread[level] = math.hypot(spread[level - 1], spread[level])


@inline
def _leaf_value(
    tree: tuple, here: int, above: float, x: Floats, pairs: Floats, sd: Floats, offset: float,
    bar: float, key: np.uint64, temperature: float,
) -> float:  # fmt: skip
    """An action's value, or any number under the bar if it is under the bar.

    ``above`` is the parent's ``x·θ``. For a leaf with data, ``pairs`` is from its parent's θ.
    """
    nodes, kind, _, slot, means, noises = tree
    gain, at, z = nodes[here].slope, signed(slot[here]), temperature * normal(key, here)
    if at < 0:
        return offset + gain * (above + sd[kind[here]] * z)
    mean = leaf_mean(means, at, pairs)
    if offset + gain * mean + _SLACK * sd[kind[here]] * max(gain * z, 0.0) < bar:
        return -np.inf  # data only narrow the sd, so it need not be computed
    return offset + gain * (mean + projected_sd(noises, at, x) * z)


@kernel
def plain_pass(
    tree: tuple,
    leaf: Ints,
    depth: int,
    only_paths: bool,
    xs: Floats,
    offsets: Floats,
    codes: Ints,
    keep: bool,
    temperature: float,
    worth: Any,
    stream: Stream,
    out: Ints,
) -> None:
    """Draw every node, or only those on the paths to the actions in ``codes``."""
    nodes, kind, factors, slot, means, noises = tree
    n_branches, d = len(nodes) - len(leaf), xs.shape[1]
    members, above = subtree(nodes, leaf, codes if only_paths else codes[:0], depth)
    size = len(members) if only_paths else len(nodes)
    podium, values, sd = np.empty(out.shape[1], ENTRY), np.empty(size), np.empty(len(factors))
    theta, z, pairs = np.empty((len(means), d)), np.empty(d), np.empty((d, d + 1))
    values[0] = 0.0
    for j in range(d):
        theta[0, j] = 0.0
    for request in range(len(out)):
        x, bar, key, paired = xs[request], reset(podium), next_key(stream), -1
        _prior_sds(factors, x, sd)
        for i in range(1, size):
            here = signed(members[i]) if only_paths else i
            node = nodes[here]
            value = values[above[i] if only_paths else node.parent]
            parent = signed(slot[node.parent])
            if here >= n_branches:
                if slot[here] >= 0 and paired != parent:
                    pair(x, theta, parent, pairs)
                    paired = parent
                offset = offsets[request, node.action] if offsets.shape[1] > 1 else 0.0
                least = bar
                if worth is not None:  # then even a shared offset matters, and the bar is no η
                    offset, least = offsets[request, node.action % offsets.shape[1]], -np.inf
                value = _leaf_value(
                    tree, here, value, x, pairs, sd, offset, least, key, temperature
                )
                value = worth_of(worth, node.action, value)
                if value >= bar and is_allowed(node.action, codes, keep):
                    bar = offer(podium, value, node.action, key)
            elif slot[here] >= 0:
                at = signed(slot[here])
                values[i] = draw_branch(
                    means, noises, here, at, parent, x, theta, z, key, temperature
                )
            else:
                values[i] = value + sd[kind[here]] * temperature * normal(key, here)
        drain(podium, out, request)


@kernel
def lazy_pass(
    tree: tuple,
    branches: Records,
    depth: int,
    kind_level: Ints,
    xs: Floats,
    codes: Ints,
    keep: bool,
    temperature: float,
    stream: Stream,
    out: Ints,
) -> float:
    """Draw the nodes with data, then search the subtrees without. Returns the work done, less the
    cost of the matrices, which the full pass has too.
    """
    nodes, kind, factors, slot, means, noises = tree
    d = xs.shape[1]
    podium, sd = np.empty(out.shape[1], ENTRY), np.empty(len(factors))
    theta, z, pairs = np.empty((len(means), d)), np.empty(d), np.empty((d, d + 1))
    queue, values = np.empty(len(means), np.int32), np.empty(len(means))
    stack, path = np.empty(stack_size(nodes, depth), TASK), np.empty(depth, STEP)
    spread = np.empty(branches[0].levels + 2)
    queue[0], values[0], work = 0, 0.0, 0.0
    for j in range(d):
        theta[0, j] = 0.0
    for request in range(len(out)):
        x, bar, key = xs[request], reset(podium), next_key(stream)
        _prior_sds(factors, x, sd)
        _spread(sd, kind_level, spread)

        i, size = 0, 1
        while i < size:
            branch, parent = branches[queue[i]], signed(slot[queue[i]])
            if i + 1 < size:
                following = branches[queue[i + 1]]
                fetch(means, slot, following.first_branch, following.end_branch)
                fetch(noises, slot, following.first_branch, following.end_branch)
                fetch(means, slot, following.first_leaf, following.end_leaf)
            for child in range(signed(branch.first_branch), signed(branch.end_branch)):
                at = signed(slot[child])
                if at >= 0:
                    queue[size] = child
                    values[size] = draw_branch(
                        means, noises, child, at, parent, x, theta, z, key, temperature
                    )
                    size += 1
            if branch.end_leaf > branch.first_leaf:
                pair(x, theta, parent, pairs)
            for child in range(signed(branch.first_leaf), signed(branch.end_leaf)):
                value = _leaf_value(
                    tree, child, values[i], x, pairs, sd, 0.0, bar, key, temperature
                )
                if value >= bar and is_allowed(nodes[child].action, codes, keep):
                    bar = offer(podium, value, nodes[child].action, key)
            work += 1 + branch.end_leaf - branch.first_leaf
            i += 1

        for i in range(size):
            branch = branches[queue[i]]
            for child in range(branch.first_branch, branch.end_branch):
                if slot[child] < 0:
                    value = values[i] + sd[kind[child]] * temperature * normal(key, signed(child))
                    work += search(
                        nodes, branches, (kind, sd, spread), signed(child),
                        value, podium, codes, keep, key, stack, path, temperature, None, None, 0.0,
                    )  # fmt: skip
        drain(podium, out, request)
    return work
