"""The best actions under one exact draw, without drawing most of the tree.

The *bar* is the value that an action must reach to join the best found so far. Take a branch with
a known θ and ``n`` actions. If its bound (bounds.py) at the ``typical`` score reaches the bar, it
is *opened*: its children are drawn, as in Algorithm 1. Otherwise no action has even a ``1/n``
chance of reaching the bar, and the events "``a`` is the first action, from the left, to reach it"
are disjoint. One *trial* decides among them, as Karp and Luby sample a union of events:

1. Pick an action uniformly, and give it the score ``z`` with ``P(Z > z) = u / n`` for a uniform
   ``u``. Each action thus reaches the bar with exactly its own probability. Nearly always the bound
   shows that ``z`` is too low for any of them, and the branch is done at the cost of one look-up.
2. If the action does reach the bar, draw its path given its value, and search what lies to the
   left. If something there reaches the bar too, the action was not the first: the trial fails,
   and nothing in the branch reaches the bar.
3. Otherwise the action stands, and what lies to its right joins the search.

The actions that reach the bar, and their values, have exactly the law that the full pass gives
them. That holds only while the bar at a trial is independent of its ``u``.

``prior`` is None for a scalar tree. A vector tree searches its parts without data as scalar trees
whose sds depend on the context. It passes ``(kind, sd, spread)``: node ``i`` has the sd
``sd[kind[i]]``, and ``spread[h]`` bounds the sd of a leaf given an ancestor ``h`` levels up.

``worth`` is None to rank by η. Otherwise it is ``(link, values, ranges)``, the bar is in units of
value, and a branch is bounded by its highest value. The ``temperature`` multiplies every sd.

``pair`` is None, but for amounts. There it is a second tree of this shape, with the values φ, and
actions are ranked by ``log sigmoid(θ) + φ``. A tangent puts that below the Gaussian
``c + w θ + φ``. The search finds the actions that reach the bar by the tangent, and offers each at
its true value. ``pair`` holds that tree's nodes, branches and path, and then ``c`` and ``w``.
"""

import math
from typing import Any

import numpy as np

from pgm_bandits.base.arrays import Ints, Stream
from pgm_bandits.base.jit import Records, inline, inner, kernel, pinned, signed, unsigned
from pgm_bandits.families.links import rate
from pgm_bandits.gaussian.choice import worth_of
from pgm_bandits.gaussian.layout import FAN_OUT
from pgm_bandits.gaussian.podium import ENTRY, drain, is_allowed, offer, reset
from pgm_bandits.gaussian.random import PICKS, TRIALS, VECTORS, next_key, normal, unit
from pgm_bandits.gaussian.scalar.bounds import rise, tempered_top
from pgm_bandits.gaussian.scalar.passes import draw_node
from pgm_bandits.gaussian.scores import ceiling, score

# Work on the stack: a leaf that has reached the bar, or the children of a branch whose numbers lie
# from ``start`` up to ``stop``. The leaf of a trial holds in ``start`` the height of the stack
# before the trial, and in ``stop`` the place of the enclosing trial's leaf, or -1.
TASK = np.dtype(
    [
        ("node", "i8"),
        ("start", "i8"),
        ("stop", "i8"),
        ("theta", "f8"),  # a leaf's is its action's value
        ("phi", "f8"),
        ("likely", "f8"),  # the bound at the typical score
        ("bound", "f8"),  # the bound at its trial's score, if that is higher
    ],
    align=True,
)
STEP = np.dtype([("node", "i8"), ("loading", "f8"), ("noise", "f8")], align=True)

# Costs, in draws of one node by the full pass.
_OPEN_COST, _BRANCH_COST, _LEAF_COST, _STEP_COST = 14.0, 4.5, 1.5, 10.0


@inline
def stack_size(nodes: Records, depth: int) -> int:
    """Room for a path of opened families and of nested trials. No node is in two trials."""
    return min(depth * (FAN_OUT + 2 * depth), 3 * len(nodes))


