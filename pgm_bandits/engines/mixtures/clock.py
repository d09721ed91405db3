"""Playing with a clock: one Gaussian serves one period, and learns only that period's rows.

The rows of other periods go into the evidence alone. The next Gaussian is built from all of it,
as soon as the period changes or enough has been missed.
"""

from typing import Any

import numpy as np

from pgm_bandits.base.arrays import Arrays, Floats, nest, unnest
from pgm_bandits.engines.mixtures.component import Builder, Component
from pgm_bandits.engines.mixtures.mixture import Fitted, Mixture
from pgm_bandits.engines.mixtures.player import MixturePlayer
from pgm_bandits.engines.protocol import Outlook
from pgm_bandits.evidence.protocol import Evidence
from pgm_bandits.evidence.rows import Row, Rows
from pgm_bandits.gaussian.protocol import Potentials
from pgm_bandits.modelling.timed import settings_in

_MISSED_SHARE = 0.005  # rows that may be missed, for each potential that a new Gaussian would take
_OLDEST_FIT = 8  # periods


class ClockPlayer(MixturePlayer):
    """It serves ``period``: by default the latest. Its scales were ``fitted_in`` another."""

    def __init__(
        self, engine: Any, evidence: Evidence, mixture: Mixture, builder: Builder, phase: float,
        pending: int = 0, period: float | None = None, fitted_in: float | None = None,
    ) -> None:  # fmt: skip
        assert evidence.periods is not None
        self._period = self._wanted = evidence.periods.latest if period is None else period
        self._fitted_in = evidence.periods.latest if fitted_in is None else fitted_in
        self._missed = 0

        def present(factors: Floats) -> Component:
            whole: Any = builder.build(factors).gaussian
            self._past: Potentials = whole.potentials
            return engine.component(whole.present(self._period), factors)

        super().__init__(engine, evidence, mixture, Builder(present, builder.work), phase, pending)

    @classmethod
    def _resumed(
        cls, engine: Any, evidence: Evidence, mixture: Mixture, state: Arrays
    ) -> "ClockPlayer":
        """From the potentials that it was built on, which the evidence has since outgrown."""
        past = Potentials(**unnest("past", state))
        builder = Builder(lambda x: engine.component(engine.solver.gaussian(x, past), x), 0.0)
        period, wanted, fitted_in, missed = state["clock"].tolist()
        progress = float(state["phase"]), int(state["pending"])
        player = cls(engine, evidence, mixture, builder, *progress, period, fitted_in)
        player._missed = missed
        player.turn_to(wanted)
        return player

    def state(self) -> Arrays:
        numbers = np.array([self._period, self._wanted, self._fitted_in, self._missed])
        return super().state() | nest("past", self._past._asdict()) | {"clock": numbers}

    def turn_to(self, period: float) -> None:
        self._wanted = period
        has_missed = self._missed > _MISSED_SHARE * len(self._past.action)
        self.is_behind = period != self._period or has_missed or self._component.is_outrun

    def outlook(self, context: Floats) -> Outlook:
        settings = settings_in(self._component.factors)
        return super().outlook(context)._replace(move=settings.move, lasts=settings.lasts)

    def _miss(self, evidence: Any, n: int) -> None:
        self._missed, self.pending = self._missed + n, self.pending + n
        self.turn_to(max(self._wanted, evidence.periods.latest))

    def observe_one(self, evidence: Evidence, row: Row) -> None:
        if row.context.item(-1) == self._period:
            super().observe_one(evidence, row)
        else:
            self._miss(evidence, 1)

    def observe(self, evidence: Evidence, rows: Rows) -> None:
        is_ours = rows.context[:, -1] == self._period
        super().observe(evidence, rows.take(is_ours))
        self._miss(evidence, rows.size - int(is_ours.sum()))

    def revise(self, evidence: Evidence, rows: Rows, reward: Floats) -> None:
        is_ours = rows.context[:, -1] == self._period
        super().revise(evidence, rows.take(is_ours), reward[is_ours])
        self._miss(evidence, rows.size - int(is_ours.sum()))

    def is_degenerate(self) -> bool:
        """A new Gaussian follows any rows, at far less cost than a refit."""
        return False

    def _start(self, evidence: Evidence) -> Fitted:
        return self.start_in(evidence, nest("past", self._past._asdict()))

    @staticmethod
    def start_in(evidence: Evidence, state: Arrays) -> Fitted:
        """By their keys, since cells are numbered anew when old periods are pooled."""
        action, context, precision, target = Potentials(**unnest("past", state))
        cell = evidence.find(action, context)
        return Fitted(cell[cell >= 0], np.c_[precision, target, 0 * target][cell >= 0])

    def redraw(self, evidence: Any, phase: float | None = None) -> MixturePlayer:
        """The world may change its ways, so the scales are refitted even if rows no longer grow."""
        age = evidence.periods.latest - self._fitted_in
        is_cheap = self.pending * self._round_work() > 2 * self._mixture.work
        if age >= (1 if is_cheap else _OLDEST_FIT):
            return self.refit(evidence)
        return super().redraw(evidence, phase)

    def _next(
        self, evidence: Evidence, mixture: Mixture, builder: Builder, phase: float, is_refit: bool
    ) -> "ClockPlayer":
        pending, fitted_in = (0, None) if is_refit else (self.pending, self._fitted_in)
        return ClockPlayer(
            self._engine, evidence, mixture, builder, phase, pending, self._wanted, fitted_in
        )
