"""The increasing maps from ``η`` to an expected reward. The action with the largest η is best."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pgm_bandits.base.arrays import Floats
from pgm_bandits.base.jit import inline, kernel
from pgm_bandits.families.skew import bend, shape

IDENTITY, LOGIT, LOG, PROBIT = range(4)  # by which the kernels know them


class Link(NamedTuple):
    """``code`` is None for a family whose expected reward is no multiple of these."""

    code: int | None
    expected: Callable[[Floats], Floats]
    inverse: Callable[[Floats], Floats]  # kept finite
    most_skew: float = 2.0  # an exponential tail's, the most that a log-concave posterior can have

    def moments(self, mean: Floats, variance: Floats, skew: Floats) -> tuple[Floats, Floats]:
        """The mean and variance of the expected reward, from three moments of η."""
        if self.code == IDENTITY:
            return mean, variance
        if self.code != LOG:
            return _integrate(self.code, mean, variance, skew)
        with np.errstate(over="ignore"):  # a very wide prior's moments are honestly infinite
            first = np.exp(mean + variance / 2)
            second = first**2 * np.expm1(variance)
        left = skew < 0
        first[left], second[left] = _integrate(LOG, mean[left], variance[left], skew[left])
        return first, second


def _exp(eta: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return np.exp(eta)


def _logit(rate: Floats) -> Floats:
    rate = np.clip(rate, 1e-300, 1 - 1e-16)
    return np.log(rate) - np.log1p(-rate)


identity = Link(IDENTITY, lambda eta: eta, lambda mean: mean)
logit = Link(LOGIT, lambda eta: 1 / (1 + _exp(-eta)), _logit)
# Bent to the right, exp(η) would have no mean.
log = Link(LOG, _exp, lambda mean: np.log(np.clip(mean, 1e-300, 1e300)), most_skew=0.0)


@inline
def rate(link: int, eta: float) -> float:
    """`Link.expected`, for kernels."""
    if link == IDENTITY:
        return eta
    if link == PROBIT:
        return math.erfc(-eta / math.sqrt(2.0)) / 2.0
    return math.exp(min(eta, 600.0)) if link == LOG else 1.0 / (1.0 + math.exp(-eta))


@kernel
def _integrate(link: int, mean: Floats, variance: Floats, skew: Floats) -> tuple[Floats, Floats]:
    """By the trapezoid rule, whose step must resolve both the Gaussian and the link."""
    first, second = np.empty(len(mean)), np.empty(len(mean))
    for i in range(len(mean)):
        (c, t), sd = shape(skew[i]), math.sqrt(variance[i])
        step = max((0.5 if link == PROBIT else 0.8) / max(sd, 1.1), 0.005)
        reach = int((6.5 + min(2.0 * sd, 6.0)) / step)
        centre = rate(link, mean[i])
        mass = total = squares = 0.0
        for j in range(-reach, reach + 1):
            weight = math.exp(-0.5 * (j * step) ** 2)
            deviation = rate(link, mean[i] + sd * bend(j * step, c, t)) - centre
            mass += weight
            total += weight * deviation
            squares += weight * deviation * deviation
        first[i] = centre + total / mass
        second[i] = max(squares / mass - (total / mass) ** 2, 0.0)
    return first, second
