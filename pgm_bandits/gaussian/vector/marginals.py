"""Moments and joint draws of a tree of vector nodes. The notation is that of givens.py."""

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.base.jit import kernel, signed
from pgm_bandits.gaussian.vector.givens import eliminate, load, project, rotate, solve, step


@kernel
def path_moments(
    tree: tuple, leaves: Ints, features: Floats, mean: Floats, variance: Floats
) -> None:
    """Fill the ``(n,)`` moments of ``f·θ_leaf``, by eliminating up each path."""
    nodes, kind, factors, slot, blocks = tree
    row = np.empty(blocks.shape[2])
    for i in range(len(leaves)):
        load(row, features, i, 0.0)
        here, total = leaves[i], 0.0
        while here:
            prior = project(factors, kind[here], row)
            total += prior if slot[here] < 0 else eliminate(blocks, slot[here], row)
            here = nodes[here].parent
        mean[i], variance[i] = 0.0 - row[-1], total


@kernel
def all_moments(tree: tuple, n_branches: int, x: Floats, mean: Floats, variance: Floats) -> None:
    """Fill the ``(N,)`` moments of ``x·θ`` (Lemma 8), for ``x`` of shape ``(1, d)``.

    Branches with data carry their mean vector and a triangle ``R``, with covariance ``RᵀR``.
    """
    nodes, kind, factors, slot, blocks = tree
    d = x.shape[1]
    centre, root = np.zeros((len(blocks), d)), np.zeros((len(blocks), d, d))
    row, u, pair = np.empty(2 * d + 1), np.empty(d), np.empty((2, d))
    prior, zero = np.empty(len(factors)), signed(0)
    load(row, x, zero, 0.0)
    for i in range(len(factors)):
        prior[i] = project(factors, i, row)
    mean[0] = variance[0] = 0.0
    for here in range(1, len(nodes)):
        parent = nodes[here].parent
        at, above = signed(slot[here]), signed(slot[parent])
        if at < 0:
            mean[here], variance[here] = mean[parent], variance[parent] + prior[kind[here]]
            continue
        load(row, x, zero, 0.0)
        project(factors, kind[here], row)
        variance[here] = eliminate(blocks, at, row)
        mean[here] = 0.0 - row[-1]
        for i in range(d):
            mean[here] += row[d + i] * centre[above, i]
            inherited = 0.0
            for j in range(i, d):
                inherited += root[above, i, j] * row[d + j]
            variance[here] += inherited * inherited
        if here >= n_branches:
            continue

        for j in range(d):
            u[j] = 0.0
        solve(blocks, at, centre, above, u, 1.0)
        step(factors, kind[here], u, centre, above, at)
        # The covariance sums the responses to d directions of the parent and d of the own noise.
        for i in range(2 * d):
            for j in range(d):
                pair[0, j] = root[above, i, j] if i < d else 0.0
                u[j] = 1.0 if j == i - d else 0.0
            solve(blocks, at, pair, zero, u, 0.0)
            step(factors, kind[here], u, pair, zero, zero + 1)
            rotate(root, at, pair[1], zero)


@kernel
def draw_nodes(tree: tuple, parent: Ints, place: Ints, noise: Floats, theta: Floats) -> None:
    """Algorithm 1: fill ``theta``, ``(n, M + 1, d)``, from ``noise``, ``(n, M, d)``.

    ``theta[:, 0]`` is the zero above the root.
    """
    _, kind, factors, slot, blocks = tree
    u = np.empty(noise.shape[2])
    for draw in range(len(noise)):
        mine = theta[draw]
        for i in range(len(parent)):
            for j in range(len(u)):
                u[j] = noise[draw, i, j]
            if slot[place[i]] >= 0:
                solve(blocks, signed(slot[place[i]]), mine, parent[i] + 1, u, 1.0)
            step(factors, kind[place[i]], u, mine, parent[i] + 1, i + 1)
