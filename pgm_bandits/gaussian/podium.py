"""The best ``k`` allowed actions seen so far: a heap with the worst of them first.

``codes`` is sorted. It lists the allowed actions if ``keep``, and otherwise the forbidden ones.
"""

import numpy as np

from pgm_bandits.base.arrays import Ints
from pgm_bandits.base.jit import Records, inline, inner, signed
from pgm_bandits.gaussian.random import LOTS, unit

# Equal values are ordered by an independent uniform lot, which breaks ties uniformly.
ENTRY = np.dtype([("value", "f8"), ("lot", "f8"), ("action", "i8")], align=True)

_LOWEST = float(np.finfo(np.float64).min)


@inline
def reset(podium: Records) -> float:
    """Empty it, and return the bar: the value that an action must reach to be offered."""
    for i in range(len(podium)):
        podium[i].value, podium[i].lot, podium[i].action = _LOWEST, -1.0, -1
    return _LOWEST


@inline
def _is_below(entry: Records, value: float, lot: float) -> bool:
    """Whether ``entry`` ranks lower. The random lots break a tie."""
    return entry.value < value or (entry.value == value and entry.lot < lot)


@inner
def _replace_worst(podium: Records, size: int, value: float, lot: float, action: int) -> None:
    """Put an action at the root of the heap's first ``size`` entries, and let it sink."""
    here = 0
    while 2 * here + 1 < size:
        child = 2 * here + 1
        if child + 1 < size and _is_below(
            podium[child + 1], podium[child].value, podium[child].lot
        ):
            child += 1
        if not _is_below(podium[child], value, lot):
            break
        podium[here] = podium[child]
        here = child
    podium[here].value, podium[here].lot, podium[here].action = value, lot, action


@inner
def is_allowed(action: int, codes: Ints, keep: bool) -> bool:
    """Whether the filter lets an action through."""
    low, high = 0, len(codes)
    while low < high:
        middle = (low + high) >> 1
        if codes[middle] < action:
            low = middle + 1
        else:
            high = middle
    return (low < len(codes) and codes[low] == action) == keep


@inline
def offer(podium: Records, value: float, action: int, key: np.uint64) -> float:
    """Admit an action if it is good enough, and return the new bar."""
    lot = unit(key, LOTS + action)
    if _is_below(podium[0], value, lot):
        _replace_worst(podium, len(podium), value, lot, signed(action))
    return podium[0].value


@inner
def drain(podium: Records, out: Ints, row: int) -> None:
    """Write the actions to ``out[row]``, best first. A place that nothing took is -1."""
    for size in range(len(podium) - 1, -1, -1):
        out[row, size] = podium[0].action
        last = podium[size]
        _replace_worst(podium, size, last.value, last.lot, last.action)
