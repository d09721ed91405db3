"""The target policy, as a table of its chances in each situation of the log."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.base.errors import RowError
from pgm_bandits.base.progress import progress
from pgm_bandits.evidence.numbers import numbers
from pgm_bandits.studies.offpolicy.data import DecisionLog

MOST_DRAWS = 200_000  # for one situation, however many rows share it
FEWEST_DRAWS = 20_000  # for the whole log
BLOCK = 20_000  # draws asked for at a time


class Target(NamedTuple):
    """Rows that share a context share a situation: there are ``G`` of them."""

    situation: Ints  # (n,)
    context: Floats  # (G, p)
    chance: sparse.csr_array  # (G, K)
    draws: Floats  # (G,) behind each row of chances; infinite where they are exact


def given_policy(chances: Any, n_actions: int, log: DecisionLog) -> Target:
    """From ``(K,)`` probabilities, or ``(n, K)``."""
    per_row = np.ndim(chances) == 2
    shape = (log.size, n_actions) if per_row else (n_actions,)
    table = np.atleast_2d(numbers("the target", chances, shape, log.size if per_row else None))
    total = table.sum(axis=1)
    if (bad := np.flatnonzero((table.min(axis=1) < 0) | (np.abs(total - 1) > 1e-5))).size:
        problem = (
            "the target's probabilities must be at least 0 and sum to 1, but the least is "
            f"{table[bad[0]].min():g} and the sum is {total[bad[0]]:g}"
        )
        raise RowError(int(bad[0]), problem) if per_row else ValueError(problem)
    if per_row:
        situation, context = np.arange(log.size), log.context
    elif log.context.size:
        raise ValueError("a context was given, so the target needs a row of probabilities for each")
    else:
        situation, context = _situations(log)
    return Target(situation, context, sparse.csr_array(table), np.full(len(table), np.inf))


def sampled_policy(
    choose: Callable[[Floats], Ints], n_actions: int, log: DecisionLog, draws_per_row: int
) -> Target:
    """Count the choices of ``choose``, which maps ``(m, p)`` contexts to ``(m,)`` action codes.

    The estimators are linear in the chances, so raw frequencies leave them unbiased however few
    the draws. Smoothing, as in ``HierTS.propensities``, would not.
    """
    situation, context = _situations(log)
    per_row = max(draws_per_row, -(-FEWEST_DRAWS // log.size))
    draws = np.minimum(np.bincount(situation) * per_row, max(MOST_DRAWS, draws_per_row))
    ends, cells, wins = np.cumsum(draws), [], []
    with progress("Drawing the target's choices", int(ends[-1]), unit="draw") as bar:
        for start in range(0, ends[-1], BLOCK):
            owner = ends.searchsorted(np.arange(start, min(start + BLOCK, ends[-1])), side="right")
            cell, count = np.unique(owner * n_actions + choose(context[owner]), return_counts=True)
            cells.append(cell)
            wins.append(count)
            bar.update(len(owner))
    owner, action = np.divmod(np.concatenate(cells), n_actions)
    entries = np.concatenate(wins) / draws[owner], (owner, action)
    chance = sparse.csr_array(entries, shape=(len(context), n_actions))
    return Target(situation, context, chance, draws.astype(float))


def _situations(log: DecisionLog) -> tuple[Ints, Floats]:
    if not log.context.size:
        return np.zeros(log.size, np.int64), np.empty((1, 0))
    context, situation = np.unique(log.context, axis=0, return_inverse=True)
    return situation, context