@inline
def _sd(node: Records, i: int, prior: Any, temperature: float) -> float:
    """Without data, a node's slope is 1 at a branch and its action's gain at a leaf."""
    if prior is None:
        return temperature * node.sd
    return temperature * prior[1][prior[0][i]] * abs(node.slope)


@inline
def _phi(pair: Any, i: int, above: float, key: np.uint64, temperature: float) -> float:
    """A draw of node ``i`` in the second tree."""
    if pair is None:
        return 0.0
    return draw_node(pair[0][i], above, key, VECTORS + i, temperature)


@inline
def _at_most(pair: Any, theta: float, phi: float) -> float:
    """What must reach the bar: θ itself, or the tangent."""
    if pair is None:
        return theta
    return pair[3] + pair[4] * theta + phi


@inline
def _value(pair: Any, worth: Any, action: int, theta: float, phi: float, at_most: float) -> float:
    """What an action is offered at. ``at_most`` is the worth by which it has reached the bar."""
    if pair is None:
        return at_most
    return worth_of(worth, action, min(theta, 0.0) - math.log1p(math.exp(-abs(theta))) + phi)


@inline
def _bounds(
    branch: Records, here: int, theta: float, phi: float, key: np.uint64, prior: Any,
    temperature: float, worth: Any, pair: Any,
) -> tuple[float, float]:  # fmt: skip
    """A branch's ``likely`` and ``bound``."""
    if prior is None:
        top, sd = tempered_top(branch, temperature), temperature * branch.high_sd
    else:
        sd = temperature * prior[2][branch.levels] * max(branch.high_slope, -branch.low_slope)
        top = sd * branch.typical
    likely = top + rise(branch, theta)
    if pair is not None:  # either each tree's bound holds, or their sds add in quadrature
        other = pair[1][here]
        sd = math.sqrt((pair[4] * sd) ** 2 + (temperature * other.high_sd) ** 2)
        joint = pair[4] * (branch.peak - top) + other.peak + sd * branch.typical
        likely = _at_most(
            pair, likely, min(tempered_top(other, temperature), joint) + rise(other, phi)
        )
    z = ceiling(unit(key, TRIALS + here) / branch.count)
    bound = likely + sd * max(z - branch.typical, 0.0)
    if worth is None:
        return likely, bound
    low, high = worth[2][here, 0], worth[2][here, 1]
    likely, bound = rate(worth[0], likely), rate(worth[0], bound)
    return max(low * likely, high * likely), max(low * bound, high * bound)


@inline
def _write(
    task: Records, node: int, start: int, stop: int, theta: float, phi: float, likely: float,
    bound: float,
) -> None:  # fmt: skip
    """Fill in a task. A kernel cannot assign a tuple to a record."""
    task.node, task.start, task.stop = node, start, stop
    task.theta, task.phi, task.likely, task.bound = theta, phi, likely, bound


@inline
def _make_room(stack: Records, bottom: int, size: int, likely: float) -> Records:
    """Keep siblings sorted with the most promising on top, by a measure that ignores ``u``."""
    while size > bottom and stack[size - 1].likely > likely:
        stack[size] = stack[size - 1]
        size -= 1
    return stack[size]


@inline
def _follow(
    nodes: Records, prior: Any, path: Records, length: int, theta: float, temperature: float
) -> tuple[float, float]:
    """The mean and variance at a path's end. Each step gets its node's loading on that end."""
    variance, slope = 0.0, 1.0
    for i in range(length):
        theta = nodes[path[i].node].slope * theta + nodes[path[i].node].shift
    for i in range(length - 1, -1, -1):
        node = nodes[path[i].node]
        path[i].loading = slope * _sd(node, path[i].node, prior, temperature)
        variance, slope = variance + path[i].loading ** 2, slope * node.slope
    return theta, variance


