"""The best actions of a vector tree under one draw, for a context's features ``x``.

Only a branch with data below it needs its whole vector drawn. A leaf needs just the scalar
``x·θ``, and so does every node of a subtree without data, where ``x·θ`` is a scalar tree with sds
``|Lᵀx|``. A leaf's ``slope`` is its action's gain, and a branch's is 1.

Each pass fills ``out``, ``(n, k)``, for features ``(n, d)`` and offsets ``(n, 1)`` or ``(n, K)``.
"""

import math

import numpy as np

from pgm_bandits.arrays import Floats, Ints, Stream
from pgm_bandits.gaussian.givens import eliminate, load, project, solve, step
from pgm_bandits.gaussian.jit import Records, inline, inner, kernel, signed
from pgm_bandits.gaussian.lazy import STEP, TASK, search, stack_size
from pgm_bandits.gaussian.passes import subtree
from pgm_bandits.gaussian.podium import ENTRY, drain, is_allowed, offer, reset
from pgm_bandits.gaussian.random import VECTORS, next_key, normal


@inner
def _prepare(factors: Floats, xs: Floats, request: int, rows: Floats, sd: Floats) -> None:
    """For each kind of node, fill its row ``[x L, x, 0]`` and its prior sd ``|Lᵀx|``."""
    for kind in range(len(factors)):
        load(rows[kind], xs, request, 0.0)
        sd[kind] = math.sqrt(project(factors, kind, rows[kind]))


@inner
def _spread(sd: Floats, kind_level: Ints, spread: Floats) -> None:
    """Fill ``spread[h]``, from the sum of the largest variance on each level below ``h``."""
    for level in range(len(spread)):
        spread[level] = 0.0
    for kind in range(len(sd)):
        spread[kind_level[kind] + 1] = max(spread[kind_level[kind] + 1], sd[kind])
    for level in range(1, len(spread)):
        spread[level] = math.hypot(spread[level - 1], spread[level])


@inner
def _draw_observed(
    tree: tuple, here: int, is_leaf: bool, rows: Floats, theta: Floats, row: Floats, key: np.uint64
) -> float:
    """Draw ``x·θ`` at a node with data. A branch leaves its vector in ``theta``, by slot."""
    nodes, kind, factors, slot, blocks = tree
    d, mine = factors.shape[1], kind[here]
    at, above = signed(slot[here]), signed(slot[nodes[here].parent])
    if is_leaf:
        for j in range(len(row)):
            row[j] = rows[mine, j]
        value = math.sqrt(eliminate(blocks, at, row)) * normal(key, here) - row[2 * d]
        for j in range(d):
            value += row[d + j] * theta[above, j]
        return value
    for j in range(d):
        row[j] = normal(key, VECTORS + here * d + j)
    solve(blocks, at, theta, above, row, 1.0)
    step(factors, mine, row, theta, above, at)
    value = 0.0
    for j in range(d):
        value += rows[mine, d + j] * theta[at, j]
    return value


@inline
def _worth(leaf: Records, value: float, offsets: Floats, request: int) -> float:
    """An action's value, less any offset that all share."""
    return leaf.slope * value + (offsets[request, leaf.action] if offsets.shape[1] > 1 else 0.0)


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
    stream: Stream,
    out: Ints,
) -> None:
    """Draw every node, or only those on the paths to the actions in ``codes``."""
    nodes, kind, factors, slot, blocks = tree
    n_branches, d = len(nodes) - len(leaf), xs.shape[1]
    members, above = subtree(nodes, leaf, codes if only_paths else codes[:0], depth)
    size = len(members) if only_paths else len(nodes)
    podium, values = np.empty(out.shape[1], ENTRY), np.empty(size)
    rows, sd = np.empty((len(factors), 2 * d + 1)), np.empty(len(factors))
    theta, row = np.empty((len(blocks), d)), np.empty(2 * d + 1)
    values[0] = 0.0
    for j in range(d):
        theta[0, j] = 0.0
    for request in range(len(out)):
        _prepare(factors, xs, request, rows, sd)
        bar, key = reset(podium), next_key(stream)
        for i in range(1, size):
            here = signed(members[i]) if only_paths else i
            node = nodes[here]
            if slot[here] >= 0:
                value = _draw_observed(tree, here, here >= n_branches, rows, theta, row, key)
            else:
                value = values[above[i] if only_paths else node.parent]
                value += sd[kind[here]] * normal(key, here)
            if here < n_branches:
                values[i] = value
                continue
            value = _worth(node, value, offsets, request)
            if value >= bar and is_allowed(node.action, codes, keep):
                bar = offer(podium, value, node.action, key)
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
    stream: Stream,
    out: Ints,
) -> float:
    """Draw the nodes with data, then search the subtrees without. Returns the search's work."""
    nodes, kind, factors, slot, blocks = tree
    d = xs.shape[1]
    podium = np.empty(out.shape[1], ENTRY)
    rows, sd = np.empty((len(factors), 2 * d + 1)), np.empty(len(factors))
    theta, row = np.empty((len(blocks), d)), np.empty(2 * d + 1)
    queue, values = np.empty(len(blocks), np.int32), np.empty(len(blocks))
    stack, path = np.empty(stack_size(nodes, depth), TASK), np.empty(depth, STEP)
    spread = np.empty(branches[0].levels + 2)
    queue[0], values[0], work = 0, 0.0, 0.0
    for j in range(d):
        theta[0, j] = 0.0
    for request in range(len(out)):
        _prepare(factors, xs, request, rows, sd)
        _spread(sd, kind_level, spread)

        bar, key, i, size = reset(podium), next_key(stream), 0, 1
        while i < size:
            branch = branches[queue[i]]
            for child in range(branch.first_branch, branch.end_branch):
                if slot[child] >= 0:
                    value = _draw_observed(
                        tree, signed(child), child >= len(branches), rows, theta, row, key
                    )
                    queue[size], values[size] = child, value
                    size += 1
            for child in range(branch.first_leaf, branch.end_leaf):
                if slot[child] >= 0:
                    value = _draw_observed(
                        tree, signed(child), child >= len(branches), rows, theta, row, key
                    )
                else:
                    value = values[i] + sd[kind[child]] * normal(key, signed(child))
                value *= nodes[child].slope
                if value >= bar and is_allowed(nodes[child].action, codes, keep):
                    bar = offer(podium, value, nodes[child].action, key)
            work += 1 + branch.end_leaf - branch.first_leaf
            i += 1

        for i in range(size):
            branch = branches[queue[i]]
            for child in range(branch.first_branch, branch.end_branch):
                if slot[child] < 0:
                    value = values[i] + sd[kind[child]] * normal(key, signed(child))
                    work += search(
                        nodes, branches, (kind, sd, spread), signed(child),
                        value, podium, codes, keep, key, stack, path,
                    )  # fmt: skip
        drain(podium, out, request)
    return work
