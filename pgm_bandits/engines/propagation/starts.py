"""Guess the potentials at new scales from those at nearby ones, which saves half of the sweeps."""

from collections import deque

import numpy as np

from pgm_bandits.base.arrays import Floats

_FEWEST_CELLS = 1000  # below which a sweep costs less than the guess
_MOST_KEPT, _MOST_CELLS = 64, 2_000_000  # solutions, and their cells in all
_NEIGHBOURS = 16
_RIDGE = 1e-3
_FARTHEST = 8.0  # the neighbours' weights, summed by size


class Starts:
    """A local linear regression of the potentials on the roots of the scales' factors."""

    def __init__(self, n_cells: int) -> None:
        room = min(_MOST_KEPT, _MOST_CELLS // n_cells) if n_cells >= _FEWEST_CELLS else 0
        self._solved: deque[tuple[Floats, Floats, Floats]] = deque(maxlen=room)

    def add(self, factors: Floats, values: Floats) -> None:
        if self._solved.maxlen:
            self._solved.append((_place(factors), np.log(values[:, 0]), values[:, 1].copy()))

    def near(self, factors: Floats) -> Floats | None:
        """None until enough has been solved."""
        if len(self._solved) < _NEIGHBOURS // 2:
            return None
        places, *columns = zip(*self._solved, strict=True)
        gaps = np.array(places) - _place(factors)
        nearest, *others = np.square(gaps).sum(axis=1).argsort()[:_NEIGHBOURS]
        steps = gaps[others] - gaps[nearest]
        gram = steps @ steps.T
        gram += (_RIDGE + 1e-9 * gram.trace()) * np.eye(len(others))
        weights = np.linalg.solve(gram, -steps @ gaps[nearest])
        weights /= max(1.0, np.abs(weights).sum() / _FARTHEST)
        log_precision, target = (
            x[nearest] + weights @ (np.array([x[i] for i in others]) - x[nearest]) for x in columns
        )
        return np.column_stack([np.exp(log_precision.clip(-600, 600)), target, 0 * target])


def _place(factors: Floats) -> Floats:
    return np.sign(factors) * np.sqrt(np.abs(factors))
