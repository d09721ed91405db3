"""EP between refits: a reward refreshes its own potential, at the cost of one path."""

from array import array
from typing import Any, cast

import numpy as np

from pgm_bandits.base.arrays import Arrays, Floats
from pgm_bandits.engines.mixtures.component import Component
from pgm_bandits.engines.mixtures.mixture import Fitted
from pgm_bandits.engines.propagation.potentials import refresh
from pgm_bandits.evidence.protocol import Evidence
from pgm_bandits.evidence.rows import Row, Rows
from pgm_bandits.evidence.totals import Totals
from pgm_bandits.families.family import Family
from pgm_bandits.families.skew import spread_skew
from pgm_bandits.families.tilting import terms
from pgm_bandits.gaussian.protocol import Gaussian
from pgm_bandits.gaussian.scalar.tree import ScalarTree
from pgm_bandits.modelling.structure import Latent, by_action

_SHORT_BATCH = 100  # rows; one that is longer, and a large share of all, calls for a refit
_FAINT = 1e-12  # a precision that is enough to carry a shift, and too little to be seen


class EpComponent(Component):
    """A Gaussian with the potentials that EP has ``fitted`` at its scales."""

    def __init__(
        self, gaussian: Gaussian, factors: Floats, latent: Latent, family: Family, fitted: Fitted
    ) -> None:
        super().__init__(gaussian, factors, latent, family)
        self._fitted = fitted
        self._likelihood = family.code, family.vector(self.own)
        self._skew: Floats | None = None

    def skew(self) -> Floats | None:
        if self._skew is None and isinstance(self.gaussian, ScalarTree) and len(self._fitted.cell):
            tree, (action, values) = self.gaussian.tree, self._fitted
            own = np.zeros(len(tree.parent))
            own[tree.leaf[action]] = values[:, 2] * np.sign(by_action(tree.gain, action))
            variance = self.gaussian.node_moments()[1]
            self._skew = spread_skew(tree.parent, self.gaussian.variances(), variance, own)
        return self._skew

    def state(self) -> Arrays:
        return {"is_outrun": np.array(self.is_outrun)}

    def restore(self, state: Arrays) -> None:
        self.is_outrun = bool(state["is_outrun"])


class EpByAction(EpComponent):
    """For totals on a scalar tree: an action's potential is always computed from all its rewards.

    Each reward also refreshes one other potential in turn, so a sweep is always under way.
    """

    gaussian: ScalarTree

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        n_actions, (cell, values) = len(self.gaussian.tree.leaf), self._fitted
        self._offset = np.broadcast_to(self._design.offsets(np.empty(0)), n_actions)
        self._values = np.zeros((n_actions, 3))
        self._values[cell] = values
        self._observed = array("q", cell.astype(np.int64).tobytes())
        self._turn = 0

    def _refresh(self, totals: Totals, action: int) -> None:
        old_precision, old_target, _ = self._values[action].tolist()
        precision, target = refresh(
            *self._likelihood, *totals.totals_one(action), 1.0, self._offset.item(action),
            *self.gaussian.moments_one(action), old_precision, old_target,
        )  # fmt: skip
        self._values[action, 0], self._values[action, 1] = precision, target
        self.gaussian.set_leaf(action, precision, target)
        if old_precision == 0.0:
            self._observed.append(action)

    def observe_one(self, evidence: Any, row: Row) -> None:
        self._refresh(evidence, row.action)
        self._turn = (self._turn + 1) % len(self._observed)
        self._refresh(evidence, self._observed[self._turn])

    def observe(self, evidence: Evidence, rows: Rows) -> None:
        first = np.unique(rows.action, return_index=True)[1].tolist()
        if len(first) > max(_SHORT_BATCH, len(self._observed) // 4):
            self.is_outrun = True
        else:
            for i in first:
                self.observe_one(evidence, rows.row(i))

    def revise(self, evidence: Evidence, rows: Rows, reward: Floats) -> None:
        self.observe(evidence, rows)

    def potentials(self) -> Fitted:
        cell = np.frombuffer(self._observed[:], np.int64)
        return Fitted(cell, self._values[cell])

    def state(self) -> Arrays:
        return super().state() | {"turn": np.array(self._turn)}

    def restore(self, state: Arrays) -> None:
        super().restore(state)
        self._turn = int(state["turn"])


class EpByRow(EpComponent):
    """A new row's potential is fitted once. It joins its cell's, which the next refit revisits."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._later = array("d")  # for each row since: its cell, precision and target
        self._held: Floats | None = None  # each action's potential, if a new one replaces it
        if self.gaussian.replaces:
            self._held = np.zeros((len(cast(ScalarTree, self.gaussian).tree.leaf), 2))
            self._held[self._fitted.cell] = self._fitted.values[:, :2]

    def _add(self, evidence: Evidence, row: Row, new: float | None = None) -> None:
        """The row's own potential, or else the change in its slope for a ``new`` reward."""
        action, reward, context, weight, trials = row
        x, offset, _ = self._design.row(action, context)
        mean, variance = self.gaussian.moments_one(action, context, x)
        if new is None:
            line = self._family.pooled(reward)[0], trials, weight
            precision, target = refresh(*self._likelihood, *line, offset, mean, variance, 0.0, 0.0)
        else:
            y, eta = self._family.pooled(np.array([reward, new]))[0], np.full((1, 2), offset + mean)
            shift = weight * np.diff(terms(*self._likelihood, y, np.full(2, trials), eta)[1]).item()
            precision, target = _FAINT, shift / _FAINT
            self.is_outrun |= abs(shift) * variance > 2  # too far for the present curvature
        self._later.extend((evidence.find_one(action, context), precision, target))
        if self._held is not None:
            before, centre = self._held[action].tolist()
            target, precision = (
                centre + (target - centre) / (1 + before / precision),
                before + precision,
            )
            self._held[action] = precision, target
        self.gaussian.add_one(action, context, x, precision, target)

    def observe_one(self, evidence: Evidence, row: Row) -> None:
        self._add(evidence, row)

    def observe(self, evidence: Evidence, rows: Rows) -> None:
        if rows.size > max(_SHORT_BATCH, min(evidence.size, evidence.n_cells) // 10):
            self.is_outrun = True
        else:
            for i in range(rows.size):
                self.observe_one(evidence, rows.row(i))

    def revise(self, evidence: Evidence, rows: Rows, reward: Floats) -> None:
        self.is_outrun |= rows.size > max(_SHORT_BATCH, evidence.size // 10)
        for i in np.flatnonzero(reward != rows.reward).tolist():
            if not self.is_outrun:
                self._add(evidence, rows.row(i), reward[i])

    def potentials(self) -> Fitted:
        if not (later := self._later[:]):
            return self._fitted
        if self._held is not None:
            cell = np.flatnonzero(self._held[:, 0])
            return Fitted(cell, np.c_[self._held[cell], np.zeros(len(cell))])
        rows = np.c_[self._fitted.cell, self._fitted.values[:, :2]]
        cell, precision, target = np.vstack([rows, np.reshape(later, (-1, 3))]).T
        cell, which = np.unique(cell.astype(np.int64), return_inverse=True)
        precision, shift = np.bincount(which, precision), np.bincount(which, precision * target)
        return Fitted(cell, np.c_[precision, shift / precision, np.zeros(len(cell))])
