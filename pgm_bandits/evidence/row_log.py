"""The rows themselves, for rewards that no statistics summarise."""

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.evidence.protocol import ROUNDING, Evidence, never_added
from pgm_bandits.evidence.rows import Rows


class RowLog(Evidence):
    """The total weight of each distinct row. Its cells' keys end in the reward and the trials."""

    kind = "rows"

    def __init__(self, n_actions: int, n_columns: int) -> None:
        super().__init__(n_actions, n_columns, (2,), n_columns + 2)  # weight, weighted trials

    def _keys_of(self, rows: Rows) -> tuple[Ints, Floats]:
        return rows.action, np.column_stack([rows.context, rows.reward, rows.trials])

    def _pool(self, cells: Ints, rows: Rows) -> None:
        self._merge_blocks(cells, _blocks(rows))

    def _merge_blocks(self, cells: Ints, blocks: Floats) -> None:
        np.add.at(self.table, cells, blocks)

    def _replace_rewards(self, rows: Rows, reward: Floats) -> None:
        old, new = (self._place(*self._keys_of(x)) for x in (rows, rows._replace(reward=reward)))
        before = self.table[old], self.table[new]
        for i, block in enumerate(_blocks(rows)):
            left = self.table[old[i]] - block
            if left[0] < -ROUNDING * block[0]:
                self.table[old], self.table[new] = before
                raise never_added(rows, i)
            self.table[old[i]] = left * (left[0] > ROUNDING * block[0])
            self.table[new[i]] += block

    def reweigh(self, factor: Floats) -> None:
        self.table *= factor

    def _trials(self) -> Floats:
        return self.table[:, 1]

    def rows(self) -> Rows:
        cells = self.observed()
        action, keys = self.keys(cells)
        return Rows(action, keys[:, -2], keys[:, :-2], self.table[cells, 0], keys[:, -1])

    def is_lossless(self) -> bool:
        return True


def _blocks(rows: Rows) -> Floats:
    return np.column_stack([rows.weight, rows.weight * rows.trials])
