"""The best actions under a draw, without drawing most of the columns that are an action's own.

An own column that no reward has touched still has its prior, so an action's untouched ones add
``sd · z``, for a standard normal ``z`` that hangs on nothing else. In a block of ``n`` actions the
highest ``z`` is drawn first: its tail probability is ``p = 1 - (1 - v)^(1/n)``, at least ``v / n``,
for a uniform ``v``. If that could not lift any of them to the podium, the block is done. Otherwise
one action gets it, and the others have tail probabilities that are uniform from ``p`` to 1.
"""

import math
from typing import Any

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.base.jit import Records, inline, inner, signed, unsigned
from pgm_bandits.gaussian.choice import worth_of
from pgm_bandits.gaussian.podium import is_allowed, offer, reset
from pgm_bandits.gaussian.random import PICKS, TRIALS, VECTORS, unit
from pgm_bandits.gaussian.scores import ceiling, score

_BLOCK = 64


@inline
def _untouched_sd(own: tuple, x: Floats, is_drawn: Ints, action: int) -> float:
    """Of the sum of an action's own terms, over the columns that are not drawn."""
    columns, features, loadings, _, _ = own
    variance = 0.0
    for i in range(len(features)):
        if not is_drawn[np.uint32(columns[i, action])]:
            variance += (x[features[i]] * loadings[i, action]) ** 2
    return math.sqrt(variance)


@inline
def _any_reaches(eta: Floats, start: int, stop: int, level: float) -> bool:
    """A count, since a loop with an exit would not use the SIMD lanes."""
    count = 0
    for a in range(unsigned(start), unsigned(stop)):
        count += not eta[a] < level  # an infinite bar makes the level NaN
    return count > 0


@inner
def rank_all(
    own: tuple, x: Floats, is_drawn: Ints, temperature: float, eta: Floats, offset: float,
    codes: Ints, keep: bool, worth: Any, key: np.uint64, podium: Records,
) -> None:  # fmt: skip
    """Fill the podium. ``offset + eta``, ``(K,)``, has all but the untouched own columns."""
    bar, widest = reset(podium), 0.0
    for i in range(len(own[1])):
        widest += (x[own[1][i]] * own[3][i]) ** 2
    widest = temperature * math.sqrt(widest)
    for start in range(0, len(eta), _BLOCK):
        n, v = min(_BLOCK, len(eta) - start), unit(key, TRIALS + start)
        level = bar - offset - widest * max(ceiling(v / n), 0.0)
        if worth is None and not _any_reaches(eta, start, start + n, level - 1e-9 * abs(bar)):
            continue
        least, first = -math.expm1(math.log1p(-v) / n), start + int(n * unit(key, PICKS + start))
        for a in range(unsigned(start), unsigned(start + n)):
            p = least + (1.0 - least) * unit(key, VECTORS + signed(a)) * (signed(a) != first)
            at_most = offset + eta[a] + widest * max(ceiling(p), 0.0)
            if _is_rising(worth, a) and worth_of(worth, a, at_most) < bar:
                continue
            noise = temperature * _untouched_sd(own, x, is_drawn, a) * score(p)
            value = worth_of(worth, a, offset + eta[a] + noise)
            if value >= bar and is_allowed(signed(a), codes, keep):
                bar = offer(podium, value, signed(a), key)


@inline
def _is_rising(worth: Any, action: int) -> bool:
    """Whether a higher η is never worse."""
    if worth is None:
        return True
    return worth[1][action] >= 0.0
