"""How much to explore, given how many decisions are left."""

import math
from dataclasses import dataclass

from pgm_bandits.agent.learner import Learner
from pgm_bandits.base.arrays import Floats
from pgm_bandits.gaussian.choice import Choice

_REWARDS_PER_ACTION = 50


@dataclass
class Horizon:
    """Its fields are saved with the agent, so they hold only what JSON can."""

    decisions: int
    start: float  # the learner's `seen` when the horizon was set

    def temperature(self, learner: Learner, context: Floats, choice: Choice) -> float:
        """The best of ``n`` draws is ``√(2 log n)`` sds up: aim at as many as can be tried."""
        n_actions = max(choice.count(len(learner.compiled.labels)), 2)
        affordable = max(self.left(learner) / _REWARDS_PER_ACTION, 2.0)
        return min(1.0, math.sqrt(math.log(affordable) / math.log(n_actions)))

    def left(self, learner: Learner) -> float:
        """Past the horizon, it expects to go on for a share of its life so far."""
        done = learner.seen - self.start
        return max(self.decisions - done, done / 4)

    def describe(self, learner: Learner) -> str:
        return f"a horizon of {self.decisions:,}, with {learner.seen - self.start:,.0f} seen"
