"""Which periods the evidence keeps apart, so that its size does not grow with time.

The latest `WINDOW` periods that have rows are kept apart. Older ones are pooled in blocks, and the
oldest of all with the rows that have no time.
All this depends only on which periods have rows, and so not on the order in which they came.
"""

from dataclasses import dataclass, field

import numpy as np

from pgm_bandits.base.arrays import Arrays, Floats
from pgm_bandits.base.cells import Cells
from pgm_bandits.modelling.clock import BLOCK, UNDATED

WINDOW = 64
_BLOCKS = 6  # that are kept apart
_MOST_STRAYS = 3


@dataclass
class Periods:
    """``trials`` holds those of each period or block, whatever their weight."""

    trials: dict[float, float] = field(default_factory=dict)
    edges: tuple[float, float] = (UNDATED, UNDATED)  # the first period and block still kept apart
    latest: float = UNDATED
    _has_strays: bool = False

    def placed(self, periods: Floats) -> Floats:
        """Where the rows of these periods are kept."""
        block = np.ceil(periods) // BLOCK * BLOCK - 0.5
        block = np.where((block < self.edges[1]) | (periods <= UNDATED), UNDATED, block)
        return np.where(periods < self.edges[0], block, periods)

    def note_one(self, period: float, trials: float) -> None:
        self.trials[period] = self.trials.get(period, 0.0) + trials
        if period > self.latest or self._has_strays:
            self._find_latest()

    def note(self, periods: Floats, trials: Floats) -> None:
        totals = np.bincount((distinct := Cells(1)).add(periods[:, None]), trials)
        for period, total in zip(distinct.keys[:, 0].tolist(), totals.tolist(), strict=True):
            self.trials[period] = self.trials.get(period, 0.0) + total
        self._find_latest()

    def _find_latest(self) -> None:
        """A few rows that lie far ahead of all others are mistakes, until more follow them."""
        trials = self.trials
        periods = sorted(period for period in trials if period > UNDATED) or [UNDATED]
        last = periods[-1]
        for _ in range(min(_MOST_STRAYS, len(periods) - 1)):
            gap = periods[-1] - periods[-2]
            others = periods[:-1] if gap > 10 * WINDOW else periods[-2:-1]
            if gap <= WINDOW or 2 * trials[periods[-1]] >= sum(trials[x] for x in others):
                break
            periods.pop()
        self.latest, self._has_strays = float(np.ceil(periods[-1])), periods[-1] != last

    def folded(self) -> "Periods | None":
        """With no rows yet, and the edges that these periods call for. None if those are ours."""
        recent = sorted(period for period in self.trials if period % 1 == 0 and period > UNDATED)
        edge = max(self.edges[0], recent[-WINDOW] if len(recent) > WINDOW else UNDATED)
        periods = np.array(list(self.trials))
        places = Periods(edges=(edge, self.edges[1])).placed(periods)
        blocks = np.unique(places[places % 1 > 0]).tolist()
        fresh = Periods(edges=(edge, blocks[-_BLOCKS] if len(blocks) > _BLOCKS else self.edges[1]))
        return None if np.array_equal(fresh.placed(periods), periods) else fresh

    def usual_trials(self) -> float:
        """In one of the last few whole periods, or so far in the latest if that is more."""
        recent = sorted(x for x in self.trials if x % 1 == 0 and UNDATED < x < self.latest)[-8:]
        usual = np.median([self.trials[period] for period in recent]) if recent else np.inf
        return max(float(usual), self.trials.get(self.latest, 0.0))

    def state(self) -> Arrays:
        trials = np.array(list(self.trials.items())).reshape(-1, 2)
        return {"trials": trials, "edges": np.array(self.edges)}

    @classmethod
    def from_state(cls, state: Arrays) -> "Periods":
        periods = cls(edges=tuple(state["edges"].tolist()))
        periods.note(*state["trials"].T)
        return periods
