"""Sufficient statistics of clicks and counts without context."""

import math
from abc import abstractmethod

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.evidence.protocol import Statistics, rows_without_context
from pgm_bandits.evidence.rows import Row, Rows

TRIALS, EVENTS, CONSTANT = range(3)


class Counts(Statistics):
    """Per action, the weighted sums of trials, of events, and of the likelihood's constant."""

    def __init__(self, n_actions: int, n_columns: int) -> None:
        super().__init__(n_actions, n_columns)
        self.table = np.zeros((n_actions, 3))

    @staticmethod
    @abstractmethod
    def log_constant(events: Floats, trials: Floats) -> Floats:
        """The part of each row's log likelihood that is free of the rate."""

    def add(self, rows: Rows) -> None:
        # ufunc.at costs what the rows cost, where bincount would cost a pass over all actions.
        np.add.at(self.table[:, TRIALS], rows.action, rows.weight * rows.trials)
        np.add.at(self.table[:, EVENTS], rows.action, rows.weight * rows.reward)
        many = rows.take((rows.trials != 1) | (rows.reward > 1))  # the others' constant is 0
        if many.size:
            constant = self.log_constant(many.reward, many.trials)
            np.add.at(self.table[:, CONSTANT], many.action, many.weight * constant)
        self.size += rows.size

    def add_one(self, row: Row) -> None:
        if row.trials != 1 or row.reward > 1:
            self.add(row.as_rows())
            return
        self.table[row.action, TRIALS] += row.weight
        self.table[row.action, EVENTS] += row.weight * row.reward
        self.size += 1

    def _merge_blocks(self, actions: Ints, blocks: Floats) -> None:
        self.table[actions] += blocks

    def decay(self, factor: float) -> None:
        self.table *= factor

    def counts(self) -> Floats:
        return self.table[:, TRIALS].copy()

    def totals(self, actions: Ints) -> tuple[Floats, Floats]:
        """The events and the trials."""
        return self.table[actions, EVENTS], self.table[actions, TRIALS]

    def totals_one(self, action: int) -> tuple[float, float]:
        return self.table.item(action, EVENTS), self.table.item(action, TRIALS)

    def total_log_constant(self) -> float:
        return math.fsum(self.table[self.observed(), CONSTANT])


class BinomialCounts(Counts):
    kind = "binomial"

    @staticmethod
    def log_constant(events: Floats, trials: Floats) -> Floats:
        from scipy.special import gammaln

        return gammaln(trials + 1) - gammaln(events + 1) - gammaln(trials - events + 1)

    def rows(self) -> Rows:
        observed = self.observed()
        events, trials = self.totals(observed)
        rewards = np.repeat([1.0, 0.0], len(observed))
        weight = np.concatenate([events, trials - events])
        return rows_without_context(np.tile(observed, 2), rewards, weight)


class PoissonCounts(Counts):
    kind = "poisson"

    @staticmethod
    def log_constant(events: Floats, trials: Floats) -> Floats:
        from scipy.special import gammaln, xlogy

        return xlogy(events, trials) - gammaln(events + 1)

    def rows(self) -> Rows:
        observed = self.observed()
        events, trials = self.totals(observed)
        return rows_without_context(observed, events / trials, trials)
