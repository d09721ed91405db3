"""The chance that an action takes a place in a slate, however small, from a few dozen draws.

This is the count of ``engines/chances/counting.py``, made on draws that *lean* toward the action.
Let ``z`` be its standard score given the ``top``, the node that has every allowed action below it.
A leaning draw takes ``z`` from ``q = N(centre, spread²)``, the action's path given ``z``, and the
rest of the tree as usual. A hit then counts ``φ(z) / q(z)``, which keeps the estimate unbiased for
any ``q`` that was chosen without a look at the served draw. A pilot finds one that hits often.

``tree`` is ``(nodes, branches, members, above)``. Where ``members`` is empty a draw is lazy, and
otherwise it visits those nodes, as `passes.subtree` lists them. ``asked`` is ``(codes, keep,
temperature)``, and ``worth`` is as in lazy.py.
"""

import math
from typing import Any

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints, Stream
from pgm_bandits.base.jit import Records, inner, kernel, pinned, signed
from pgm_bandits.families.links import IDENTITY, LOG
from pgm_bandits.gaussian.choice import worth_of
from pgm_bandits.gaussian.podium import ENTRY, drain, is_allowed, offer, reset
from pgm_bandits.gaussian.random import LOTS, VECTORS, next_key, normal, unit
from pgm_bandits.gaussian.scalar.lazy import STEP, TASK, search, stack_size

FEWEST_DRAWS, ENOUGH_HITS = 16, 4
PILOT = 4  # draws

# A node of a path from the top down. ``loading`` is that of the path's last value on its noise.
LINK = np.dtype([("node", "i8"), ("theta", "f8"), ("loading", "f8")], align=True)

_RARE = 0.8  # the centre below which plain draws hit often enough
_LEAST_VARIANCE = 0.25  # that the bar is taken to have, since so small a pilot can miss its spread
_HOPELESS = 5.0  # sds by which an action falls short of the bar, where a long run would be in vain


@inner
def _top_value(nodes: Records, top: int, temperature: float, key: np.uint64) -> float:
    theta, slope = 0.0, 1.0
    while top:
        node = nodes[top]
        theta += slope * (node.shift + temperature * node.sd * normal(key, top))
        top, slope = signed(node.parent), slope * node.slope
    return theta


@inner
def _trace(
    nodes: Records, top: int, leaf: int, temperature: float, room: Records
) -> tuple[int, float, float, float]:
    """Write the path from ``top`` to ``leaf`` at the end of ``room``.

    Returns where it starts, and the numbers of the leaf's law ``N(slope θ_top + shift, sd²)``.
    """
    first, slope, shift, variance = len(room) - 1, 1.0, 0.0, 0.0
    while leaf != top:
        node = nodes[leaf]
        room[first].node, room[first].loading = leaf, slope * temperature * node.sd
        variance += room[first].loading ** 2
        shift, slope = shift + slope * node.shift, slope * node.slope
        first, leaf = first - 1, signed(node.parent)
    room[first].node = top
    return first, slope, shift, math.sqrt(variance)


@inner
def _draw_path(
    nodes: Records, path: Records, sd: float, z: float, temperature: float, key: np.uint64
) -> None:
    """Draw the path's values freely, and then set their noise's component along the score."""
    for step in path[1:]:
        z -= step.loading / sd * normal(key, step.node)
    for i in range(1, len(path)):
        node = nodes[path[i].node]
        noise = normal(key, path[i].node) + path[i].loading / sd * z
        path[i].theta = node.slope * path[i - 1].theta + node.shift + temperature * node.sd * noise


@inner
def _offer_others(
    tree: tuple, path: Records, asked: tuple, worth: Any, key: np.uint64, podium: Records,
    scratch: tuple,
) -> None:  # fmt: skip
    """Draw all that is below the top and off the path, and offer the podium its actions."""
    (nodes, branches, members, above), (codes, keep, temperature) = tree, asked
    stack, steps, theta = scratch
    on = 0  # the next node of the path
    for i in range(len(members)):
        here = members[i]
        node = nodes[here]
        if on < len(path) and here == path[on].node:
            theta[i], on = path[on].theta, on + 1
        elif on:
            theta[i] = node.slope * theta[above[i]] + node.shift
            theta[i] += temperature * node.sd * normal(key, here)
            value = worth_of(worth, node.action, theta[i]) if here >= len(branches) else -np.inf
            if value >= podium[0].value:
                offer(podium, value, node.action, key)
    for i in range(0 if len(members) else max(len(path) - 1, 1)):
        branch, taken = branches[path[i].node], path[i + 1].node if len(path) > 1 else -1
        n_branches = branch.end_branch - branch.first_branch
        for j in range(n_branches + branch.end_leaf - branch.first_leaf):
            here = signed(branch.first_branch + j)
            if j >= n_branches:
                here = signed(branch.first_leaf + j - n_branches)
            node = nodes[here]
            value = node.slope * path[i].theta + node.shift
            value += temperature * node.sd * normal(key, here)
            if here != taken and j < n_branches:
                search(
                    nodes, branches, None, here, value, podium, codes, keep, key, stack, steps,
                    temperature, worth, None, 0.0,
                )  # fmt: skip
            elif here != taken and is_allowed(node.action, codes, keep):
                offer(podium, worth_of(worth, node.action, value), node.action, key)