@inline
def _draw_freely(path: Records, length: int, key: np.uint64, first_index: int) -> float:
    """Give each step its noise, and return what they add to the path's end."""
    total = 0.0
    for i in range(length):
        path[i].noise = normal(key, first_index + path[i].node)
        total += path[i].loading * path[i].noise
    return total


@inner
def _try(
    nodes: Records, branches: Records, prior: Any, here: int, theta: float, phi: float, bar: float,
    key: np.uint64, path: Records, temperature: float, worth: Any, pair: Any,
) -> tuple[int, bool]:  # fmt: skip
    """Step 1. Returns the length of the picked action's ``path``, and whether it reaches the bar.

    If it does, the path holds each node's standard normal noise, given the action's value.
    """
    count = branches[here].count
    z = score(unit(key, TRIALS + here) / count)
    rank, length = int(unit(key, PICKS + here) * count), signed(0)
    while here < len(branches):
        branch = branches[here]
        here = signed(branch.first_branch)
        while here < branch.end_branch and rank >= branches[here].count:
            rank -= branches[here].count
            here += 1
        if here == branch.end_branch:
            here = branch.first_leaf + rank
        path[length].node = here
        length += 1
    mean, variance = _follow(nodes, prior, path, length, theta, temperature)
    if pair is not None:
        for i in range(length):
            pair[2][i].node, path[i].loading = path[i].node, pair[4] * path[i].loading
        phi, more = _follow(pair[0], None, pair[2], length, phi, temperature)
        mean, variance = _at_most(pair, mean, phi), pair[4] ** 2 * variance + more
    excess = math.sqrt(variance) * z
    if not (variance > 0 and worth_of(worth, nodes[here].action, mean + excess) >= bar):
        return length, False

    # The score is the noise's component along the loadings: draw freely, then set that component.
    excess -= _draw_freely(path, length, key, signed(0))
    if pair is not None:
        excess -= _draw_freely(pair[2], length, key, signed(VECTORS))
        for i in range(length):
            pair[2][i].noise += pair[2][i].loading * excess / variance
    for i in range(length):
        path[i].noise += path[i].loading * excess / variance
    return length, True


