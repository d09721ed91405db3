"""The level that all actions share, in the few periods that have rows and in any other."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from pgm_bandits.base.arrays import Floats
from pgm_bandits.gaussian.clock.timeline import Timeline
from pgm_bandits.modelling.timed import WANDER_LASTS, Settings

_AT_ONCE = 1e-3  # periods that a jump lasts, as an AR(1) process


class Levels:
    """Their posterior at ``T`` times, where the rows say ``exp(shiftᵀℓ - ℓᵀ precision ℓ / 2)``."""

    def __init__(
        self, settings: Settings, times: Timeline, precision: Floats, shift: Floats
    ) -> None:
        self._settings, self._times, self._precision = settings, times, precision
        self._prior = self._covariance(times.covariance)
        widening = np.eye(len(times)) + precision @ self._prior
        self._weights = np.linalg.solve(widening, shift)
        self.mean = self._prior @ self._weights
        # What the levels add to the log evidence that the rows have given their mean.
        self.log_share = -float(self._weights @ self.mean + np.linalg.slogdet(widening)[1]) / 2

    def _covariance(self, of_process: Callable[[float], Floats]) -> Floats:
        _, _, jump, wander = self._settings
        return wander**2 * of_process(WANDER_LASTS) + (jump**2 + 1e-200) * of_process(_AT_ONCE)

    @cached_property
    def _roots(self) -> tuple[np.ndarray, Floats]:
        """``ℓ = first z``, where ``z`` is standard normal a priori; and its posterior's root."""
        root = np.linalg.cholesky(self._prior)
        sizes, axes = np.linalg.eigh(root.T @ self._precision @ root)
        return root, axes / np.sqrt(1 + sizes.clip(0))

    @cached_property
    def loadings(self) -> Floats:
        """``(T, T + 1)``: the levels less their mean, on standard normal values.

        The last of those is for what is new in a period without rows.
        """
        return np.pad(self._roots[0] @ self._roots[1], ((0, 0), (0, 1)))

    def at(self, times: Floats) -> tuple[Floats, Floats]:
        """The mean and the `loadings` at any times."""
        covariance = self._covariance(partial(self._times.covariance_with, times))
        root, spread = self._roots
        on_z = np.linalg.solve(root, covariance.T).T
        fresh = self._settings.wander**2 + self._settings.jump**2 - (on_z**2).sum(axis=1)
        fresh = np.sqrt(fresh.clip(0)) * ~np.isin(times, self._times.times)
        return covariance @ self._weights, np.c_[on_z @ spread, fresh]
