"""Sufficient statistics of Gaussian rewards that are linear in the context."""

import math
from typing import Self

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.base.jit import kernel
from pgm_bandits.evidence.protocol import ROUNDING, Evidence
from pgm_bandits.evidence.rows import Row, Rows


class Regression(Evidence):
    """Per action and period: a centre ``c``, and a triangle with ``RᵀR = Σ w v vᵀ``.

    Here ``v = [1, x, y] - c``, and ``c`` is the action's first row, with a 0 for the 1. A block
    is ``R`` with ``c`` as one more row below it. Keeping the square root keeps the digits that
    a sum of squares would lose when the contexts are nearly collinear.
    """

    kind = "regression"

    def __init__(self, n_actions: int, n_columns: int, is_dated: bool = False) -> None:
        self._width = width = n_columns - is_dated
        super().__init__(n_actions, n_columns, (width + 3, width + 2), int(is_dated))

    def _pool(self, cells: Ints, rows: Rows) -> None:
        _add_rows(self.table, cells, rows.context[:, : self._width], rows.reward, rows.weight)

    def _pool_one(self, row: Row) -> None:
        cell = self._place_one(row.action, row.context) if self.index else row.action
        _add_row(self.table[cell], row.context[: self._width], row.reward, row.weight)

    def _merge(self, cells: Ints, other: Self, source: Ints) -> None:
        _add_blocks(self.table, cells, other.table[source])

    def _revise(self, cells: Ints, rows: Rows, reward: Floats) -> int:
        """A row ``v`` is among those of ``R`` only if ``Rᵀp = v`` for some ``|p| ≤ 1``.

        Moving its reward by ``δ`` then adds ``δ p`` to the last column, and ``δ² (1 - |p|²)`` to
        the square of its last entry.
        """
        for i, cell in enumerate(cells):
            root, centre = self.table[cell, :-1], self.table[cell, -1]
            scale = math.sqrt(rows.weight[i])
            v = scale * (np.r_[1.0, rows.context[i, : self._width], rows.reward[i]] - centre)
            unit = np.linalg.norm(root, axis=0) + scale * (1e-6 * np.abs(centre) + 1e-150)
            p = np.linalg.lstsq((root / unit).T, v / unit, rcond=1e-9)[0]
            if p @ p > 1 + 10 * ROUNDING or np.abs((p @ root - v) / unit).max() > ROUNDING:
                return i
            step = scale * (reward[i] - rows.reward[i])
            root[:, -1] += step * p
            root[-1, -1] = math.hypot(root[-1, -1], step * math.sqrt(max(1 - p @ p, 0.0)))
        return -1

    def reweigh(self, factor: Floats) -> None:
        self.table[:, :-1] *= np.sqrt(factor)[:, None]

    def _trials(self) -> Floats:
        return self.table[:, 0, 0] ** 2

    def rows(self) -> Rows:
        """Pairs of points about each action's mean, with its weight, mean and scatter."""
        observed = self.observed()
        blocks = self.table[observed]
        root_weight, scatter = blocks[:, 0, 0], blocks[:, 1:-1, 1:]
        mean = blocks[:, -1, 1:] + blocks[:, 0, 1:] / root_weight[:, None]
        used = np.count_nonzero(scatter, axis=2) > 0
        used[:, 0] = True  # an action with no scatter still needs its mean
        owner, pairs = np.nonzero(used)[0], used.sum(axis=1)
        step = scatter[used] * (np.sqrt(pairs) / root_weight)[owner, None]
        points = np.concatenate([mean[owner] - step, mean[owner] + step])
        weight = np.tile((root_weight**2 / (2 * pairs))[owner], 2)
        action, period = self.keys(np.tile(observed[owner], 2))
        return Rows(
            action, points[:, -1], np.c_[points[:, :-1], period], weight, np.ones(len(action))
        )


@kernel
def _rotate_in(block: Floats, v: Floats) -> None:
    """``RᵀR += v vᵀ`` by Givens rotations. Overwrites ``v``."""
    for i in range(len(v)):
        if v[i] != 0.0:
            norm = math.hypot(block[i, i], v[i])
            cos, sin = block[i, i] / norm, v[i] / norm
            block[i, i] = norm
            for j in range(i + 1, len(v)):
                block[i, j], v[j] = cos * block[i, j] + sin * v[j], cos * v[j] - sin * block[i, j]


@kernel
def _add_row(block: Floats, context: Floats, reward: float, weight: float) -> None:
    """``RᵀR += w v vᵀ``, in one ``(p + 3, p + 2)`` block. Its first row sets its centre."""
    v = np.empty(len(context) + 2)
    v[0], v[-1] = 1.0, reward
    for j in range(len(context)):
        v[j + 1] = context[j]
    is_first = block[0, 0] == 0.0
    for j in range(len(v)):
        if is_first and j > 0:
            block[-1, j] = v[j]
        v[j] = (v[j] - block[-1, j]) * math.sqrt(weight)
    _rotate_in(block, v)


@kernel
def _add_rows(table: Floats, action: Ints, context: Floats, reward: Floats, weight: Floats) -> None:
    """`_add_row` for ``n`` rows with ``(n, p)`` contexts, each in its action's block."""
    for i in range(len(action)):
        _add_row(table[action[i]], context[i], reward[i], weight[i])


@kernel
def _add_blocks(table: Floats, action: Ints, blocks: Floats) -> None:
    """Rotate in each row of ``n`` other blocks' ``R``, moved from their centres to ours."""
    width = table.shape[2]
    v = np.empty(width)
    for i in range(len(action)):
        ours, theirs = table[action[i]], blocks[i]
        if ours[0, 0] == 0.0:
            for j in range(width):
                ours[-1, j] = theirs[-1, j]
        for row in range(width):
            for j in range(width):
                v[j] = theirs[row, j] + theirs[row, 0] * (theirs[-1, j] - ours[-1, j])
            _rotate_in(ours, v)
