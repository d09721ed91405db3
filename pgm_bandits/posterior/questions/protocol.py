"""What the questions read off a finished fit, beyond what choosing needs. All is in codes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.engines.protocol import Chains
from pgm_bandits.evidence.rows import Rows
from pgm_bandits.posterior.inference import Inference
from pgm_bandits.posterior.questions.newcomers import Newcomer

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


class Reader(ABC):
    """One kind of fit. Results are on the reward's scale."""

    def __init__(self, inference: Inference) -> None:
        self.inference, self.structure = inference, inference.compiled.structure

    @abstractmethod
    def row_moments(self, action: Ints, context: Floats) -> tuple[Floats, Floats]:
        """The mean and sd of ``n`` rows' expected rewards."""

    @abstractmethod
    def newcomer_moments(
        self, newcomer: Newcomer, context: Floats, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        """The same for a new action, at each of ``(n, p)`` contexts."""

    @abstractmethod
    def contest(self, context: Floats, rng: np.random.Generator) -> Contest:
        """Among all the actions."""

    @abstractmethod
    def affordable(self, values: float, fewest: int) -> int:
        """How many joint draws to ask for, up to `ENOUGH_DRAWS`, on a budget of ``values``."""

    @abstractmethod
    def draws(self, n: int, context: Floats, rng: np.random.Generator) -> Iterator[Part]:
        """About ``n`` joint draws of the expected rewards, dealt to the parts by weight."""

    @abstractmethod
    def log_predictive(self, rows: Rows) -> Floats:
        """The log density of each row's reward, taken as new: ``(n,)``."""

    @abstractmethod
    def replicas(self, rows: Rows, n: int, rng: np.random.Generator) -> Iterator[Replicas]:
        """The rows under about ``n`` joint draws, in blocks."""

    @abstractmethod
    def chains(self, rows: Rows, rng: np.random.Generator) -> tuple[Chains, Replicas]:
        """`Fit.chains`, and the rows under the same draws, chain after chain."""


def pooled(weight: Floats, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
    """A mixture's mean and variance, from those of its parts along the first axis."""
    centre = weight @ mean
    return centre, weight @ (variance + (mean - centre) ** 2)
