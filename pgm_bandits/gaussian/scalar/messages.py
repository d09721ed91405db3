"""The algebra of scalar nodes: Algorithm 2 of Hong et al. (2022), in information form.

The data below node ``i`` say ``exp(-J (θ_i - m)² / 2)``. With the node's prior variance ``v``,

    w = 1 / (1 + J v)                 θ_i | θ_parent ~ N(w θ_parent + J v w m, v w)

and the parent hears of the same mean ``m`` with precision ``J w``.
"""

import math

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.base.jit import Records, brief, inline, inner, kernel, pinned, signed
from pgm_bandits.gaussian.scalar.bounds import refresh

BELIEF = np.dtype(
    [
        ("variance", "f8"),  # v
        ("precision", "f8"),  # J
        ("mean", "f8"),  # m
        ("sent", "f8"),  # J w
        ("misfit", "f8"),  # -2 log of a leaf's potential, where that does not depend on θ
    ],
    align=True,
)

_NEGLIGIBLE = 1e-300  # below this a precision is subnormal, or soon will be


@inline
def conditional(belief: Records) -> tuple[float, float, float]:
    """The slope, shift and variance of a node given its parent."""
    ratio = belief.precision * belief.variance
    slope = 1.0 / (1.0 + ratio)
    return slope, ratio * slope * belief.mean, belief.variance * slope


@inline
def _settle(node: Records, belief: Records, offset: float, gain: float) -> None:
    """Set the message ``J w``, and the law of ``offset + gain θ`` given the node's parent."""
    slope, shift, variance = conditional(belief)
    belief.sent = belief.precision * slope
    node.slope, node.shift = gain * slope, offset + gain * shift
    node.sd = abs(gain) * math.sqrt(variance)


@inner
def _observe(
    node: Records, belief: Records, offset: Floats, gain: Floats, precision: float, target: float
) -> None:
    """Give a leaf the potential ``exp(-precision (target - gain θ)² / 2)``."""
    g = gain[node.action if len(gain) > 1 else 0]
    if precision * g * g > _NEGLIGIBLE:
        belief.precision, belief.mean, belief.misfit = precision * g * g, target / g, 0.0
    else:
        belief.precision = belief.mean = 0.0
        belief.misfit = precision * target * target if precision > 0 else 0.0
    _settle(node, belief, offset[node.action if len(offset) > 1 else 0], g)


@inner
def _pool(nodes: Records, branches: Records, beliefs: Records, here: int) -> None:
    """Recompute a branch from its children. Adding the change instead would drift."""
    branch, belief = branches[here], beliefs[here]
    precision, weighted = branch.heard, branch.heard_sum
    for child in range(branch.first_branch, branch.end_branch):
        precision += beliefs[child].sent
        weighted += beliefs[child].sent * beliefs[child].mean
    for child in range(branch.first_leaf, branch.end_leaf):
        precision += beliefs[child].sent
        weighted += beliefs[child].sent * beliefs[child].mean
    belief.precision = precision
    belief.mean = weighted / precision if precision > 0 and here > 0 else 0.0
    _settle(nodes[here], belief, 0.0, 1.0)


@kernel
def start(
    nodes: Records,
    n_leaves: int,
    beliefs: Records,
    place: Ints,
    variance: Floats,
    offset: Floats,
    gain: Floats,
) -> None:
    """Set every node to its prior, given ``(M,)`` variances and beliefs that are all zero."""
    for i in range(len(place)):
        beliefs[place[i]].variance = variance[i]
    for here, node in enumerate(nodes):
        node.slope, node.shift, node.sd = 1.0, 0.0, math.sqrt(beliefs[here].variance)
        if here >= len(nodes) - n_leaves:
            node.slope = gain[node.action if len(gain) > 1 else 0]
            node.shift = offset[node.action if len(offset) > 1 else 0]
            node.sd *= abs(node.slope)


@brief
def update_path(
    nodes: Records,
    branches: Records,
    beliefs: Records,
    is_bounded: bool,
    offset: Floats,
    gain: Floats,
    here: int,
    precision: float,
    target: float,
) -> None:
    """Replace the potential at the leaf ``here``."""
    _observe(nodes[here], beliefs[here], offset, gain, precision, target)
    while here:
        here = signed(nodes[here].parent)
        _pool(nodes, branches, beliefs, here)
        if is_bounded:
            refresh(nodes, branches, here, beliefs[here].mean)


@kernel
def update_many(
    nodes: Records,
    branches: Records,
    beliefs: Records,
    is_bounded: bool,
    offset: Floats,
    gain: Floats,
    leaves: Ints,
    precision: Floats,
    target: Floats,
    rebuild: bool,
) -> None:
    """Replace ``(n,)`` potentials, path by path or with one sweep over all the branches."""
    for i in range(len(leaves)):
        here = signed(leaves[i])
        if rebuild:
            _observe(nodes[here], beliefs[here], offset, gain, precision[i], target[i])
        else:
            update_path(
                nodes, branches, beliefs, is_bounded, offset, gain, here, precision[i], target[i]
            )
    if rebuild:
        for here in range(len(branches) - 1, -1, -1):
            _pool(nodes, branches, beliefs, here)
            if is_bounded:
                refresh(nodes, branches, here, beliefs[here].mean)


@pinned
@brief
def path_moments(nodes: Records, beliefs: Records, here: int) -> tuple[float, float]:
    """The posterior mean and variance of one node's θ, summed up its path."""
    mean, variance, weight = 0.0, 0.0, 1.0
    while here:
        slope, shift, own = conditional(beliefs[here])
        mean += weight * shift
        variance += weight * weight * own
        weight *= slope
        here = nodes[here].parent
    return mean, variance


@kernel
def all_moments(
    parent: Ints, place: Ints, beliefs: Records, mean: Floats, variance: Floats
) -> None:
    """Fill ``(M,)`` posterior moments (Lemma 2): ``V_i = v w + w² V_parent``."""
    _, mean[0], variance[0] = conditional(beliefs[place[0]])
    for i in range(1, len(parent)):
        slope, shift, own = conditional(beliefs[place[i]])
        mean[i] = slope * mean[parent[i]] + shift
        variance[i] = slope * slope * variance[parent[i]] + own


@kernel
def draw_nodes(parent: Ints, place: Ints, beliefs: Records, noise: Floats, theta: Floats) -> None:
    """Algorithm 1: fill ``theta`` from standard normal ``noise``, both ``(n, M)``."""
    slope, shift, sd = np.empty(len(parent)), np.empty(len(parent)), np.empty(len(parent))
    for i in range(len(parent)):
        slope[i], shift[i], variance = conditional(beliefs[place[i]])
        sd[i] = math.sqrt(variance)
    for draw in range(len(noise)):
        value, z = theta[draw], noise[draw]
        value[0] = shift[0] + sd[0] * z[0]
        for i in range(1, len(parent)):
            value[i] = slope[i] * value[np.uint64(parent[i])] + shift[i] + sd[i] * z[i]


@kernel
def log_evidence(nodes: Records, beliefs: Records) -> float:
    """``-Σ_i [log(1 + J v) + J w (m_i - m_parent)²] / 2``, a sum in which nothing cancels."""
    total = 0.0
    for i in range(1, len(nodes)):
        belief = beliefs[i]
        total += belief.misfit
        if belief.precision > 0:
            residual = belief.mean - beliefs[nodes[i].parent].mean
            total += math.log1p(belief.precision * belief.variance)
            total += belief.sent * residual * residual
    return 0.0 - 0.5 * total
