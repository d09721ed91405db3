"""Each vector node's law given its parent, as matrices, so that a choice solves no equations.

    θ = A θ_parent + c + S z        [A, c, S] = [I, 0, 0] + L T⁻¹ [-U, t, I]

in the notation of givens.py. By slot, ``means`` holds ``[A, c]``, ``(d, d + 1)``, ``noises`` holds
``S``, ``(d, d)``, and ``theta`` holds the branches' draws.
"""

import math

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.base.jit import inline, inner, kernel, prefetch, reducing, signed, unsigned
from pgm_bandits.gaussian.random import VECTORS, normal


@kernel
def refresh(tree: tuple, means: Floats, noises: Floats, starts: Ints, whole_paths: bool) -> None:
    """Recompute the matrices of the nodes ``starts``, or of all the nodes on their paths."""
    nodes, kind, factors, slot, blocks = tree
    d = blocks.shape[1]
    solved = np.empty((d, 2 * d + 1))
    for here in starts:
        while here:
            at = slot[here]
            _solve(blocks[at], solved)
            _multiply(factors[kind[here]], solved, means[at], noises[at])
            here = nodes[here].parent if whole_paths else 0


@inner
def _solve(block: Floats, solved: Floats) -> None:
    """``T⁻¹ [-U, t, I]``, by back substitution."""
    d = len(block)
    for i in range(d - 1, -1, -1):
        for j in range(d):
            solved[i, j], solved[i, d + 1 + j] = -block[i, d + j], 1.0 if i == j else 0.0
        solved[i, d] = block[i, 2 * d]
        for k in range(i + 1, d):
            weight = block[i, k]
            for j in range(2 * d + 1):
                solved[i, j] -= weight * solved[k, j]
        diagonal = block[i, i]
        for j in range(2 * d + 1):
            solved[i, j] /= diagonal


@inner
def _multiply(factor: Floats, solved: Floats, mean: Floats, noise: Floats) -> None:
    """``[A, c, S] = [I, 0, 0] + L solved``, with ``[A, c]`` in ``mean`` and ``S`` in ``noise``."""
    d = len(factor)
    for i in range(d):
        for j in range(d):
            mean[i, j], noise[i, j] = 1.0 if i == j else 0.0, 0.0
        mean[i, d] = 0.0
        for k in range(d):
            weight = factor[i, k]
            if weight != 0:
                for j in range(d + 1):
                    mean[i, j] += weight * solved[k, j]
                for j in range(d):
                    noise[i, j] += weight * solved[k, d + 1 + j]


@inline
def fetch(table: Floats, slot: Ints, start: int, stop: int) -> None:
    """Start loading a range of nodes' matrices: slots are scattered, and misses would dominate."""
    size = table.strides[0]
    for node in range(start, stop):
        if slot[node] >= 0:
            address = signed(table.ctypes.data) + slot[node] * size
            for line in range(0, size + 63, 64):
                prefetch(address + line)


@inner
def draw_branch(
    means: Floats, noises: Floats, node: int, at: int, parent: int, x: Floats, theta: Floats,
    z: Floats, key: np.uint64, temperature: float,
) -> float:  # fmt: skip
    """Draw ``theta[at]`` given ``theta[parent]``, and return ``x·θ``. ``z`` is scratch."""
    d, value = len(x), 0.0
    for j in range(d):
        z[j] = temperature * normal(key, VECTORS + node * d + j)
    for i in range(d):
        entry = means[at, i, d]
        for j in range(d):
            entry += means[at, i, j] * theta[parent, j] + noises[at, i, j] * z[j]
        theta[at, i] = entry
        value += x[i] * entry
    return value


@inner
def pair(x: Floats, theta: Floats, parent: int, pairs: Floats) -> None:
    """Fill ``pairs`` with the outer product of ``x`` and ``[θ_parent, 1]``, for all siblings."""
    d = len(x)
    for i in range(d):
        for j in range(d):
            pairs[i, j] = x[i] * theta[parent, j]
        pairs[i, d] = x[i]


@reducing
def leaf_mean(means: Floats, at: int, pairs: Floats) -> float:
    """``x·(A θ_parent + c)``, as one contiguous dot product."""
    mine, theirs, total = means[at].flat, pairs.flat, 0.0
    for i in range(unsigned(pairs.size)):
        total += mine[i] * theirs[i]
    return total


@inner
def projected_sd(factors: Floats, at: int, x: Floats) -> float:
    """``|Fᵀx|``, the sd of ``x·(F z)``, for ``F = factors[at]``."""
    variance = 0.0
    for j in range(len(x)):
        loading = 0.0
        for i in range(len(x)):
            loading += x[i] * factors[at, i, j]
        variance += loading * loading
    return math.sqrt(variance)
