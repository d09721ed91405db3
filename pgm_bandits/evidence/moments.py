"""Sufficient statistics of Gaussian rewards without context."""

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.base.jit import kernel, prefetch
from pgm_bandits.evidence.protocol import Statistics, rows_without_context
from pgm_bandits.evidence.rows import Row, Rows

CENTRE, WEIGHT, SUM, SQUARES = range(4)
_ROWS_AHEAD = 24


class Moments(Statistics):
    """Per action: a centre ``c``, and the sums of ``w``, ``w (y - c)`` and ``w (y - c)²``.

    The centre is one of the action's own rewards, so an offset of 1e9 costs no precision.
    """

    kind = "moments"

    def __init__(self, n_actions: int, n_columns: int) -> None:
        super().__init__(n_actions, n_columns)
        self.table = np.zeros((n_actions, 4))

    def add(self, rows: Rows) -> None:
        _add_rows(self.table, rows.action, rows.reward, rows.weight)
        self.size += rows.size

    def add_one(self, row: Row) -> None:
        _add(self.table, row.action, row.reward, row.weight, 0.0, 0.0)
        self.size += 1

    def _merge_blocks(self, actions: Ints, blocks: Floats) -> None:
        _add_blocks(self.table, actions, blocks)

    def decay(self, factor: float) -> None:
        self.table[:, WEIGHT:] *= factor

    def counts(self) -> Floats:
        return self.table[:, WEIGHT].copy()

    def centred(self, actions: Ints, offset: Floats | float) -> tuple[Floats, Floats, Floats]:
        """The weight, the mean less ``offset``, and the weighted squares about the mean."""
        centre, weight, total, squares = self.table[actions].T
        shift = np.divide(total, weight, out=np.zeros_like(total), where=weight > 0)
        return weight, (centre - offset) + shift, np.maximum(squares - total * shift, 0.0)

    def centred_one(self, action: int, offset: float) -> tuple[float, float]:
        """The first two of `centred`, for one action that has some weight."""
        centre, weight, total, _ = self.table[action].tolist()
        return weight, (centre - offset) + total / weight

    def rows(self) -> Rows:
        observed = self.observed()
        weight, mean, squares = self.centred(observed, 0.0)
        sd = np.sqrt(squares / weight)
        rewards = np.concatenate([mean - sd, mean + sd])
        return rows_without_context(np.tile(observed, 2), rewards, np.tile(weight / 2, 2))


@kernel(inline="always")
def _add(table: Floats, a: int, centre: float, weight: float, total: float, squares: float) -> None:
    """Pool one block into action ``a``'s. The heavier of the two keeps its centre."""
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
    start, last = np.int64(table.ctypes.data), len(action) - 1
    for i in range(len(action)):
        # A large table misses the cache on nearly every row, so ask for its lines early.
        prefetch(start + table.strides[0] * action[min(i + _ROWS_AHEAD, last)])
        _add(table, action[i], reward[i], weight[i], 0.0, 0.0)


@kernel
def _add_blocks(table: Floats, action: Ints, blocks: Floats) -> None:
    for i in range(len(action)):
        _add(table, action[i], blocks[i, 0], blocks[i, 1], blocks[i, 2], blocks[i, 3])
