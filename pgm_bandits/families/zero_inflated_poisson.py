"""Counts with more zeros than a Poisson rate explains."""

import math
from typing import Any

import numpy as np

from pgm_bandits.base.arrays import Floats
from pgm_bandits.families import links
from pgm_bandits.families.family import Family, Spelling, log_factorial
from pgm_bandits.families.poisson import MOST_EVENTS


class ZeroInflatedPoisson(Family):
    """``y`` is 0 with the chance ``g``, which is ``own``, and otherwise ``Poisson(n exp(η))``."""

    name = "zero_inflated_poisson"
    titles = ("zero_inflated_poisson",)
    spellings = (Spelling("ZeroInflatedPoisson", "rate", "log", own=("gate",)),)
    link = links.log
    trials = "exposure"
    is_discrete = True

    @staticmethod
    def likelihood(y: float, n: float, own: Any, eta: float) -> tuple[float, float, float]:
        rate = n * math.exp(min(eta, 400.0))
        if y > 0 or own[0] == 0:
            return y * eta - rate, y - rate, rate
        by_chance = (1 - own[0]) * math.exp(-rate)
        share = by_chance / (own[0] + by_chance)  # of a zero, that the gate did not make
        return math.log(own[0] + by_chance), -share * rate, share * rate

    def pooled(self, y: Any) -> tuple[Any, Any]:
        return y, 1.0 * (y > 0)

    def log_constant(self, y: Floats, n: Floats, own: Floats) -> Any:
        return (y > 0) * (np.log1p(-own[0]) + y * np.log(n) - log_factorial(y))

    def gain(self, own: Floats) -> float:
        return 1 - own.item(0)

    def draw(self, eta: Floats, n: Floats, own: Floats, rng: np.random.Generator) -> Floats:
        count = rng.poisson(np.minimum(n * self.link.expected(eta), MOST_EVENTS))
        return 1.0 * count * (rng.random(np.shape(eta)) >= own[0])

    def written(self, eta: Any, n: Any, units: dict[str, Any]) -> Any:
        import jax
        import numpyro
        import numpyro.distributions as dist

        gate = numpyro.sample("gate", dist.Uniform(0.0, 1.0))
        return dist.ZeroInflatedPoisson(gate, n * jax.numpy.exp(eta))
