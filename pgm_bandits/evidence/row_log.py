"""The rows themselves, for models that no statistics summarise."""

from typing import Self

import numpy as np

from pgm_bandits.base.arrays import Arrays, Floats, Ints
from pgm_bandits.evidence.protocol import Evidence
from pgm_bandits.evidence.rows import Rows


class RowLog(Evidence):
    """Every row that has weight, in buffers that double as they fill."""

    kind = "rows"

    def __init__(self, n_actions: int, n_columns: int) -> None:
        super().__init__(n_actions, n_columns)
        self._clear()

    def _clear(self) -> None:
        context = np.empty((0, self.n_columns))
        self._buffers = Rows(np.empty(0, np.int64), np.empty(0), context, np.empty(0), np.empty(0))
        self.size = 0

    def add(self, rows: Rows) -> None:
        rows = rows.informative()
        end = self.size + rows.size
        if end > self._buffers.size:
            room = max(end, 2 * self.size)
            self._buffers = Rows._make(np.resize(c, (room, *c.shape[1:])) for c in self.rows())
        for buffer, column in zip(self._buffers, rows, strict=True):
            buffer[self.size : end] = column
        self.size = end

    def merge(self, other: Self, recode: Ints | None = None) -> None:
        rows = other.rows()
        if recode is not None:
            rows = rows._replace(action=recode[rows.action])
        self.add(rows.take(rows.action >= 0))

    def decay(self, factor: float) -> None:
        rows = self.rows()
        self._clear()
        self.add(rows._replace(weight=rows.weight * factor))

    def counts(self) -> Floats:
        rows = self.rows()
        return np.bincount(rows.action, rows.weight * rows.trials, self.n_actions).astype(float)

    def rows(self) -> Rows:
        return self._buffers.take(slice(self.size))

    def state(self) -> Arrays:
        return self.rows()._asdict()

    def restore(self, state: Arrays) -> None:
        self.add(Rows(**state))