@inner
def search(
    nodes: Records, branches: Records, prior: Any, here: int, theta: float, podium: Records,
    codes: Ints, keep: bool, key: np.uint64, stack: Records, path: Records, temperature: float,
    worth: Any, pair: Any, phi: float,
) -> float:  # fmt: skip
    """Offer every action below the branch ``here``, at ``theta``, that reaches the podium's bar.

    Returns the work done.
    """
    bar, zero, end, work = podium[0].value, signed(0), len(nodes), _BRANCH_COST
    likely, bound = _bounds(branches[here], here, theta, phi, key, prior, temperature, worth, pair)
    _write(stack[0], here, zero, end, theta, phi, likely, bound)
    # While a trial is on, nothing is offered, so the bar stands still.
    size, trial = signed(1), signed(-1)
    while size:
        size -= 1
        task = stack[size]
        here, start, stop, bottom = task.node, task.start, task.stop, size
        theta, phi = task.theta, task.phi
        if not task.bound >= bar:  # which includes a branch without actions, whose bound is NaN
            continue

        if here >= len(branches):
            if size == trial:  # nothing to its left reached the bar
                trial = stop
            if trial < 0:
                bar = offer(podium, theta, nodes[here].action, key)
            else:  # the trial's action is not the first
                size, trial = stack[trial].start, stack[trial].stop

        elif task.likely >= bar:
            branch = branches[here]
            work += _OPEN_COST
            for child in range(max(branch.first_leaf, start), min(branch.end_leaf, stop)):
                leaf, own_phi = nodes[unsigned(child)], _phi(pair, child, phi, key, temperature)
                own = leaf.slope * theta + leaf.shift
                own += _sd(leaf, child, prior, temperature) * normal(key, child)
                bound = worth_of(worth, leaf.action, _at_most(pair, own, own_phi))
                work += _LEAF_COST
                if bound >= bar and is_allowed(leaf.action, codes, keep):
                    room = _make_room(stack, bottom, size, bound)
                    value = _value(pair, worth, leaf.action, own, own_phi, bound)
                    _write(room, child, zero, end, value, 0.0, bound, bound)
                    size += 1
            for child in range(max(branch.first_branch, start), min(branch.end_branch, stop)):
                node, own_phi = nodes[unsigned(child)], _phi(pair, child, phi, key, temperature)
                own = node.slope * theta + node.shift
                own += _sd(node, child, prior, temperature) * normal(key, child)
                below = branches[unsigned(child)]
                likely, bound = _bounds(
                    below, child, own, own_phi, key, prior, temperature, worth, pair
                )
                work += _BRANCH_COST
                if bound >= bar:
                    room = _make_room(stack, bottom, size, likely)
                    _write(room, child, zero, end, own, own_phi, likely, bound)
                    size += 1

        else:
            length, reaches = _try(
                nodes, branches, prior, here, theta, phi, bar, key, path, temperature, worth, pair
            )
            work += _OPEN_COST + _STEP_COST * length
            if reaches and is_allowed(nodes[path[length - 1].node].action, codes, keep):
                # From the bottom: the right sides, the leaf, the left sides.
                for i in range(length):
                    child, left = path[i].node, stack[size + length + 1 + i]
                    _write(stack[size + i], here, child + 1, end, theta, phi, np.inf, np.inf)
                    _write(left, here, zero, child, theta, phi, np.inf, np.inf)
                    here, theta = child, nodes[child].slope * theta + nodes[child].shift
                    theta += _sd(nodes[child], child, prior, temperature) * path[i].noise
                    if pair is not None:
                        node = pair[0][child]
                        phi = node.slope * phi + node.shift
                        phi += temperature * node.sd * pair[2][i].noise
                action = nodes[here].action
                value = _value(pair, worth, action, theta, phi, worth_of(worth, action, theta))
                _write(stack[size + length], here, size, trial, value, 0.0, np.inf, np.inf)
                size, trial = size + 2 * length + 1, size + length
    return work


@inline
def _at_branch(
    nodes: Records, here: int, key: np.uint64, first_index: int, temperature: float
) -> float:
    """A draw of one branch's value, from its path."""
    theta, weight = 0.0, 1.0
    while here:
        node = nodes[here]
        theta += weight * (node.shift + temperature * node.sd * normal(key, first_index + here))
        here, weight = signed(node.parent), weight * node.slope
    return theta


@kernel
def _lazy_pass(
    nodes: Records, branches: Records, depth: int, start: int, codes: Ints, keep: bool,
    temperature: float, worth: Any, pair: Any, stream: Stream, out: Ints,
) -> float:  # fmt: skip
    """Fill ``out``, ``(n, k)``, with the best actions below the branch ``start`` in ``n`` draws.

    Returns the work done.
    """
    podium = np.empty(out.shape[1], ENTRY)
    stack, path = np.empty(stack_size(nodes, depth), TASK), np.empty(depth, STEP)
    work = phi = 0.0
    for row in range(len(out)):
        reset(podium)
        key = next_key(stream)
        theta = _at_branch(nodes, start, key, signed(0), temperature)
        if pair is not None:
            phi = _at_branch(pair[0], start, key, signed(VECTORS), temperature)
        work += search(
            nodes, branches, None, start, theta, podium, codes, keep, key, stack, path,
            temperature, worth, pair, phi,
        )  # fmt: skip
        drain(podium, out, row)
    return work


# Each is indexed by whether there are values, which changes the type of an argument.
lazy_pass = pinned(_lazy_pass), pinned(_lazy_pass)
lazy_product_pass = pinned(_lazy_pass), pinned(_lazy_pass)
