"""From the tree's value η to the expected reward, and to a simulated reward."""

import math
from abc import ABC, abstractmethod

import numpy as np
from numba import njit

from pgm_bandits.arrays import Floats
from pgm_bandits.structure import Family


class Link(ABC):
    """An increasing map, so the action with the largest η has the largest expected reward."""

    @abstractmethod
    def expected(self, eta: Floats) -> Floats: ...

    @abstractmethod
    def moments(self, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
        """The mean and variance of the expected reward when η is Gaussian."""

    @abstractmethod
    def draw(self, expected: float, noise: float, rng: np.random.Generator) -> float:
        """The reward of one trial."""


class Identity(Link):
    def expected(self, eta: Floats) -> Floats:
        return eta

    def moments(self, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
        return mean, variance

    def draw(self, expected: float, noise: float, rng: np.random.Generator) -> float:
        return expected + noise * rng.standard_normal()


class Logit(Link):
    def expected(self, eta: Floats) -> Floats:
        return np.exp(-np.logaddexp(0.0, -eta))

    def moments(self, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
        return _logistic_moments(mean, variance)

    def draw(self, expected: float, noise: float, rng: np.random.Generator) -> float:
        return float(rng.random() < expected)


class Log(Link):
    def expected(self, eta: Floats) -> Floats:
        return np.exp(eta)

    def moments(self, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
        rate = np.exp(mean + variance / 2)
        return rate, rate**2 * np.expm1(variance)

    def draw(self, expected: float, noise: float, rng: np.random.Generator) -> float:
        return float(rng.poisson(expected))


LINKS: dict[Family, Link] = {
    Family.NORMAL: Identity(),
    Family.BINOMIAL: Logit(),
    Family.POISSON: Log(),
}


@njit(cache=True, nogil=True)
def _logistic_moments(mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
    """By the trapezoid rule, whose step must resolve both the Gaussian and the sigmoid."""
    first, second = np.empty(len(mean)), np.empty(len(mean))
    for i in range(len(mean)):
        sd = math.sqrt(variance[i])
        step = max(0.8 / max(sd, 1.1), 0.005)
        reach = int((6.5 + min(2.0 * sd, 6.0)) / step)
        centre = 1.0 / (1.0 + math.exp(-mean[i]))
        mass = total = squares = 0.0
        for j in range(-reach, reach + 1):
            z = j * step
            weight = math.exp(-0.5 * z * z)
            deviation = 1.0 / (1.0 + math.exp(-mean[i] - sd * z)) - centre
            mass += weight
            total += weight * deviation
            squares += weight * deviation * deviation
        first[i] = centre + total / mass
        second[i] = max(squares / mass - (total / mass) ** 2, 0.0)
    return first, second
