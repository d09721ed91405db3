"""The skew that EP's Gaussian leaves out.

Few clicks leave the true posterior of η skewed, and the link magnifies that: read from a Gaussian,
the sd of a rate can be a tenth too large. So results on the reward's scale read η as the shifted
log-normal with the same three moments.
"""

import math

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.base.jit import kernel
from pgm_bandits.families import lanes

_NO_SKEW = 1e-6


@kernel
def spread_skew(parent: Ints, edge_variance: Floats, variance: Floats, own: Floats) -> Floats:
    """Each scalar node's skew, to first order, from the ``own`` skews at the observed leaves.

    A leaf ``i`` with third cumulant ``κ_i`` adds ``κ_i (Cov(θ_j, θ_i) / V_i)³`` to node ``j``'s.
    Under the posterior, a node is ``w`` times its parent plus noise of variance ``w σ²``, so
    ``V = w σ² + w² V_parent`` gives ``w``, and the sum takes one pass up the tree and one down.
    """
    n = len(parent)
    cube, below, cumulant, skew = np.zeros(n), np.zeros(n), np.zeros(n), np.zeros(n)
    for j in range(n - 1, -1, -1):
        if variance[j] > 1e-60:
            below[j] += own[j] / variance[j] ** 1.5
            if j > 0:
                root = math.sqrt(edge_variance[j] ** 2 + 4.0 * variance[parent[j]] * variance[j])
                cube[j] = (2.0 * variance[j] / (edge_variance[j] + root)) ** 3
                below[parent[j]] += cube[j] * below[j]
    for j in range(n):
        if variance[j] > 1e-60:
            cumulant[j] = variance[j] ** 3 * below[j]
            if j > 0:
                from_here = variance[parent[j]] ** 3 * cube[j] * below[j]
                cumulant[j] += cube[j] * (cumulant[parent[j]] - from_here)
            skew[j] = cumulant[j] / variance[j] ** 1.5
    return skew


@kernel
def shape(skew: float) -> tuple[float, float]:
    """``c`` and ``t`` such that `bend` of a standard normal has mean 0, sd 1 and this skew."""
    t = 2.0 * math.sinh(math.asinh(skew / 2.0) / 3.0)
    return math.copysign(math.sqrt(math.log1p(t * t)), t), t


@kernel
def bend(z: float, c: float, t: float) -> float:
    """``(exp(c z - c² / 2) - 1) / t``, which tends to ``z`` as the skew vanishes."""
    return z if c == 0.0 else math.expm1(c * z - c * c / 2.0) / t


@kernel
def bend_draws(eta: Floats, mean: Floats, variance: Floats, skew: Floats) -> None:
    """Give Gaussian draws, ``(n, K)``, their skew in place. Each column keeps its order."""
    rate, shift, size = np.zeros(len(skew)), np.zeros(len(skew)), np.zeros(len(skew))
    for a in range(len(skew)):
        if abs(skew[a]) > _NO_SKEW and variance[a] > 0.0:
            (c, t), sd = shape(skew[a]), math.sqrt(variance[a])
            rate[a], shift[a], size[a] = c / sd, c * c / 2.0, sd / t
    for i in range(len(eta)):
        row = eta[i]
        for a in range(len(skew)):  # `bend`, in SIMD lanes
            bent = size[a] * (lanes.exp(rate[a] * (row[a] - mean[a]) - shift[a]) - 1.0)
            row[a] = mean[a] + bent if size[a] != 0.0 else row[a]
