"""The periods that have rows, and how an AR(1) process covaries among them."""

import math

import numpy as np

from pgm_bandits.base.arrays import Floats
from pgm_bandits.modelling.clock import BLOCK, UNDATED


class Timeline:
    """``T`` rising ``times``. A block among them stands for the average over its periods.

    The process has the variance 1, and falls to ``1 / e`` in ``lasts`` periods.
    """

    def __init__(self, times: Floats) -> None:
        self.times, is_block = times, times % 1 > 0
        is_block |= (times == UNDATED) & is_block.any()  # which then holds the oldest blocks too
        self._span = np.where(is_block, np.diff(times, append=np.inf).clip(1, BLOCK), 1.0)
        self._centre, self._has_blocks = times + (self._span - 1) / 2, is_block.any()
        self._gaps = np.abs(self._centre[:, None] - self._centre)

    def __len__(self) -> int:
        return len(self.times)

    def _sds(self, lasts: float) -> Floats:
        kept, lost = math.exp(-1 / lasts), -math.expm1(-1 / lasts)
        pairs = (self._span * lost + np.expm1(-self._span / lasts)) * kept / lost**2
        return np.sqrt(self._span + 2 * pairs) / self._span

    def covariance(self, lasts: float) -> Floats:
        """``(T, T)``."""
        correlation = _faded(self._gaps, lasts)
        return correlation * np.outer(*[self._sds(lasts)] * 2) if self._has_blocks else correlation

    def covariance_with(self, periods: Floats, lasts: float) -> Floats:
        """``(len(periods), T)``."""
        return _faded(np.abs(periods[:, None] - self._centre), lasts) * self._sds(lasts)


def _faded(gaps: Floats, lasts: float) -> Floats:
    return np.exp(np.maximum(gaps / -lasts, -200.0))  # subnormal numbers are slow
