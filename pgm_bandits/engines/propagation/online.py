"""EP between refits: a reward refreshes its own potential, at the cost of one path."""

from array import array
from typing import cast

import numpy as np

from pgm_bandits.base.arrays import Arrays, Floats
from pgm_bandits.engines.mixtures.component import Component
from pgm_bandits.engines.mixtures.mixture import Fitted
from pgm_bandits.engines.mixtures.skew import spread_skew
from pgm_bandits.engines.propagation.potentials import refresh
from pgm_bandits.engines.propagation.tilting import tilt
from pgm_bandits.evidence.counts import Counts
from pgm_bandits.evidence.protocol import Evidence
from pgm_bandits.evidence.rows import Row, Rows
from pgm_bandits.gaussian.protocol import Gaussian
from pgm_bandits.gaussian.scalar.tree import ScalarTree
from pgm_bandits.modelling.structure import Design, by_action

_SHORT_BATCH = 100  # rows; one that is longer, and a large share of all, calls for a refit
_FAINT = 1e-12  # a precision that is enough to carry a shift, and too little to be seen


class EpByAction(Component):
    """One potential per observed action, always computed from the action's total counts.

    Each reward also refreshes one other potential in turn, so a sweep is always under way.
    """

    gaussian: ScalarTree

    def __init__(self, gaussian: Gaussian, factors: Floats, design: Design, fitted: Fitted) -> None:
        super().__init__(gaussian, factors)
        n_actions = len(self.gaussian.tree.leaf)
        self._offset = np.broadcast_to(design.offsets(np.empty(0)), n_actions)
        self._values = np.zeros((n_actions, 3))
        self._values[fitted.cell] = fitted.values
        self._observed = array("q", fitted.cell.astype(np.int64).tobytes())
        self._turn = 0
        self._skew: Floats | None = None

    def _refresh(self, counts: Counts, action: int) -> None:
        old_precision, old_target, _ = self._values[action].tolist()
        events, trials = counts.totals_one(action)
        mean, variance = self.gaussian.moments_one(action)
        precision, target = refresh(
            counts.is_poisson, events, trials, self._offset.item(action),
            mean, variance, old_precision, old_target,
        )  # fmt: skip
        self._values[action, 0], self._values[action, 1] = precision, target
        self.gaussian.set_leaf(action, precision, target)
        if old_precision == 0.0:
            self._observed.append(action)

    def _learn(self, counts: Counts, action: int) -> None:
        self._refresh(counts, action)
        self._turn = (self._turn + 1) % len(self._observed)
        self._refresh(counts, self._observed[self._turn])

    def observe_one(self, evidence: Evidence, row: Row) -> None:
        self._learn(evidence, row.action)  # type: ignore[arg-type]

    def observe(self, evidence: Evidence, rows: Rows) -> None:
        actions = np.unique(rows.action).tolist()
        if len(actions) > max(_SHORT_BATCH, len(self._observed) // 4):
            self.is_outrun = True
        else:
            for action in actions:
                self._learn(cast(Counts, evidence), action)

    def revise(self, evidence: Evidence, rows: Rows, reward: Floats) -> None:
        self.observe(evidence, rows)

    def potentials(self) -> Fitted:
        cell = np.frombuffer(self._observed[:], np.int64)
        return Fitted(cell, self._values[cell])

    def skew(self, context: Floats) -> Floats | None:
        if self._skew is None and len(self._observed):
            tree, (action, values) = self.gaussian.tree, self.potentials()
            own = np.zeros(len(tree.parent))
            own[tree.leaf[action]] = values[:, 2] * np.sign(by_action(tree.gain, action))
            variance = self.gaussian.node_moments()[1]
            self._skew = spread_skew(tree.parent, self.gaussian.variances(), variance, own)
        return self._skew

    def state(self) -> Arrays:
        return {"turn": np.array(self._turn), "is_outrun": np.array(self.is_outrun)}

    def restore(self, state: Arrays) -> None:
        self._turn, self.is_outrun = int(state["turn"]), bool(state["is_outrun"])


class EpByRow(Component):
    """A new row's potential is fitted once. It joins its cell's, which the next refit revisits."""

    def __init__(self, gaussian: Gaussian, factors: Floats, design: Design, fitted: Fitted) -> None:
        super().__init__(gaussian, factors)
        self._design, self._fitted = design, fitted
        self._later = array("d")  # for each row since: its cell, precision and target

    def _add(self, counts: Counts, row: Row, shift: float | None = None) -> None:
        """The row's own potential, or else ``exp(shift η)``."""
        action, reward, context, weight, trials = row
        x, offset, _ = self._design.row(action, context)
        mean, variance = self.gaussian.moments_one(action, context, x)
        if shift is None:
            counted = weight * reward, weight * trials
            _, precision, target, _ = tilt(counts.is_poisson, *counted, offset + mean, variance)
            target -= offset
        else:
            precision, target = _FAINT, shift / _FAINT
            self.is_outrun |= abs(shift) * variance > 2  # too far for the present curvature
        self.gaussian.add_one(action, context, x, precision, target)
        self._later.extend((counts.find_one(action, context), precision, target))

    def observe_one(self, evidence: Evidence, row: Row) -> None:
        self._add(cast(Counts, evidence), row)

    def observe(self, evidence: Evidence, rows: Rows) -> None:
        if rows.size > max(_SHORT_BATCH, min(evidence.size, evidence.n_cells) // 10):
            self.is_outrun = True
        else:
            for i in range(rows.size):
                self.observe_one(evidence, rows.row(i))

    def revise(self, evidence: Evidence, rows: Rows, reward: Floats) -> None:
        """Either likelihood gains the factor ``exp(weight (new - old) η)``."""
        self.is_outrun |= rows.size > max(_SHORT_BATCH, evidence.size // 10)
        for i, shift in enumerate(rows.weight * (reward - rows.reward)):
            if shift and not self.is_outrun:
                self._add(cast(Counts, evidence), rows.row(i), shift)

    def potentials(self) -> Fitted:
        if not (later := self._later[:]):
            return self._fitted
        rows = np.c_[self._fitted.cell, self._fitted.values[:, :2]]
        cell, precision, target = np.vstack([rows, np.reshape(later, (-1, 3))]).T
        cell, which = np.unique(cell.astype(np.int64), return_inverse=True)
        precision, shift = np.bincount(which, precision), np.bincount(which, precision * target)
        return Fitted(cell, np.c_[precision, shift / precision, np.zeros(len(cell))])

    def state(self) -> Arrays:
        return {"is_outrun": np.array(self.is_outrun)}

    def restore(self, state: Arrays) -> None:
        self.is_outrun = bool(state["is_outrun"])
