"""Confidence intervals for a mean whose terms are skewed: a few clicks, or a few large weights.

A normal interval is far too short there, and has no width at all without a click. We use Gaffke's
bound. With ``D ~ Dirichlet(1, ..., 1)`` over the ``n`` terms and one more, the upper end is a
quantile of

    Σ D_i z_i + D_{n+1} z_max

where ``z_max`` is the largest term that a row could have given, and the lower end mirrors it. For
terms of 0 and 1 this is the Clopper-Pearson interval. The quantile is that of a shifted gamma
distribution with the same three moments.
"""

import numpy as np
from scipy.optimize import brentq
from scipy.stats import pearson3

from pgm_bandits.base.arrays import Floats

Bounds = tuple[float, float]


def mean_interval(terms: Floats, extremes: Bounds, level: float) -> Bounds:
    """For the mean of ``(n,)`` terms, each of which might have been anywhere in ``extremes``."""
    tail = (1 - level) / 2
    return _quantile(terms, extremes[0], tail), _quantile(terms, extremes[1], 1 - tail)


def ratio_interval(weight: Floats, reward: Floats, extremes: Bounds, level: float) -> Bounds:
    """For ``Σ w r / Σ w``: the values ``v`` at which the mean of ``w (r - v)`` might be 0."""
    lowest, highest = extremes
    if not weight.any() or lowest == highest:
        return extremes
    # Solved on [0, 1], so that the tolerance does not depend on the rewards' units.
    reward, heaviest = (reward - lowest) / (highest - lowest), weight.max()

    def end(extreme: float, q: float) -> float:
        def bound(v: float) -> float:
            return _quantile(weight * (reward - v), heaviest * (extreme - v), q)

        v = 0.0 if bound(0.0) <= 0 else 1.0 if bound(1.0) >= 0 else brentq(bound, 0, 1, xtol=1e-10)
        return lowest + v * (highest - lowest)

    return end(0.0, (1 - level) / 2), end(1.0, (1 + level) / 2)


def _quantile(terms: Floats, extra: float, q: float) -> float:
    points = np.append(terms, extra)
    n, mean = len(points), points.mean()
    size = np.abs(points - mean).max()
    if size == 0:
        return float(mean)
    deviation = (points - mean) / size
    squares = deviation * deviation
    variance = squares.mean() / (n + 1)
    third = 2 * (squares * deviation).mean() / ((n + 1) * (n + 2))
    quantile = mean + size * np.sqrt(variance) * pearson3.ppf(q, third / variance**1.5)
    return float(np.clip(quantile, points.min(), points.max()))
