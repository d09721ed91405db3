"""Statistics of amounts, and the two sets of totals that their parts are fitted to.

A reward of one decision shows whether there was an order, and its size. A total of many does not
show how many orders it holds. Its variance is that of ``sum / m`` orders of the size ``m``, where
``m`` is its variance over its mean, so that is how it is read. The product of the two parts is
the mean reward whatever ``m`` is.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.evidence.protocol import ROUNDING, Evidence, Lines
from pgm_bandits.evidence.rows import Row, Rows

# Sums over single decisions of w, w [y > 0], w y and w y². Then over totals, with w n and w y² / n
# in place of the first and the last, and last of all w.
TRIALS, ORDERS, SUM, SQUARES = range(4)
_SINGLES, _TOTALS, _ROWS = slice(0, 4), slice(4, 8), 8
_DOUBT = 5.0  # the orders that a guess at their scatter is worth
_CORRECTIONS = 8
_OWN_DOUBT = 50.0  # and that the scatter of all cells is worth, against one cell's own


class Scatter(NamedTuple):
    """What the rewards' second moments say."""

    relative: float  # an order's variance over its squared mean, which is 1 / shape
    lump: Floats  # (K,), or empty without totals: the size of the orders that a total is read as


class Orders(Evidence):
    """Per cell, the moments of single decisions' rewards, and those of totals."""

    kind = "amounts"

    def __init__(self, n_actions: int, n_columns: int) -> None:
        super().__init__(n_actions, n_columns, (9,), n_columns)

    def _pool(self, cells: Ints, rows: Rows) -> None:
        for column, values in enumerate(_blocks(rows)):
            if values.any():
                np.add.at(self.table[:, column], cells, values)

    def _pool_one(self, row: Row) -> None:
        cell = self._place_one(row.action, row.context) if self.n_columns else row.action
        self.table[cell, TRIALS] += row.weight
        if y := row.reward:
            self.table[cell, ORDERS : SQUARES + 1] += row.weight, row.weight * y, row.weight * y * y

    def _merge(self, cells: Ints, other: Self, source: Ints) -> None:
        np.add.at(self.table, cells, other.table[source])

    def _revise(self, cells: Ints, rows: Rows, reward: Floats) -> int:
        old, new = (np.transpose(_blocks(x)) for x in (rows, rows._replace(reward=reward)))
        for i, cell in enumerate(cells):
            slack = ROUNDING * self.table[cell]
            others = self.table[cell] - old[i]
            if (others < -slack).any():
                return i
            others[others <= 1e-6 * slack] = 0.0
            if old[i, TRIALS]:  # what is left must be orders that could have happened
                trials, orders, total, squares = others[_SINGLES]
                if orders <= slack[ORDERS]:
                    orders, others[ORDERS : SQUARES + 1] = 0.0, 0.0
                is_whole = orders <= trials + slack[TRIALS] and (total > 0 or not orders)
                most = (orders * (squares + slack[SQUARES])) ** 0.5 + slack[SUM]
                if not is_whole or total > most:
                    return i
            self.table[cell] = others + new[i]
        return -1

    def reweigh(self, factor: Floats) -> None:
        self.table *= factor

    def _trials(self) -> Floats:
        return self.table[:, TRIALS] + self.table[:, _TOTALS.start]

    def rows(self) -> Rows:
        """Each cell's mean. These give its totals, but not its parts."""
        cells = self.observed()
        trials, (action, context) = self._trials()[cells], self.keys(cells)
        total = self.table[cells, SUM] + self.table[cells, _TOTALS.start + SUM]
        return Rows.of_one_trial(action, total / trials, context, trials)

    def scatter(self, usual: float) -> Scatter:
        """From Pearson's residuals. ``usual`` is the guess at an order's size."""
        whole = self.at_full_strength()
        table = whole.table[cells := whole.observed()]
        by_action = np.zeros((self.n_actions, table.shape[1]))
        np.add.at(by_action, whole.keys(cells)[0], table)
        # Cells are often too fine to hold two orders. Actions then do, and err on the wide side.
        for each in table, by_action:
            orders = each[:, ORDERS]
            squares, freedom = _pearson(orders, each[:, SUM], each[:, SQUARES])
            if freedom.sum() > 10 * _DOUBT:
                break
        # A large order lifts the mean that it is measured from. For n gamma orders of the relative
        # variance r, that hides all but the share n / (n + r) of it.
        relative = 1.0
        for _ in range(_CORRECTIONS):
            shown = freedom @ (orders / (orders + relative))
            relative = (squares.sum() + _DOUBT) / (shown + _DOUBT)
        has_totals = table[:, _ROWS].any()
        return Scatter(float(relative), _lumps(by_action, usual) if has_totals else np.empty(0))