@inner
def _eta_at(worth: Any, action: int, value: float) -> float:
    """The inverse of `worth_of`, which is NaN where the action cannot be worth ``value``."""
    if worth is None:
        return value
    rate = value / worth[1][action] if worth[1][action] > 0 else np.nan
    if worth[0] == IDENTITY:
        return rate
    return math.log(rate) if worth[0] == LOG else math.log(rate / (1.0 - rate))


@inner
def _bar(scores: Floats) -> tuple[float, float]:
    """The mean and variance of the score that meets the bar, from a pilot's."""
    mean = squares = 0.0
    for z in scores:
        mean, squares = mean + z / len(scores), squares + z * z / len(scores)
    return mean, (squares - mean * mean) * len(scores) / (len(scores) - 1) + _LEAST_VARIANCE


@kernel
def proposal(scores: Floats) -> tuple[float, float]:
    """The centre and spread of ``z`` in a hit, from the scores that would have met the bar."""
    mean, variance = _bar(scores)
    centre = mean / (1.0 + variance - _LEAST_VARIANCE)
    return (centre, math.sqrt(variance / (1.0 + variance))) if centre > _RARE else (0.0, 1.0)


@kernel
def weight(z: float, centre: float, spread: float) -> float:
    """``φ(z) / q(z)``."""
    if not (centre and math.isfinite(z)):
        return 1.0
    return spread * math.exp(min(0.5 * (((z - centre) / spread) ** 2 - z * z), 600.0))


@kernel
def _decide(
    tree: tuple, leaf: Ints, depth: int, top: int, asked: tuple, worth: Any, most: int,
    is_served: bool, stream: Stream, slate: Ints, chances: Floats,
) -> None:  # fmt: skip
    """Fill the ``(k,)`` chances of a ``slate``, which is first drawn here if ``is_served``."""
    nodes, temperature, k = tree[0], asked[2], len(slate)
    stack, steps = np.empty(stack_size(nodes, depth), TASK), np.empty(depth, STEP)
    scratch, room = (stack, steps, np.empty(len(tree[2]))), np.empty(depth + 1, LINK)
    podium, ranked = np.empty(k, ENTRY), np.empty((1, k), np.int64)
    tops, bars = np.empty(PILOT + 1), np.empty((PILOT + 1, k))  # the served draw comes last
    for draw in range(PILOT + is_served):
        key = next_key(stream)
        tops[draw] = _top_value(nodes, top, temperature, key)
        room[0].node, room[0].theta = top, tops[draw]
        reset(podium)
        _offer_others(tree, room[:1], asked, worth, key, podium, scratch)
        entries: Records = podium.copy()
        drain(podium, ranked, 0)
        for entry in entries:
            for place in range(k):
                if ranked[0, place] == entry.action:
                    bars[draw, place] = entry.value
    for place in range(k * is_served):
        slate[place] = ranked[0, place]

    scores = np.empty(PILOT + 1)
    for place in range(k if slate[k - 1] >= 0 else 0):
        action, rivals = slate[place], podium[: place + 1]
        first, slope, shift, sd = _trace(nodes, top, signed(leaf[action]), temperature, room)
        path = room[first:]
        for draw in range(PILOT + is_served):
            eta = _eta_at(worth, action, bars[draw, place])
            scores[draw] = (eta - slope * tops[draw] - shift) / sd
        centre, spread = proposal(scores[:PILOT])
        # A floor serves hopeless actions too, and a whole run for one can take a tenth of a second.
        mean, variance = _bar(scores[:PILOT])
        longest = FEWEST_DRAWS if mean > _HOPELESS * math.sqrt(1.0 + variance) else most
        draws = hits = signed(is_served)
        total = weight(scores[PILOT], centre, spread) if is_served else 0.0
        while draws < FEWEST_DRAWS or (hits < ENOUGH_HITS and draws < longest):
            key = next_key(stream)
            z = centre + spread * normal(key, VECTORS)
            path[0].theta = _top_value(nodes, top, temperature, key)
            _draw_path(nodes, path, sd if sd else 1.0, z, temperature, key)
            # The action takes every step of the podium, and a hit leaves it exactly one.
            value, lot = worth_of(worth, action, path[-1].theta), unit(key, LOTS + action)
            for entry in rivals:
                entry.value, entry.lot, entry.action = value, lot, action
            _offer_others(tree, path, asked, worth, key, rivals, scratch)
            left = 0
            for entry in rivals:
                left += entry.action == action
            draws, hits = draws + 1, hits + (left == 1)
            total += weight(z, centre, spread) if left == 1 else 0.0
        last = draws > FEWEST_DRAWS and hits == ENOUGH_HITS  # the hit that ended the count
        chances[place] = min(total / max(hits, 1) * (hits - last) / (draws - last), 1.0)


decide = pinned(_decide), pinned(_decide)  # indexed by whether there are values
