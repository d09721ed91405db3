"""Sufficient statistics of Gaussian rewards."""

from typing import Self

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.base.jit import kernel, plain, prefetch
from pgm_bandits.evidence.protocol import ROUNDING, Evidence
from pgm_bandits.evidence.rows import Row, Rows

CENTRE, WEIGHT, SUM, SQUARES = range(4)
_ROWS_AHEAD = 24


class Moments(Evidence):
    """Per cell: a centre ``c``, and the sums of ``w``, ``w (y - c)`` and ``w (y - c)²``.

    The centre is one of the cell's own rewards, so an offset of 1e9 costs no precision.
    """

    kind = "moments"

    def __init__(self, n_actions: int, n_columns: int) -> None:
        super().__init__(n_actions, n_columns, (4,), n_columns)

    def _pool(self, cells: Ints, rows: Rows) -> None:
        _add_rows(self.table, cells, rows.reward, rows.weight)

    def _pool_one(self, row: Row) -> None:
        cell = self._place_one(row.action, row.context) if self.n_columns else row.action
        _add(self.table, cell, row.reward, row.weight, 0.0, 0.0)

    def _merge(self, cells: Ints, other: Self, source: Ints) -> None:
        _add_blocks(self.table, cells, other.table[source])

    def _revise(self, cells: Ints, rows: Rows, reward: Floats) -> int:
        columns = map(plain, (rows.reward, reward, rows.weight))
        return _revise_rows(self.table, plain(cells, np.int64), *columns)

    def reweigh(self, factor: Floats) -> None:
        self.table[:, WEIGHT:] *= factor

    def _trials(self) -> Floats:
        return self.table[:, WEIGHT]

    def centred(self, cells: Ints, offset: Floats | float) -> tuple[Floats, Floats, Floats]:
        """The weight, the mean less ``offset``, and the weighted squares about the mean."""
        centre, weight, total, squares = self.table.take(cells, axis=0).T
        shift = np.divide(total, weight, out=np.zeros_like(total), where=weight > 0)
        return weight, (centre - offset) + shift, np.maximum(squares - total * shift, 0.0)

    def centred_one(self, cell: int, offset: float) -> tuple[float, float]:
        """The first two of `centred`, for one cell that has some weight."""
        centre, weight, total, _ = self.table[cell].tolist()
        return weight, (centre - offset) + total / weight

    def rows(self) -> Rows:
        """Two points for each cell, at its mean ± its sd, or one where the sd is 0."""
        cells = self.observed()
        weight, mean, squares = self.centred(cells, 0.0)
        sd = np.sqrt(squares / weight)
        half = np.where(sd > 0, weight / 2, 0.0)
        action, context = self.keys(np.tile(cells, 2))
        reward, weight = np.concatenate([mean - sd, mean + sd]), np.append(weight - half, half)
        return Rows.of_one_trial(action, reward, context, weight)

    def is_lossless(self) -> bool:
        return not self.table[:, SQUARES].any()


@kernel(inline="always")
def _add(table: Floats, a: int, centre: float, weight: float, total: float, squares: float) -> None:
    """Pool one block into cell ``a``'s. The heavier of the two keeps its centre."""
    if weight > table[a, WEIGHT]:
        centre, table[a, CENTRE] = table[a, CENTRE], centre
        weight, table[a, WEIGHT] = table[a, WEIGHT], weight
        total, table[a, SUM] = table[a, SUM], total
        squares, table[a, SQUARES] = table[a, SQUARES], squares
    shift = centre - table[a, CENTRE]
    table[a, WEIGHT] += weight
    table[a, SUM] += total + weight * shift
    table[a, SQUARES] += squares + shift * (2.0 * total + weight * shift)


@kernel
def _add_rows(table: Floats, action: Ints, reward: Floats, weight: Floats) -> None:
    """Pool ``n`` rows, each as a block that is centred on its own reward."""
    start, last = np.int64(table.ctypes.data), len(action) - 1
    for i in range(len(action)):
        # A large table misses the cache on nearly every row, so ask for its lines early.
        prefetch(start + table.strides[0] * action[min(i + _ROWS_AHEAD, last)])
        _add(table, action[i], reward[i], weight[i], 0.0, 0.0)


@kernel
def _add_blocks(table: Floats, action: Ints, blocks: Floats) -> None:
    """Pool ``(n, 4)`` blocks: a centre ``c``, ``Σ w``, ``Σ w (y - c)`` and ``Σ w (y - c)²``."""
    for i in range(len(action)):
        _add(table, action[i], blocks[i, 0], blocks[i, 1], blocks[i, 2], blocks[i, 3])


@kernel
def _revise_rows(table: Floats, cells: Ints, old: Floats, new: Floats, weight: Floats) -> int:
    """Replace ``n`` rewards. Returns the first row that its cell cannot have held, or -1."""
    for i, cell in enumerate(cells):
        # Take the row out. The others' weight W and sums must satisfy 0 ≤ sum² ≤ W squares.
        gap, w = old[i] - table[cell, CENTRE], weight[i]
        others = table[cell, WEIGHT] - w
        total, squares = table[cell, SUM] - w * gap, table[cell, SQUARES] - w * gap * gap
        slack = ROUNDING * (table[cell, SQUARES] + w * gap * gap) + 1e-24 * w * old[i] ** 2
        if abs(others) <= ROUNDING * w:  # it is the only row
            if abs(squares) > slack or total * total > w * slack:
                return i
            others = total = squares = 0.0
        elif others < 0 or total * total > others * (squares + slack):
            return i
        table[cell, WEIGHT], table[cell, SUM], table[cell, SQUARES] = others, total, squares
        _add(table, cell, new[i], w, 0.0, 0.0)
    return -1
