"""An upper bound on the best action below each branch.

Given a branch's θ, an action's value is linear in θ and in the scores ``z`` on the path between.
The branch keeps

- ``top``, at least the largest conditional mean at θ = ``centre``, its own estimate of θ;
- ``low_slope`` and ``high_slope``, the range of the actions' slopes on θ;
- for each level below it, the ``count`` of nodes and the ``weight``, the largest absolute
  coefficient on one of their scores.

No action's value then exceeds

    top + max(low_slope (θ - centre), high_slope (θ - centre)) + Σ_levels weight max(z, 0)

where ``z`` is the level's largest score. If some gain is negative, so are some coefficients, and
``z`` above the leaves is the largest absolute score.
"""

import numpy as np

from pgm_bandits.gaussian.jit import Records, inline, inner, kernel

LEVEL = np.dtype([("count", "f8"), ("weight", "f8")], align=True)

_ROUNDING = 1e-14  # bounds err upwards by this share, so that tied actions all get their turn


@inline
def mean_bound(branch: Records, theta: float) -> float:
    """At least the largest conditional mean of an action below the branch, given its θ."""
    gap = theta - branch.centre
    rise = max(branch.low_slope * gap, branch.high_slope * gap)
    return branch.top + rise + _ROUNDING * abs(rise)


@inner
def refresh(nodes: Records, branches: Records, levels: Records, here: int, centre: float) -> None:
    """Recompute one branch's bound from those of its children."""
    branch = branches[here]
    first = branch.first_level
    top, low, high, weight = -np.inf, np.inf, -np.inf, 0.0
    for child in range(branch.first_leaf, branch.end_leaf):
        leaf = nodes[child]
        top = max(top, leaf.slope * centre + leaf.shift)
        low, high, weight = min(low, leaf.slope), max(high, leaf.slope), max(weight, leaf.sd)
    for level in range(branch.levels):
        levels[first + level].weight = 0.0 if level else weight
    for child in range(branch.first_branch, branch.end_branch):
        node, below = nodes[child], branches[child]
        top = max(top, mean_bound(below, node.slope * centre + node.shift))
        low, high = min(low, node.slope * below.low_slope), max(high, node.slope * below.high_slope)
        for level in range(below.levels):
            mine = levels[first + level]
            mine.weight = max(mine.weight, levels[below.first_level + level].weight)
        if not below.is_padding:
            mine = levels[first + below.levels]
            mine.weight = max(mine.weight, node.sd * max(below.high_slope, -below.low_slope))
    if top == -np.inf:  # no action lies below
        low = high = 0.0
    else:
        top += _ROUNDING * (abs(top) + abs(centre) * max(high, -low))
    branch.centre, branch.top, branch.low_slope, branch.high_slope = centre, top, low, high


def build(nodes: Records, branches: Records, beliefs: Records) -> Records:
    """Bound every branch, and return their levels, end to end."""
    ends = np.cumsum(branches["levels"], dtype=np.int64)
    branches["first_level"] = ends - branches["levels"]
    levels = np.zeros(ends[-1], LEVEL)
    _build(nodes, branches, beliefs, levels)
    return levels


@kernel
def _build(nodes: Records, branches: Records, beliefs: Records, levels: Records) -> None:
    for here in range(len(branches) - 1, -1, -1):
        branch = branches[here]
        first = branch.first_level
        levels[first].count = branch.end_leaf - branch.first_leaf
        for child in range(branch.first_branch, branch.end_branch):
            below = branches[child]
            for level in range(below.levels):
                levels[first + level].count += levels[below.first_level + level].count
            if not below.is_padding:
                levels[first + below.levels].count += 1
        refresh(nodes, branches, levels, here, beliefs[here].mean)
