"""The rows themselves, for rewards that no statistics summarise."""

from typing import Self

import numpy as np

from pgm_bandits.base.arrays import Arrays, Floats, Ints
from pgm_bandits.base.cells import Cells
from pgm_bandits.evidence.protocol import ROUNDING, Evidence, Lines
from pgm_bandits.evidence.rows import Row, Rows
from pgm_bandits.families.family import Family


class RowLog(Evidence):
    """Per cell, its weighted trials. Beside them, the total weight of each distinct row."""

    kind = "rows"

    def __init__(self, n_actions: int, n_columns: int, family: Family) -> None:
        super().__init__(n_actions, n_columns, (1,), n_columns)
        self._family = family
        self.distinct = Cells(3)  # a row's cell, reward and trials
        self.weight = np.zeros(0)  # of each; may have spare room

    def _number(self, keys: Floats) -> Ints:
        numbers = self.distinct.add(keys)
        if (lacking := self.distinct.count - len(self.weight)) > 0:
            self.weight = np.pad(self.weight, (0, lacking + len(self.weight)))
        return numbers

    def _add(self, keys: Floats, weight: Floats) -> None:
        numbers = self._number(keys)
        np.add.at(self.weight, numbers, weight)
        np.add.at(self.table[:, 0], keys[:, 0].astype(np.int64), weight * keys[:, 2])

    def _pool(self, cells: Ints, rows: Rows) -> None:
        self._add(np.column_stack([cells, rows.reward, rows.trials]), rows.weight)

    def _pool_one(self, row: Row) -> None:
        cell = self._place_one(row.action, row.context) if self.n_columns else row.action
        number = self._number(np.array([[cell, row.reward, 1.0]])).item()
        self.weight[number] += row.weight
        self.table[cell, 0] += row.weight

    def _merge(self, cells: Ints, other: Self, source: Ints) -> None:
        ours, (keys, weight) = np.full(other.n_cells, -1), other.kept()
        ours[source] = cells
        keys[:, 0] = ours[keys[:, 0].astype(np.int64)]
        self._add(keys[keys[:, 0] >= 0], weight[keys[:, 0] >= 0])

    def _revise(self, cells: Ints, rows: Rows, reward: Floats) -> int:
        old, new = (
            self._number(np.column_stack([cells, y, rows.trials])) for y in (rows.reward, reward)
        )
        before = self.weight[old], self.weight[new]
        for i, weight in enumerate(rows.weight):
            if (left := self.weight[old[i]] - weight) < -ROUNDING * weight:
                self.weight[old], self.weight[new] = before
                return i
            self.weight[old[i]] = left * (left > ROUNDING * weight)
            self.weight[new[i]] += weight
        return -1

    def reweigh(self, factor: Floats) -> None:
        cells = self.distinct.keys[:, 0].astype(np.int64)
        self.weight = self.weight[: len(cells)] * factor[cells % len(factor), 0]
        self.table *= factor

    def _trials(self) -> Floats:
        return self.table[:, 0]

    def kept(self) -> tuple[Floats, Floats]:
        """The distinct rows that have weight, and that weight."""
        numbers = np.flatnonzero(self.weight)
        return self.distinct.keys[numbers], self.weight[numbers]

    def rows(self) -> Rows:
        keys, weight = self.kept()
        action, context = self.keys(keys[:, 0].astype(np.int64))
        return Rows(action, keys[:, 1], context, weight, keys[:, 2])

    def lines(self) -> Lines:
        family, (keys, weight) = self._family, self.kept()
        cell, y, trials = keys.T
        statistic, key = family.pooled(y)
        line = (pooled := Cells(3)).add(np.c_[cell, trials, key])
        lines, total = pooled.keys, np.bincount(line, weight)
        values = np.c_[np.bincount(line, weight * statistic) / total, lines[:, 1], total]
        if key is statistic:  # an average of equal whole numbers may round below them
            values[:, 0] = lines[:, 2]
        order = np.argsort(lines[:, 0], kind="stable")
        cells, first = np.unique(lines[order, 0].astype(np.int64), return_index=True)

        times = np.bincount((alike := Cells(2)).add(keys[:, 1:]), weight)
        y, trials = alike.keys.T.copy()
        return Lines(
            cells,
            np.append(first, len(order)),
            np.ascontiguousarray(values[order]),
            lambda own: float(np.sum(times * family.log_constant(y, trials, own))),
        )

    def is_lossless(self) -> bool:
        return True

    def state(self) -> Arrays:
        rows, weight = self.kept()
        return super().state() | {"rows": rows, "weight": weight}

    def restore(self, state: Arrays) -> None:
        super().restore(state)
        if not np.isin(state["rows"][:, 0], self.observed()).all():
            raise ValueError("its rows are of cells that do not exist")
        numbers = self._number(state["rows"])
        self.weight[numbers] = state["weight"]
