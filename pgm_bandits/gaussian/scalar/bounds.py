"""An upper bound on the quantiles of every action below a branch.

Given the branch's θ, an action's value is normal, with a mean ``m(θ)`` that is linear in θ and an
sd ``s``. The branch keeps the ``count`` of its actions, the ranges of their slopes and of their
sds, and ``top``, which is at least every ``m(centre) + s typical``. Here ``centre`` is the branch's
own estimate of θ, and ``typical`` is about the largest of ``count`` normal scores. For every θ and
every ``z ≥ typical`` it follows that

    m(θ) + s z  ≤  top + max(low_slope δ, high_slope δ) + high_sd (z - typical),    δ = θ - centre

Anchoring the bound at a likely draw keeps it from adding the high mean of a well-known action to
the wide spread of an unknown one.

A temperature ``T`` multiplies every ``s``. The largest ``m + T s typical`` is convex in ``T``, so
up to 1 it lies under the line from ``peak``, which is at least every ``m(centre)``, to ``top``.
"""

import math

import numpy as np

from pgm_bandits.base.arrays import Floats
from pgm_bandits.base.jit import Records, inline, inner, kernel, unsigned
from pgm_bandits.gaussian.scores import ceiling

# The expected number of a branch's actions with a score above ``typical``. The search needs it to
# be at most 1, and the bounds need ``typical`` not to be negative.
_EXPECTED = 0.5
_ROUNDING = 1e-14  # bounds err upwards by this share, so that tied actions all get their turn


@inline
def rise(branch: Records, theta: float) -> float:
    """The most that an action's mean gains when θ moves from the centre to ``theta``."""
    gap = theta - branch.centre
    most = max(branch.low_slope * gap, branch.high_slope * gap)
    return most + _ROUNDING * abs(most)


@inline
def tempered_top(branch: Records, temperature: float) -> float:
    """``top``, with every sd multiplied by ``temperature``."""
    if temperature >= 1.0:
        return branch.top + (temperature - 1.0) * branch.high_sd * branch.typical
    return branch.peak + temperature * (branch.top - branch.peak)


@inner
def refresh(nodes: Records, branches: Records, here: int, centre: float) -> None:
    """Recompute one branch's bound from those of its children."""
    branch = branches[here]
    typical, top, peak = branch.typical, -np.inf, -np.inf
    low_slope, high_slope, low_variance, high_variance = np.inf, -np.inf, np.inf, 0.0
    for child in range(unsigned(branch.first_leaf), unsigned(branch.end_leaf)):
        leaf = nodes[child]
        mean = leaf.slope * centre + leaf.shift
        top, peak = max(top, mean + leaf.sd * typical), max(peak, mean)
        low_slope, high_slope = min(low_slope, leaf.slope), max(high_slope, leaf.slope)
        low_variance = min(low_variance, leaf.sd * leaf.sd)
        high_variance = max(high_variance, leaf.sd * leaf.sd)
    for child in range(unsigned(branch.first_branch), unsigned(branch.end_branch)):
        node, below = nodes[child], branches[child]
        if below.count == 0:
            continue
        # The child's own noise adds between `least` and `most` to an action's sd, in quadrature.
        least = node.sd * max(below.low_slope, -below.high_slope, 0.0)
        most = node.sd * max(below.high_slope, -below.low_slope)
        low, high = below.low_sd, below.high_sd
        # The growth of `s typical` from the child to here is convex in s, so an end is the worst.
        growth = max(
            math.sqrt(low * low + most * most) * typical - low * below.typical,
            math.sqrt(high * high + most * most) * typical - high * below.typical,
        )
        gain = rise(below, node.slope * centre + node.shift)
        top, peak = max(top, below.top + gain + growth), max(peak, below.peak + gain)
        low_slope = min(low_slope, node.slope * below.low_slope)
        high_slope = max(high_slope, node.slope * below.high_slope)
        low_variance = min(low_variance, low * low + least * least)
        high_variance = max(high_variance, high * high + most * most)
    branch.centre, branch.low_slope, branch.high_slope = centre, low_slope, high_slope
    branch.low_sd, branch.high_sd = math.sqrt(low_variance), math.sqrt(high_variance)
    reach = abs(centre) * max(high_slope, -low_slope)
    branch.top = top + _ROUNDING * (abs(top) + reach)
    branch.peak = peak + _ROUNDING * (abs(peak) + reach)


@kernel
def build(nodes: Records, branches: Records, beliefs: Records) -> None:
    """Bound every branch."""
    for here in range(len(branches) - 1, -1, -1):
        branches[here].typical = ceiling(_EXPECTED / branches[here].count)
        refresh(nodes, branches, here, beliefs[here].mean)


@kernel
def value_ranges(nodes: Records, n_branches: int, values: Floats) -> Floats:
    """The lowest and the highest of the ``(K,)`` values below each branch, ``(B, 2)``."""
    ranges = np.empty((n_branches, 2))
    for here in range(n_branches):
        ranges[here, 0], ranges[here, 1] = np.inf, -np.inf
    for here in range(len(nodes) - 1, 0, -1):
        if here >= n_branches:
            low = high = values[nodes[here].action]
        else:
            low, high = ranges[here, 0], ranges[here, 1]
        above = ranges[nodes[here].parent]
        above[0], above[1] = min(above[0], low), max(above[1], high)
    return ranges
