"""Rewards so far out that pooling them rounds away the rest of their cell.

That does no harm while such a reward stands, since it swamps its cell anyway. But it is usually a
mistake, and once it is revised the others must be there again, with all their digits.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from pgm_bandits.base.arrays import Floats
from pgm_bandits.evidence.rows import Rows

_MOST = 1_000  # beyond this many they are the data's own scale, and are pooled like any other


class Usual(NamedTuple):
    """Rewards within ``reach`` of ``centre`` pool without loss."""

    centre: float = 0.0
    reach: float = np.inf


@dataclass
class Outliers:
    """``tame`` is a copy of the evidence in which each of ``rows`` has the reward ``centre``."""

    tame: Any
    centre: float
    rows: Rows = field(init=False)

    def __post_init__(self) -> None:
        self.rows = Rows.none(self.tame.n_columns)

    def keep(self, rows: Rows, usual: Usual) -> Rows:
        """Remember those that are far out, and return the rows as ``tame`` is to hold them."""
        far = np.flatnonzero(np.abs(rows.reward - usual.centre) > usual.reach)
        far = far[: max(_MOST - self.rows.size, 0)]
        self.rows = self.rows.followed_by(rows.take(far))
        return self._tamed(rows, far)

    def release(self, rows: Rows) -> Rows:
        """Forget those that were remembered, and return the rows as ``tame`` holds them."""
        ours, weight, found = self.rows, self.rows.weight.copy(), []
        for i in np.flatnonzero(np.isin(rows.reward, ours.reward)).tolist():
            row, left = rows.row(i), rows.weight[i]
            is_same = (ours.action == row.action) & (ours.reward == row.reward)
            is_same &= (ours.trials == row.trials) & (ours.context == row.context).all(axis=1)
            if weight[is_same].sum() >= (1 - 1e-6) * left:
                found.append(i)
                for j in np.flatnonzero(is_same):
                    weight[j], left = max(weight[j] - left, 0.0), max(left - weight[j], 0.0)
        self.rows = ours._replace(weight=weight).take(weight > 1e-6 * ours.weight)
        return self._tamed(rows, found)

    def _tamed(self, rows: Rows, which: Any) -> Rows:
        reward = np.array(rows.reward)
        reward[which] = self.centre
        return rows._replace(reward=reward)

    def pooled(self) -> Floats:
        """The table of the whole evidence, worked out afresh."""
        whole = self.tame.copy()
        whole.revise(self._tamed(self.rows, slice(None)), self.rows.reward)
        return whole.table
