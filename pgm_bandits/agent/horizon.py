"""How many decisions are left, and when to work out the temperature for them again."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from pgm_bandits.agent.learner import Learner
from pgm_bandits.agent.race import affordable_temperature
from pgm_bandits.base.arrays import Floats
from pgm_bandits.gaussian.choice import Choice

# A new temperature takes a pass over the actions, so it must serve some rewards to stay cheap.
_FEWEST_REWARDS, _ACTIONS_PER_REWARD, _LONGEST_WAIT = 30, 60, 20
_AUTO_FIRST, _AUTO_GROWTH = 1_000.0, 2.0
_COLDEST_FOR_MOVES = 0.5
_SKEWED_SHARE, _COLDEST = 0.75, 0.4


@dataclass
class Horizon:
    """It counts rewards, which all replicas see, and not the decisions of this one.

    Its fields are saved with the agent, so they hold only what JSON can.
    """

    decisions: int | Literal["auto"]
    start: float | None = None  # the learner's `seen` at the first decision or save
    faded: float = 0.0  # the sum of the shares that decays have taken since
    # By kind of request: a temperature, and the learner's `seen` at which it expires.
    known: dict[int, tuple[float, float]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.known = {int(kind): (entry[0], entry[1]) for kind, entry in self.known.items()}

    def begin(self, learner: Learner) -> None:
        """Rewards that came before this are a warm start, and spend none of the horizon."""
        if self.start is None:
            self.start = learner.seen

    def fade(self, factor: float) -> None:
        self.faded += (1 - factor) * (self.start is not None)

    def done(self, learner: Learner) -> float:
        return 0.0 if self.start is None else learner.seen - self.start

    def left(self, learner: Learner) -> float:
        """The decisions that what is learned now will serve.

        A horizon is a guess, so the agent always expects to go on for a quarter of its life so far.
        Under decay, a reward serves only for as long as it is remembered.
        """
        done = self.done(learner)
        if self.decisions == "auto":
            left = max(_AUTO_FIRST, _AUTO_GROWTH * done)
        else:
            left = max(self.decisions - done, done / 4)
        return left / (1 + left * self.faded / max(done, 1.0))

    def temperature(self, learner: Learner, context: Floats, choice: Choice) -> float:
        n_actions = len(learner.compiled.labels)
        size = choice.count(n_actions).bit_length() // 2
        kind = 4 * size + 2 * (choice.values is not None) + learner.is_stale
        if (entry := self.known.get(kind)) is None or learner.seen >= entry[1]:
            self.begin(learner)
            outlook, left = learner.player.outlook(context), self.left(learner)
            ceiling = learner.evidence.extent.ceiling
            temperature = affordable_temperature(outlook, choice, left, ceiling)
            if outlook.is_skewed:  # its widest draws promise far more than they go on to earn
                temperature = min(temperature, max(_SKEWED_SHARE * temperature, _COLDEST))
            if periods := learner.evidence.periods:
                # What a reward tells of a move serves few decisions, and of a lasting value, all.
                served = min(left, periods.usual_trials() * max(outlook.lasts, 1.0))
                passing = affordable_temperature(outlook, choice, served, ceiling)
                share = min(outlook.move / (np.median(outlook.sd) + 1e-300), 1.0) ** 2
                temperature -= share * max(temperature - max(passing, _COLDEST_FOR_MOVES), 0.0)
            least = max(_FEWEST_REWARDS, n_actions / _ACTIONS_PER_REWARD)
            wait = max(least, min(self.done(learner) / 2, left / 5, _LONGEST_WAIT * least))
            entry = self.known[kind] = float(temperature), learner.seen + wait
        return entry[0]

    def describe(self, learner: Learner) -> str:
        size = "that grows" if self.decisions == "auto" else f"of {self.decisions:,}"
        text = f"a horizon {size}, with {self.done(learner):,.0f} seen"
        if not self.known:
            return text
        latest = max(self.known, key=lambda kind: (self.known[kind][1], kind))
        temperature = self.known[latest][0]
        return f"{text} and a temperature of {temperature:.2f}"
