"""The clock of a model that is being served, whose times are the journal's."""

import logging
import time

import numpy as np

from pgm_bandits.agent.hierts import HierTS, learner_of, state_of
from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.modelling.clock import UNDATED, Clock
from pgm_bandits.posterior.binding import ASKED, with_clock
from pgm_bandits.posterior.inference import Inference

_USUAL = Clock(1, "d")

log = logging.getLogger("pgm_bandits")


def checked_period(period: str | None) -> str | None:
    if period not in (None, "none") and not Clock.of(period).unit:
        raise ValueError(f"a server's times are dates, so its period is a duration, not {period!r}")
    return period


def set_clock(agent: HierTS, period: str | None) -> None:
    """By default it keeps a clock of dates, and otherwise gets one of days if it can take one."""
    compiled = learner_of(agent).compiled
    old, engine = compiled.structure.clock, compiled.engine
    if period is not None:
        clock = None if period == "none" else Clock.of(period)
    elif engine.runs_model or (engine.is_exact and compiled.why.startswith(ASKED)):
        log.warning(
            'A model that runs on "%s" takes no clock, so it cannot follow drift', engine.name
        )
        return
    else:
        clock = old if old and old.unit else _USUAL
    if clock and old and not old.unit:
        _date_the_periods(agent, clock)
    elif clock != old:
        state_of(agent).migrate(with_clock(compiled, clock), drop=False)


def _date_the_periods(agent: HierTS, clock: Clock) -> None:
    """Numbered periods become the ones that lead up to the present."""
    learner = learner_of(agent)
    old, compiled = learner.evidence, with_clock(learner.compiled, clock)
    assert old.periods is not None
    shift = clock.period_of(time.time()) - 1 - old.periods.latest

    def recode(action: Ints, context: Floats) -> tuple[Ints, Floats]:
        period = context[:, -1]
        return action, np.c_[context[:, :-1], np.ceil(period) + shift * (period > UNDATED)]

    (evidence := compiled.new_evidence()).merge(old, recode)
    start = Inference(compiled, evidence)
    learner.move(compiled, start.evidence, start.fit.player())
