"""What the rewards look like as a whole, which the cells' statistics cannot tell."""

import math
from dataclasses import dataclass

from pgm_bandits.base.arrays import Floats
from pgm_bandits.base.jit import kernel, plain
from pgm_bandits.evidence.rows import Rows

_TIES = 4  # an open-ended reward rarely equals its record this often before breaking it


@dataclass(slots=True)
class Extent:
    """A tally of every row so far. It is the same however they came, and decay leaves it alone."""

    trials: float = 0.0  # whatever their weight
    rows: float = 0.0  # the weight of the rows of a single trial
    zeros: float = 0.0  # and of those among them whose reward was 0
    lowest: float = math.inf  # reward for one trial
    highest: float = -math.inf
    ties: float = 0.0  # the rows that reached the highest

    @property
    def ceiling(self) -> float:
        """The top of the rewards' scale, as a rating has one, or infinity if none has shown.

        Rewards that are all alike show none, and nor do zeros: that is how revenue begins.
        """
        has_one = self.ties >= _TIES and self.lowest < self.highest != 0
        return self.highest if has_one else math.inf

    def note_one(self, reward: float, weight: float) -> None:
        """Count a row of a single trial."""
        self.trials += 1
        self.rows += weight
        if not reward:
            self.zeros += weight
        if reward < self.lowest:
            self.lowest = reward
        if reward >= self.highest:
            self.highest, self.ties = reward, 1 + self.ties * (reward == self.highest)

    @classmethod
    def of(cls, rows: Rows) -> "Extent":
        weight, trials = (plain(x[:1] if x.strides == (0,) else x) for x in rows[-2:])
        return cls(*_tally(plain(rows.reward), weight, trials))

    def merge(self, other: "Extent") -> None:
        self.trials += other.trials
        self.rows += other.rows
        self.zeros += other.zeros
        self.lowest = min(self.lowest, other.lowest)
        if other.highest >= self.highest:
            self.ties = other.ties + self.ties * (other.highest == self.highest)
            self.highest = other.highest

    def revise(self, rows: Rows, reward: Floats) -> None:
        old, new = Extent.of(rows), Extent.of(rows._replace(reward=reward))
        if old.highest == self.highest:
            self.ties -= old.ties
            if self.ties <= 0:  # the next best is not known, so the search for a ceiling restarts
                self.highest, self.ties = -math.inf, 0.0
        new.trials = new.rows = 0.0
        new.zeros = max(new.zeros - old.zeros, -self.zeros) * (self.rows > 0)
        self.merge(new)


@kernel
def _tally(
    reward: Floats, weight: Floats, trials: Floats
) -> tuple[float, float, float, float, float, float]:
    """The fields of `Extent`, in one pass. A ``weight`` or ``trials`` of length 1 is shared."""
    total = rows = zeros = ties = 0.0
    lowest, highest = math.inf, -math.inf
    for i in range(len(reward)):
        w, n, y = weight[min(i, len(weight) - 1)], trials[min(i, len(trials) - 1)], reward[i]
        if w > 0.0 and n > 0.0:
            total += n
            if n == 1.0:
                rows += w
                zeros += w * (y == 0.0)
            else:
                y /= n
            lowest = min(lowest, y)
            if y >= highest:
                highest, ties = y, 1.0 + ties * (y == highest)
    return total, rows, zeros, lowest, highest, ties
