"""The forms in which a finished fit answers questions. All is in codes."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from pgm_bandits.base.arrays import Floats

TAIL = 0.025  # on each side of an interval
# A share of this many independent draws has a standard error below 0.005.
ENOUGH_DRAWS = 12_000
BLOCK_VALUES = 2**21  # drawn at a time


class Contest(NamedTuple):
    """The columns of ``best``, each with an entry for every contender."""

    mean: Floats
    low: Floats
    high: Floats
    p_best: Floats
    expected_loss: Floats


class Part(NamedTuple):
    """The posterior at one value of the scales, or all of it where the engine has no such parts."""

    weight: float
    mean: Callable[[], Floats]  # of the expected rewards, (K,)
    blocks: Iterator[Floats]  # of draws, (S, K)


class Replicas(NamedTuple):
    """``n`` rows under ``S`` joint draws. Each is ``(S, n)``."""

    expected: Floats  # of one trial
    reward: Floats  # a new one, for the row's trials
    log_density: Floats | None  # of the row's own reward, if that was asked for


class Tally:
    """Who is best in each draw, and by how much the others miss."""

    def __init__(self, size: int) -> None:
        self.wins, self.misses = np.zeros(size), np.zeros(size)

    def add(self, draws: Floats, weight: float = 1.0) -> None:
        """``(S, size)`` draws, each of this weight. A tie shares its win."""
        top = draws.max(axis=1, keepdims=True)
        draw, winner = np.divmod(np.flatnonzero(draws == top), draws.shape[1])
        self.wins += weight * np.bincount(winner, 1 / np.bincount(draw)[draw], len(self.wins))
        self.misses += weight * (top - draws).sum(axis=0)

    def result(self, mean: Floats) -> tuple[Floats, Floats]:
        """The chances, and ``E[max - θ_a]``: the leader's own plus the gap between exact means."""
        total = self.wins.sum()
        return self.wins / total, self.misses[mean.argmax()] / total + (mean.max() - mean)
