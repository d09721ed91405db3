"""One agent's play in one run, and the seeds that make it repeatable."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pgm_bandits.agent.hierts import HierTS, state_of
from pgm_bandits.base.arrays import Floats, Label
from pgm_bandits.evidence.checks import NO_CONTEXT
from pgm_bandits.evidence.numbers import count
from pgm_bandits.modelling.clock import UNDATED, Period
from pgm_bandits.posterior.posterior import Posterior, inference_of
from pgm_bandits.studies.simulation.worlds import Contexts, Worlds

Factory = Callable[..., Any]
_TICK = 16  # rounds between updates of the progress bar


@dataclass(frozen=True)
class Study:
    """Everything that a worker needs.

    A game's *record* is one row of floats: the cumulative regret of each round, the regret of the
    final recommendation, and for each logged round its action, propensity, reward and context.
    """

    prior: Posterior
    factories: list[Factory]
    worlds: Worlds
    contexts: Contexts | None
    delay: int | Callable[[np.random.Generator], int]
    may_drift: bool
    keeps_log: bool
    rounds: int
    per_period: int
    entropy: Any

    @property
    def record_size(self) -> int:
        return self.rounds + 1 + self.keeps_log * self.rounds * (3 + (self.prior.context_dim or 0))

    def parts(self, records: Floats) -> tuple[Floats, Floats, Floats]:
        """Of ``n`` records: ``(n, rounds)``, ``(n,)``, and ``(n, rounds, 3 + p)`` or empty."""
        regret, final, log = np.split(records, [self.rounds, self.rounds + 1], axis=1)
        return regret, final[:, 0], log.reshape(len(log), self.rounds, log.shape[1] // self.rounds)

    def __call__(self, game: int, advance: Callable[[int], Any]) -> Floats:
        """One game's record."""
        run, which = divmod(game, len(self.factories))
        streams = np.random.SeedSequence(self.entropy, spawn_key=(run,)).spawn(5)
        truths, contexts, rewards, delays, seeds = map(np.random.default_rng, streams)
        world = self.worlds(truths)
        agent = self.factories[which](self.prior, seed=int(seeds.integers(2**31)))
        if not (hasattr(agent, "select") and hasattr(agent, "update")):
            raise ValueError(f"an agent needs select and update, which {agent!r} lacks")

        compiled, record = inference_of(self.prior).compiled, np.empty((1, self.record_size))
        (regret,), final, (log,) = self.parts(record)
        decides = self.keeps_log and _knows_its_chances(agent)
        due: defaultdict[int, list[tuple]] = defaultdict(list)
        context, extra, chance = NO_CONTEXT, list[Any](), math.nan
        periods = state_of(agent).learner.evidence.periods if isinstance(agent, HierTS) else None
        start, when = periods.latest + 1 if periods else 0.0, dict[str, Any]()
        start = 0.0 if start <= UNDATED + 1 else start
        for t in range(self.rounds):
            period, is_later = divmod(t, self.per_period)
            if periods and not is_later:
                when = {"time": Period(start + period)}
            if self.contexts is not None:
                context = self.contexts(contexts)
                extra = [compiled.structure.context.decode(context)]
            situation = np.append(context, period) if world.drifts else context
            if t == 0 or extra or self.may_drift or (world.drifts and not is_later):
                expected = world.expected(situation)
                best = expected.max()
            if decides:
                (action,), (chance,) = agent.decide(*extra, **when)
            else:
                action = agent.select(*extra, **when)
            code = compiled.labels.code(action)
            regret[t], reward = best - expected[code], world.reward(code, situation, rewards)
            if self.keeps_log:
                log[t] = code, chance, reward, *context
            wait = count("delay", self.delay(delays)) if callable(self.delay) else self.delay
            due[t + wait].append(((action, reward, *extra), when))
            for row, time in due.pop(t, ()):
                agent.update(*row, **time)
            if t % _TICK == 0:
                advance(min(_TICK, self.rounds - t))
        if isinstance(agent, HierTS):
            code = compiled.labels.code(_favourite(agent, *extra))
        final[:] = best - expected[code]
        regret.cumsum(out=regret)
        return record[0]


def _knows_its_chances(agent: Any) -> bool:
    """An inherited `decide` says nothing of a `select` that a subclass has replaced."""
    for owner in map(vars, type(agent).__mro__):
        if "decide" in owner or "select" in owner:
            return "decide" in owner
    return False


def _favourite(agent: HierTS, context: Any = None) -> Label:
    """The best action at the centre of the running posterior. The agent's stream is untouched."""
    state = state_of(agent)
    with state.learner.lock:
        context = state.learner.compiled.checks.context(context)
        choice = state.requests.choice(None, None, None, None, False)._replace(temperature=0.0)
        code = state.learner.current().top(1, context, choice, state.stream.copy())
        return agent.actions[code.item()]
