"""Sufficient statistics of clicks and counts."""

import math
from typing import ClassVar

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.base.jit import kernel, plain
from pgm_bandits.evidence.protocol import ROUNDING, Evidence
from pgm_bandits.evidence.rows import Row, Rows

TRIALS, EVENTS, CONSTANT = range(3)


class Counts(Evidence):
    """Per cell, the weighted sums of trials, of events, and of the likelihood's constant."""

    is_poisson: ClassVar[bool]

    def __init__(self, n_actions: int, n_columns: int) -> None:
        super().__init__(n_actions, n_columns, (3,), n_columns)

    def _pool(self, cells: Ints, rows: Rows) -> None:
        columns = map(plain, (rows.reward, rows.trials, rows.weight))
        _add_rows(self.table, self.is_poisson, plain(cells, np.int64), *columns)

    def _pool_one(self, row: Row) -> None:
        if row.reward not in (0, 1):
            super()._pool_one(row)
            return
        cell = self._place_one(row.action, row.context) if self.n_columns else row.action
        self.table[cell, TRIALS] += row.weight  # and its constant is 0
        self.table[cell, EVENTS] += row.weight * row.reward

    def _merge_blocks(self, cells: Ints, blocks: Floats) -> None:
        np.add.at(self.table, cells, blocks)

    def _revise(self, cells: Ints, rows: Rows, reward: Floats) -> int:
        columns = map(plain, (rows.reward, reward, rows.trials, rows.weight))
        return _revise_rows(self.table, self.is_poisson, plain(cells, np.int64), *columns)

    def reweigh(self, factor: Floats) -> None:
        self.table *= factor

    def _trials(self) -> Floats:
        return self.table[:, TRIALS]

    def totals(self, cells: Ints) -> tuple[Floats, Floats]:
        """The events and the trials."""
        return self.table[cells, EVENTS], self.table[cells, TRIALS]

    def totals_one(self, cell: int) -> tuple[float, float]:
        return self.table.item(cell, EVENTS), self.table.item(cell, TRIALS)

    def total_log_constant(self) -> float:
        return float(self.table[:, CONSTANT].sum())


class BinomialCounts(Counts):
    """Clicks out of trials."""

    kind = "binomial"
    is_poisson = False

    def rows(self) -> Rows:
        cells = self.observed()
        events, trials = self.totals(cells)
        action, context = self.keys(np.tile(cells, 2))
        weight = np.concatenate([events, trials - events]).clip(0)
        return Rows.of_one_trial(action, np.repeat([1.0, 0.0], len(cells)), context, weight)

    def is_lossless(self) -> bool:
        return not self.table[:, CONSTANT].any()


class PoissonCounts(Counts):
    """Events in an exposure."""

    kind = "poisson"
    is_poisson = True

    def rows(self) -> Rows:
        cells = self.observed()
        (events, trials), (action, context) = self.totals(cells), self.keys(cells)
        return Rows.of_one_trial(action, events / trials, context, trials)

    def is_lossless(self) -> bool:
        """Only rows of one trial that all have one reward give the constant of their average."""
        again = PoissonCounts(self.n_actions, self.n_columns)
        again.add(self.rows())
        return math.isclose(again.total_log_constant(), self.total_log_constant(), rel_tol=1e-12)


@kernel(inline="always")
def _constant(is_poisson: bool, events: float, trials: float) -> float:
    """The part of a row's log likelihood that is free of the rate."""
    if trials == 0 or (trials == 1 and (events == 0 or events == 1)):
        return 0.0
    if is_poisson:
        return events * math.log(trials) - math.lgamma(events + 1)
    if events == 0 or events == trials:
        return 0.0
    return math.lgamma(trials + 1) - math.lgamma(events + 1) - math.lgamma(trials - events + 1)


@kernel
def _add_rows(
    table: Floats, is_poisson: bool, cells: Ints, events: Floats, trials: Floats, weight: Floats
) -> None:
    """Add ``n`` rows' weighted trials, events and log constants to their cells of ``table``."""
    for i, cell in enumerate(cells):
        table[cell, TRIALS] += weight[i] * trials[i]
        table[cell, EVENTS] += weight[i] * events[i]
        table[cell, CONSTANT] += weight[i] * _constant(is_poisson, events[i], trials[i])


@kernel
def _revise_rows(
    table: Floats, is_poisson: bool, cells: Ints, old: Floats, new: Floats, trials: Floats,
    weight: Floats,
) -> int:  # fmt: skip
    """Give each row's cell ``weight (new - old)`` more events.

    Returns the first row that its cell cannot have held, or -1.
    """
    for i, cell in enumerate(cells):
        # What the cell's other rows add up to must be possible.
        other_trials = table[cell, TRIALS] - weight[i] * trials[i]
        other_events = table[cell, EVENTS] - weight[i] * old[i]
        few_trials = ROUNDING * weight[i] * trials[i] + 1e-12 * table[cell, TRIALS]
        slack = few_trials + ROUNDING * weight[i] * old[i]
        most = np.inf if is_poisson and other_trials > few_trials else other_trials
        if other_trials < -few_trials or not -slack <= other_events <= most + slack:
            return i
        table[cell, EVENTS] = max(min(other_events, most), 0.0) + weight[i] * new[i]
        change = _constant(is_poisson, new[i], trials[i]) - _constant(is_poisson, old[i], trials[i])
        table[cell, CONSTANT] += weight[i] * change
    return -1
