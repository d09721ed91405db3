"""Checked observations, as the engines see them."""

from typing import NamedTuple

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints


class Row(NamedTuple):
    """One observation."""

    action: int
    reward: float
    context: Floats  # (p,), empty without context
    weight: float
    trials: float

    def as_rows(self) -> "Rows":
        return Rows(*(np.array([value]) for value in self))


class Rows(NamedTuple):
    """``n`` observations. The arrays may be read-only views, so never write to them."""

    action: Ints  # (n,) codes
    reward: Floats  # (n,)
    context: Floats  # (n, p), with p = 0 without context
    weight: Floats  # (n,)
    trials: Floats  # (n,)

    @property
    def size(self) -> int:
        return len(self.action)

    def row(self, i: int) -> Row:
        weight, trials = float(self.weight[i]), float(self.trials[i])
        return Row(int(self.action[i]), float(self.reward[i]), self.context[i], weight, trials)

    @classmethod
    def of_one_trial(cls, action: Ints, reward: Floats, context: Floats, weight: Floats) -> "Rows":
        """Rows of a single trial each, less those of no weight."""
        rows = cls(action, reward, context, weight, np.ones(len(action)))
        return rows if weight.all() else rows.take(weight > 0)

    @classmethod
    def none(cls, n_columns: int) -> "Rows":
        return cls(np.empty(0, np.int64), np.empty(0), np.empty((0, n_columns)), *np.empty((2, 0)))

    def followed_by(self, other: "Rows") -> "Rows":
        return Rows._make(map(np.concatenate, zip(self, other, strict=True)))

    def take(self, which: "np.ndarray | slice") -> "Rows":
        return Rows._make(column[which] for column in self)

    def informative(self) -> "Rows":
        """The rows that say something: those with some weight and some trials."""
        if self.weight.all() and self.trials.all():
            return self
        return self.take((self.weight > 0) & (self.trials > 0))
