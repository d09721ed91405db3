"""From the Gaussian value η to the expected reward, and to a simulated reward."""

import math
from abc import ABC, abstractmethod

import numpy as np

from pgm_bandits.base.arrays import Floats
from pgm_bandits.base.jit import kernel
from pgm_bandits.engines.mixtures.skew import bend, shape
from pgm_bandits.gaussian.choice import IDENTITY, LOG, LOGIT
from pgm_bandits.modelling.structure import Family


class Link(ABC):
    """An increasing map, so the action with the largest η has the largest expected reward."""

    code: int  # by which the kernels know it
    most_skew = 2.0  # that of an exponential tail, the most that a log-concave posterior can have

    @abstractmethod
    def expected(self, eta: Floats) -> Floats: ...

    @abstractmethod
    def moments(self, mean: Floats, variance: Floats, skew: Floats) -> tuple[Floats, Floats]:
        """The mean and variance of the expected reward, from three moments of η."""

    @abstractmethod
    def draw(self, expected: float, noise: float, rng: np.random.Generator) -> float:
        """The reward of one trial."""

    @abstractmethod
    def noise(self, eta: Floats, given: Floats) -> Floats:
        """The sd with which one trial measures η. ``given`` is the model's own, if it has one."""


class IdentityLink(Link):
    """Gaussian rewards, whose mean is ``η``."""

    code = IDENTITY

    def expected(self, eta: Floats) -> Floats:
        return eta

    def moments(self, mean: Floats, variance: Floats, skew: Floats) -> tuple[Floats, Floats]:
        return mean, variance

    def draw(self, expected: float, noise: float, rng: np.random.Generator) -> float:
        return expected + noise * rng.standard_normal()

    def noise(self, eta: Floats, given: Floats) -> Floats:
        return given


class LogitLink(Link):
    """Clicks, whose rate is ``1 / (1 + exp(-η))``."""

    code = LOGIT

    def expected(self, eta: Floats) -> Floats:
        return np.exp(-np.logaddexp(0.0, -eta))

    def moments(self, mean: Floats, variance: Floats, skew: Floats) -> tuple[Floats, Floats]:
        return _integrate(False, mean, variance, skew)

    def draw(self, expected: float, noise: float, rng: np.random.Generator) -> float:
        return float(rng.random() < expected)

    def noise(self, eta: Floats, given: Floats) -> Floats:
        return 2 * np.cosh(eta.clip(-600, 600) / 2)


class LogLink(Link):
    """Counts, whose rate is ``exp(η)``."""

    code = LOG
    most_skew = 0.0  # bent to the right, exp(η) would have no mean

    def expected(self, eta: Floats) -> Floats:
        return np.exp(eta)

    def moments(self, mean: Floats, variance: Floats, skew: Floats) -> tuple[Floats, Floats]:
        with np.errstate(over="ignore"):  # a very wide prior's moments are honestly infinite
            first = np.exp(mean + variance / 2)
            second = first**2 * np.expm1(variance)
        left = skew < 0
        first[left], second[left] = _integrate(True, mean[left], variance[left], skew[left])
        return first, second

    def draw(self, expected: float, noise: float, rng: np.random.Generator) -> float:
        return float(rng.poisson(expected))

    def noise(self, eta: Floats, given: Floats) -> Floats:
        return np.exp(-eta.clip(-600, 600) / 2)


LINKS: dict[Family, Link] = {
    Family.NORMAL: IdentityLink(),
    Family.BINOMIAL: LogitLink(),
    Family.POISSON: LogLink(),
}


@kernel
def _rate(is_log: bool, eta: float) -> float:
    """``exp(η)``, or else ``1 / (1 + exp(-η))``."""
    return math.exp(eta) if is_log else 1.0 / (1.0 + math.exp(-eta))


@kernel
def _integrate(is_log: bool, mean: Floats, variance: Floats, skew: Floats) -> tuple[Floats, Floats]:
    """By the trapezoid rule, whose step must resolve both the Gaussian and the link."""
    first, second = np.empty(len(mean)), np.empty(len(mean))
    for i in range(len(mean)):
        (c, t), sd = shape(skew[i]), math.sqrt(variance[i])
        step = max(0.8 / max(sd, 1.1), 0.005)
        reach = int((6.5 + min(2.0 * sd, 6.0)) / step)
        centre = _rate(is_log, mean[i])
        mass = total = squares = 0.0
        for j in range(-reach, reach + 1):
            weight = math.exp(-0.5 * (j * step) ** 2)
            deviation = _rate(is_log, mean[i] + sd * bend(j * step, c, t)) - centre
            mass += weight
            total += weight * deviation
            squares += weight * deviation * deviation
        first[i] = centre + total / mass
        second[i] = max(squares / mass - (total / mass) ** 2, 0.0)
    return first, second
