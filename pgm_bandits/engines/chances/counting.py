"""A policy's chance of putting an action in a place, from a run of its draws.

Let ``P`` be an unbiased estimate of that chance from a run whose first draw is the served slate.
Given the run, the action is served with chance ``P``. So ``1{served} / P`` averages 1, as it would
with the chance itself, but for the runs that never hit the action. A table of fixed size has many
such runs on a large catalogue, and its log then lacks most of the policy's own choices. So a run
goes on until it has a few hits, which is inverse binomial sampling.

A slate that came from the floor is no draw of the policy's, and its run is simply drawn afresh.
"""

from collections.abc import Callable

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.gaussian.scalar.chances import ENOUGH_HITS, FEWEST_DRAWS

_MOST_DRAWS, _MOST_VALUES = 1024, 500_000  # in one run; a draw may visit every action


def longest_run(n_actions: int, least: int = FEWEST_DRAWS) -> int:
    """The draws that one decision can afford among so many actions."""
    return min(max(_MOST_VALUES // n_actions, least), _MOST_DRAWS)


def estimate(run: Floats, more: Callable[[int], Floats], most: int) -> Floats:
    """``(k,)`` chances. A draw counts 0 in a place for a miss, and its weight for a hit.

    ``run`` holds the first ``(FEWEST_DRAWS, k)`` counts, and ``more(n)`` makes further ones.
    """
    first, is_enough = run.mean(axis=0), np.count_nonzero(run, axis=0) >= ENOUGH_HITS
    if is_enough.all():
        return first
    while np.count_nonzero(run, axis=0).min() < ENOUGH_HITS and len(run) < most:
        run = np.vstack([run, more(min(len(run), most - len(run)))])
    is_hit = run > 0
    is_counted: np.ndarray = is_hit.cumsum(axis=0) - is_hit < ENOUGH_HITS
    hits, total = np.count_nonzero(run * is_counted, axis=0), (run * is_counted).sum(axis=0)
    last = hits == ENOUGH_HITS  # the hit that ends a run is left out of its rate
    rate = (hits - last) / (is_counted.sum(axis=0) - last)
    return np.where(is_enough, first, rate * total / hits.clip(1))


def counted(
    slates: Callable[[int], Ints], slate: Ints | None, n_actions: int, is_steady: bool = False
) -> tuple[Ints, Floats]:
    """A ``slate``, or else a new one, and its chances, from any policy's ``slates(n)``.

    A policy that ``is_steady`` varies only where actions tie, so a run of one slate is enough.
    """
    run = slates(FEWEST_DRAWS)
    served = run[0] if slate is None else slate
    hits = (run == served) * 1.0
    most = FEWEST_DRAWS if is_steady and (run == run[0]).all() else longest_run(n_actions)
    return served, estimate(hits, lambda n: slates(n) == served, most)
