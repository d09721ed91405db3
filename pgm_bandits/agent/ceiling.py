"""Whether the rewards have a ceiling, as ratings do, which a Gaussian model cannot say."""

import math
from dataclasses import dataclass

from pgm_bandits.base.arrays import Floats
from pgm_bandits.evidence.moments import Moments
from pgm_bandits.evidence.protocol import Evidence

_TIES = 4  # an open-ended reward rarely equals its record this often before breaking it


@dataclass(slots=True)
class Ceiling:
    """The highest reward for one trial so far, and how often it came. JSON can hold both."""

    highest: float = 0.0
    ties: int = 0

    @property
    def level(self) -> float:
        return self.highest if self.ties >= _TIES else math.inf

    def note(self, reward: float, times: int = 1) -> None:
        if reward > self.highest or not self.ties:
            self.highest, self.ties = reward, times
        elif reward == self.highest:
            self.ties += times

    def note_many(self, rewards: Floats) -> None:
        if len(rewards):
            self.note(highest := float(rewards.max()), int((rewards == highest).sum()))

    def note_pooled(self, evidence: Evidence) -> None:
        """Only the cells' means are left of a pooled log, and those with few rows still tie."""
        if isinstance(evidence, Moments):
            self.note_many(evidence.centred(evidence.observed(), 0.0)[1])
