"""EP between refits: a reward refreshes its own site, at the cost of one path."""

import math
from array import array
from typing import cast

import numpy as np

from pgm_bandits.base.arrays import Arrays, nest
from pgm_bandits.engines.mixtures.components import Prior, ScalarComponent, VectorComponent
from pgm_bandits.engines.propagation.potentials import refresh, tilt
from pgm_bandits.evidence.counts import Counts
from pgm_bandits.evidence.protocol import Evidence
from pgm_bandits.evidence.rows import Row, Rows

_SHORT_BATCH = 100  # sites; one that is longer, and a large share of all sites, calls for a refit


class EpScalar(ScalarComponent):
    """One site per observed action, always computed from the action's total counts.

    Each reward also refreshes one other site in turn, so a sweep is always under way.
    """

    def __init__(self, prior: Prior, is_poisson: bool, sites: Arrays | None) -> None:
        super().__init__(prior)
        self._is_poisson = is_poisson
        self._sites = np.zeros((len(self.offset), 2))
        self._observed = array("q")
        self._turn = 0
        self._is_outrun = False
        if sites is not None:
            self._observed.extend(sites["action"].tolist())
            self._sites[sites["action"]] = sites["values"]
            self.kernel.set_leaves(sites["action"], *sites["values"].T.copy())

    def _refresh(self, counts: Counts, action: int) -> None:
        old_precision, old_target = self._sites[action].tolist()
        events, trials = counts.totals_one(action)
        mean, variance = self.kernel.leaf_moments(action)
        precision, target, _, _ = refresh(
            self._is_poisson, events, trials, self.offset.item(action),
            mean, variance, old_precision, old_target,
        )  # fmt: skip
        self._sites[action, 0], self._sites[action, 1] = precision, target
        self.kernel.set_leaf(action, precision, target)
        if old_precision == 0.0:
            self._observed.append(action)

    def _learn(self, counts: Counts, action: int) -> None:
        self._refresh(counts, action)
        self._turn = (self._turn + 1) % len(self._observed)
        self._refresh(counts, self._observed[self._turn])

    def observe_one(self, evidence: Evidence, row: Row) -> None:
        self._learn(cast(Counts, evidence), row.action)
        self.pending += 1

    def observe(self, evidence: Evidence, rows: Rows) -> None:
        actions = np.unique(rows.action).tolist()
        if len(actions) > max(_SHORT_BATCH, len(self.offset) // 4):
            self._is_outrun = True
        else:
            for action in actions:
                self._learn(cast(Counts, evidence), action)
        self.pending += rows.size

    def is_degenerate(self) -> bool:
        return self._is_outrun

    def cadence(self, fitted_rows: int) -> int:
        # The running sweep keeps the sites current, and a refit costs a pass over the whole tree.
        return max(100, fitted_rows, len(self.offset))

    def log_predictive(self, row: Row) -> float:
        mean, variance = self.kernel.leaf_moments(row.action)
        return _tilt(self._is_poisson, row, self.offset.item(row.action) + mean, variance)[0]

    def state(self) -> Arrays:
        action = np.array(self._observed, np.int64)
        sites = nest("sites", {"action": action, "values": self._sites[action]})
        progress = {"turn": np.array(self._turn), "is_outrun": np.array(self._is_outrun)}
        return super().state() | sites | progress

    def restore(self, state: Arrays) -> None:
        super().restore(state)
        self._turn, self._is_outrun = int(state["turn"]), bool(state["is_outrun"])


class EpVector(VectorComponent):
    """One site per row. A new row's site is fitted once, and revisited at the next refit."""

    def __init__(
        self, prior: Prior, is_poisson: bool, sites: Arrays | None, evidence: Evidence
    ) -> None:
        super().__init__(prior)
        self._is_poisson = is_poisson
        self._sites = array("d")  # precision and target, for each of the evidence's first rows
        self._is_outrun = False
        if sites is not None and len(values := sites["values"]):
            self._sites.frombytes(values.tobytes())
            rows, scale = evidence.rows().take(slice(len(values))), np.sqrt(values[:, 0])
            features = self.design.features(rows.context) * scale[:, None]
            self.kernel.add_rows(rows.action, features, values[:, 1] * scale)

    def observe_one(self, evidence: Evidence, row: Row) -> None:
        self.pending += 1
        if self._is_outrun:
            return  # the sites must stay in step with the rows
        features, offset, _ = self.terms(row)
        mean, variance = self.kernel.leaf_moments(row.action, features)
        _, precision, target, _ = _tilt(self._is_poisson, row, offset + mean, variance)
        self._sites.extend((precision, target - offset))
        scale = math.sqrt(precision)
        self.kernel.add_row(row.action, features * scale, (target - offset) * scale)

    def observe(self, evidence: Evidence, rows: Rows) -> None:
        if rows.size > max(_SHORT_BATCH, evidence.size // 10):
            self._is_outrun = True
            self.pending += rows.size
        else:
            for i in range(rows.size):
                self.observe_one(evidence, rows.row(i))

    def is_degenerate(self) -> bool:
        return self._is_outrun

    def log_predictive(self, row: Row) -> float:
        features, offset, _ = self.terms(row)
        mean, variance = self.kernel.leaf_moments(row.action, features)
        return _tilt(self._is_poisson, row, offset + mean, variance)[0]

    def state(self) -> Arrays:
        sites = nest("sites", {"values": np.array(self._sites).reshape(-1, 2)})
        return super().state() | sites | {"is_outrun": np.array(self._is_outrun)}

    def restore(self, state: Arrays) -> None:
        super().restore(state)
        self._is_outrun = bool(state["is_outrun"])


def _tilt(is_poisson: bool, row: Row, mean: float, variance: float) -> tuple[float, ...]:
    return tilt(is_poisson, row.weight * row.reward, row.weight * row.trials, mean, variance)
