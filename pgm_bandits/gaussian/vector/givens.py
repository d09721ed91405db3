"""The algebra of vector nodes, in square-root form: no covariance is ever formed or inverted.

A node is ``θ = θ_parent + L u`` with standard normal ``u``. A node with data below it holds a
*block* ``[T, U, t]``, of shape ``(d, 2d + 1)`` with ``T`` upper triangular, which says

    T u + U θ_parent = t + z,        z ~ N(0, I)

and starts as ``[I, 0, 0]``. A row ``f·θ ≈ y`` is ``[f L, f, y]`` in those terms. Rotating it into
the block leaves ``[0, f', y']``: the row ``f'·θ_parent ≈ y'``, which goes on to the parent. So the
blocks are a QR factor of the whole least-squares problem, and an update costs O(d²) a node.

``slot[i]`` is node ``i``'s block, or -1 without data, and ``factors[kind[i]]`` is its ``L``.
A ``tree`` is ``(nodes, kind, factors, slot, blocks)``, and a ``row`` is a ``(2d + 1,)`` work array.
"""

import math

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.base.jit import Records, inline, inner, kernel, signed, unsigned


@inner
def rotate(blocks: Floats, at: int, row: Floats, start: int) -> None:
    """Rotate ``row[start:]`` into the upper trapezoid ``blocks[at]``, zeroing its leading part."""
    for i in range(blocks.shape[1]):
        a, b = blocks[at, i, i], row[start + i]
        if b == 0:
            continue
        size = math.sqrt(a * a + b * b)
        if not 1e-150 < size < 1e150:
            size = math.hypot(a, b)
        cos, sin = a / size, b / size
        blocks[at, i, i] = size
        for j in range(unsigned(i + 1), unsigned(blocks.shape[2])):
            upper, lower = blocks[at, i, j], row[unsigned(start) + j]
            blocks[at, i, j] = cos * upper + sin * lower
            row[unsigned(start) + j] = cos * lower - sin * upper


@inline
def project(factors: Floats, kind: int, row: Floats) -> float:
    """Set ``row[:d]`` to ``f L``, where ``f`` is ``row[d:2d]``. Returns its squared length."""
    d = factors.shape[1]
    total = 0.0
    for j in range(d):
        value = 0.0
        for i in range(d):
            value += row[d + i] * factors[kind, i, j]
        row[j] = value
        total += value * value
    return total


@inline
def eliminate(blocks: Floats, at: int, row: Floats) -> float:
    """Write ``f·θ - y`` as ``f'·θ_parent - y' + q·z``, with ``q = T⁻ᵀ Lᵀ f``. Returns ``|q|²``.

    ``row`` goes from ``[f L, f, y]`` to ``[·, f', y']``.
    """
    total = 0.0
    for i in range(blocks.shape[1]):
        q = row[i] / blocks[at, i, i]
        total += q * q
        for j in range(unsigned(i + 1), unsigned(blocks.shape[2])):
            row[j] -= q * blocks[at, i, j]
    return total


@inline
def solve(blocks: Floats, at: int, theta: Floats, above: int, u: Floats, data: float) -> None:
    """Turn the noise ``z`` in ``u[:d]`` into ``T⁻¹ (data t + z - U theta[above])``."""
    d = blocks.shape[1]
    for i in range(d - 1, -1, -1):
        value = u[i] + data * blocks[at, i, 2 * d]
        for j in range(d):
            value -= blocks[at, i, d + j] * theta[above, j]
        for j in range(d - 1, i, -1):
            value -= blocks[at, i, j] * u[j]
        u[i] = value / blocks[at, i, i]


@inline
def step(factors: Floats, kind: int, u: Floats, theta: Floats, above: int, here: int) -> None:
    """``theta[here] = theta[above] + L u``."""
    d = factors.shape[1]
    for i in range(d):
        value = theta[above, i]
        for j in range(d):
            value += factors[kind, i, j] * u[j]
        theta[here, i] = value


@inline
def load(row: Floats, features: Floats, i: int, target: float) -> None:
    """Set ``f`` and ``y`` in ``row``."""
    d = features.shape[1]
    for j in range(d):
        row[d + j] = features[i, j]
    row[2 * d] = target


@kernel
def claim(nodes: Records, slot: Ints, leaves: Ints, used: int) -> int:
    """Give a slot to every node on the leaves' paths. Returns the number now in use."""
    for here in leaves:
        while slot[here] < 0:
            slot[here] = used
            used += 1
            here = nodes[here].parent
    return used


@kernel
def absorb(tree: tuple, leaves: Ints, features: Floats, targets: Floats) -> float:
    """Pass each row up its path. Returns the sum of the squared residuals left at the top."""
    nodes, kind, factors, slot, blocks = tree
    row = np.empty(blocks.shape[2])
    misfit = 0.0
    for i in range(len(leaves)):
        load(row, features, i, targets[i])
        here = leaves[i]
        while here:
            project(factors, kind[here], row)
            rotate(blocks, signed(slot[here]), row, signed(0))
            here = nodes[here].parent
        misfit += row[-1] * row[-1]
    return misfit


@inner
def _hand_up(tree: tuple, here: int, row: Floats, waiting: Floats) -> float:
    """Pass a row through one node, into the triangle that waits at its parent."""
    nodes, kind, factors, slot, blocks = tree
    project(factors, kind[here], row)
    rotate(blocks, signed(slot[here]), row, signed(0))
    if nodes[here].parent:
        rotate(waiting, signed(slot[nodes[here].parent]), row, blocks.shape[1])
    return row[-1] * row[-1]


@kernel
def absorb_batch(
    tree: tuple, leaves: Ints, features: Floats, targets: Floats, n_branches: int, waiting: Floats
) -> float:
    """As `absorb`, but each branch first compresses its rows to at most ``d``.

    ``waiting`` is zeros, ``(slots, d, d + 1)``.
    """
    slot, d = tree[3], features.shape[1]
    row = np.empty(2 * d + 1)
    misfit = 0.0
    for i in range(len(leaves)):
        load(row, features, i, targets[i])
        misfit += _hand_up(tree, signed(leaves[i]), row, waiting)
    for here in range(n_branches - 1, 0, -1):
        if slot[here] >= 0:
            for i in range(d):
                if waiting[slot[here], i, i] != 0:
                    for j in range(d + 1):
                        row[d + j] = waiting[slot[here], i, j]
                    misfit += _hand_up(tree, here, row, waiting)
    return misfit
