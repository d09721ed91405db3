"""Sufficient statistics of clicks and counts: the totals of their events and their trials."""

import math
from typing import Self

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.base.jit import kernel, plain
from pgm_bandits.evidence.protocol import ROUNDING, Evidence, Lines
from pgm_bandits.evidence.rows import Row, Rows
from pgm_bandits.families.family import Family

TRIALS, EVENTS, CONSTANT = range(3)
_NO_OWN = np.empty(0)  # such a family has no parameters, so its constant can be summed as rows come


class Totals(Evidence):
    """Per cell, the weighted sums of trials, of events, and of the likelihood's constant."""

    def __init__(self, n_actions: int, n_columns: int, family: Family) -> None:
        super().__init__(n_actions, n_columns, (3,), n_columns)
        self._family, self._is_bounded = family, family.trials == "count"
        self.kind = "binomial" if self._is_bounded else "poisson"

    def _constant(self, events: Floats, trials: Floats) -> Floats:
        """Of each row. It is 0 for single clicks, which are most rows of most logs."""
        constant, rest = np.zeros(len(events)), (trials != 1) | ((events != 0) & (events != 1))
        constant[rest] = self._family.log_constant(events[rest], trials[rest], _NO_OWN)
        return constant

    def _pool(self, cells: Ints, rows: Rows) -> None:
        columns = rows.trials, rows.reward, self._constant(rows.reward, rows.trials), rows.weight
        _add_rows(self.table, plain(cells, np.int64), *map(plain, columns))

    def _pool_one(self, row: Row) -> None:
        if row.reward not in (0, 1):
            super()._pool_one(row)
            return
        cell = self._place_one(row.action, row.context) if self.n_columns else row.action
        self.table[cell, TRIALS] += row.weight  # and its constant is 0
        self.table[cell, EVENTS] += row.weight * row.reward

    def _merge(self, cells: Ints, other: Self, source: Ints) -> None:
        np.add.at(self.table, cells, other.table[source])

    def _revise(self, cells: Ints, rows: Rows, reward: Floats) -> int:
        change = self._constant(reward, rows.trials) - self._constant(rows.reward, rows.trials)
        columns = map(plain, (rows.reward, reward, rows.trials, rows.weight, change))
        return _revise_rows(self.table, self._is_bounded, plain(cells, np.int64), *columns)

    def reweigh(self, factor: Floats) -> None:
        self.table *= factor

    def _trials(self) -> Floats:
        return self.table[:, TRIALS]

    def totals_one(self, cell: int) -> tuple[float, float]:
        """The events and the trials."""
        return self.table.item(cell, EVENTS), self.table.item(cell, TRIALS)

    def lines(self) -> Lines:
        cells, constant = self.observed(), float(self.table[:, CONSTANT].sum())
        values = np.column_stack([self.table[cells][:, [EVENTS, TRIALS]], np.ones(len(cells))])
        return Lines(cells, np.arange(len(cells) + 1), plain(values), lambda _: constant)

    def rows(self) -> Rows:
        cells = self.observed()
        events, trials = self.table[cells, EVENTS], self.table[cells, TRIALS]
        if not self._is_bounded:
            action, context = self.keys(cells)
            return Rows.of_one_trial(action, events / trials, context, trials)
        action, context = self.keys(np.tile(cells, 2))
        weight = np.concatenate([events, trials - events]).clip(0)
        return Rows.of_one_trial(action, np.repeat([1.0, 0.0], len(cells)), context, weight)

    def is_lossless(self) -> bool:
        """Only the very rows that `rows` gives have its constant."""
        rows, constants = self.rows(), self.table[:, CONSTANT]
        again = rows.weight @ self._constant(rows.reward, rows.trials)
        return math.isclose(again, constants.sum(), rel_tol=1e-12)


@kernel
def _add_rows(
    table: Floats, cells: Ints, trials: Floats, events: Floats, constant: Floats, weight: Floats
) -> None:
    """Add ``n`` rows' weighted trials, events and log constants to their cells of ``table``."""
    for i, cell in enumerate(cells):
        table[cell, TRIALS] += weight[i] * trials[i]
        table[cell, EVENTS] += weight[i] * events[i]
        table[cell, CONSTANT] += weight[i] * constant[i]


@kernel
def _revise_rows(
    table: Floats, is_bounded: bool, cells: Ints, old: Floats, new: Floats, trials: Floats,
    weight: Floats, change: Floats,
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
        most = np.inf if not is_bounded and other_trials > few_trials else other_trials
        if other_trials < -few_trials or not -slack <= other_events <= most + slack:
            return i
        table[cell, EVENTS] = max(min(other_events, most), 0.0) + weight[i] * new[i]
        table[cell, CONSTANT] += weight[i] * change[i]
    return -1