def _blocks(rows: Rows) -> list[Floats]:
    _, y, _, w, n = rows
    single, total = w * (n == 1), w * (n != 1)
    moments = n, y > 0, y, y * y / n.clip(1e-300)
    return [*(single * x for x in moments), *(total * x for x in moments), total]


def _pearson(orders: Any, total: Any, squares: Any) -> tuple[Any, Any]:
    """``Σ (y / mean - 1)²`` over some orders, and its degrees of freedom."""
    relative = (squares * orders / np.maximum(total * total, 1e-300) - 1) * orders
    return relative * (orders > 1), np.maximum(orders - 1, 0.0)


def _lumps(by_action: Floats, usual: float) -> Floats:
    """Each action's ``E[y²] / E[y]`` for one decision, shrunk toward that of them all."""
    trials, spent, total, squares = (by_action[:, _SINGLES] + by_action[:, _TOTALS]).T
    rows, mean = by_action[:, TRIALS] + by_action[:, _ROWS], total / trials.clip(1e-300)
    variance = (squares - total * mean).clip(0) / (rows - 1).clip(1e-9)
    own, freedom = variance / mean.clip(1e-300), np.minimum(spent, rows - 1).clip(0)
    own = np.where(freedom > 0, own, 0.0)
    shared = (freedom @ own + 0.1 * usual) / (freedom.sum() + 0.1)
    return (freedom * own + _DOUBT * shared) / (freedom + _DOUBT) + mean


class Part:
    """The evidence of one part, as EP reads `Totals`. It is a view, which follows ``orders``."""

    def __init__(self, orders: Orders, scatter: Scatter, is_size: bool) -> None:
        self.orders, self._scatter, self._is_size = orders, scatter, is_size
        self.keys, self.find, self.find_one = orders.keys, orders.find, orders.find_one
        self.periods = orders.periods

    @property
    def size(self) -> int:
        return self.orders.size

    @property
    def n_cells(self) -> int:
        return self.orders.n_cells

    def at_full_strength(self) -> "Part":
        whole = self.orders.at_full_strength()
        return self if whole is self.orders else Part(whole, self._scatter, self._is_size)

    def _totals(self, block: Any, lump: Any) -> tuple[Any, Any]:
        """From the columns of the table, for one cell or many."""
        trials, orders, total, squares, more_trials, _, more, _, _ = block
        more_orders = np.minimum(more / lump, more_trials)
        if not self._is_size:
            return orders + more_orders, trials + more_trials
        shape = self.shape(orders, total, squares)
        return shape * (orders + more_orders), shape * (total + more)

    def shape(self, orders: Any, total: Any, squares: Any) -> Any:
        """A cell whose orders scatter more than most, as one huge order makes them, says less.

        One whose orders scatter less says no more, since its large ones may be still to come.
        """
        shared, (own, freedom) = self._scatter.relative, _pearson(orders, total, squares)
        shown = freedom * orders / (orders + shared)
        return 1 / np.maximum((own + _OWN_DOUBT * shared) / (shown + _OWN_DOUBT), shared)

    def totals_one(self, action: int) -> tuple[float, float]:
        block, lump = self.orders.table[action].tolist(), self._scatter.lump
        if not (self._is_size or block[_ROWS]):  # as in nearly every round
            return block[ORDERS], block[TRIALS]
        return self._totals(block, lump.item(action) if len(lump) else np.inf)

    def observed(self) -> Ints:
        table = self.orders.table
        sums = table[:, SUM] + table[:, _TOTALS.start + SUM]
        return np.flatnonzero(sums > 0) if self._is_size else self.orders.observed()

    def lines(self) -> Lines:
        cells, lump = self.observed(), self._scatter.lump
        lumps = lump[self.keys(cells)[0]] if len(lump) else np.inf
        values = np.column_stack(
            [*self._totals(self.orders.table[cells].T, lumps), np.ones(len(cells))]
        )
        return Lines(cells, np.arange(len(cells) + 1), values, lambda _: 0.0)
