"""Policies: how an agent turns its belief into a choice.

A policy is any object with the method of `Policy`. Give it to `HierTS` as ``policy=``, and it
serves every choosing method, on every engine.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Protocol

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints, Label

__all__ = ["BayesUCB", "Belief", "Greedy", "Policy", "Thompson"]


class Belief(Protocol):
    """An agent's running posterior, as one request sees it. It is valid only during `choose`.

    Actions are positions in `actions`. Arrays are ``(K,)`` expected rewards at the request's
    context, times any ``values=``. An action that is not allowed has -inf, and an sd of 0. A
    ``temperature`` multiplies the posterior's sds; None leaves it to the agent's horizon.
    """

    @property
    def actions(self) -> Sequence[Label]:
        """The labels."""

    @property
    def allowed(self) -> Ints:
        """The actions that may be chosen."""

    @property
    def trials(self) -> float:
        """The weighted number of trials that the agent has learned from."""

    @property
    def rng(self) -> np.random.Generator:
        """The source for any randomness of the policy's own, so that seeds repeat its choices."""

    def top(self, k: int = 1, temperature: float | None = None) -> list[int]:
        """The best ``k`` under a new joint draw. This skips most of a large tree."""

    def draw(self, temperature: float | None = None) -> Floats:
        """A new joint draw."""

    def mean(self) -> Floats:
        """The posterior means."""

    def std(self) -> Floats:
        """The posterior standard deviations."""

    def quantile(self, level: float) -> Floats:
        """The posterior quantiles at a ``level`` between 0 and 1."""

    def best(self, scores: Floats, k: int = 1) -> list[int]:
        """The ``k`` allowed actions with the highest ``scores``, with ties in random order."""


class Policy(Protocol):
    """It should keep no state: `propensities` and `decide` ask it many times for one decision."""

    def choose(self, belief: Belief, k: int) -> Sequence[int]:
        """``k`` distinct allowed actions, best first."""


@dataclass(frozen=True)
class Thompson:
    """The best actions under one joint draw from the posterior.

    Parameters
    ----------
    temperature
        Multiplies the posterior's standard deviations, so below 1 it explores less. None means 1,
        or the agent's own choice if it has a horizon.
    """

    temperature: float | None = None

    def __post_init__(self) -> None:
        if self.temperature is not None:
            object.__setattr__(self, "temperature", checked_temperature(self.temperature))

    def choose(self, belief: Belief, k: int) -> Sequence[int]:
        return belief.top(k, self.temperature)


@dataclass(frozen=True)
class BayesUCB:
    """The highest posterior quantiles, at the level ``1 - 1 / t`` in round ``t`` (Kaufmann, 2012).

    It is deterministic, so between rewards it repeats itself, and its logs need a ``floor``.
    """

    def choose(self, belief: Belief, k: int) -> Sequence[int]:
        return belief.best(belief.quantile(1 - 1 / min(belief.trials + 2, 1e15)), k)


@dataclass(frozen=True)
class Greedy:
    """The highest posterior means. It explores only through a ``floor``."""

    def choose(self, belief: Belief, k: int) -> Sequence[int]:
        return belief.best(belief.mean(), k)


def checked_temperature(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= 1e6:
        raise ValueError(f"temperature must be a number from 0 to a million, not {value!r}")
    return float(value)
