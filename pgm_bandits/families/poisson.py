"""Counts of events in an exposure."""

import math
from typing import Any

import numpy as np

from pgm_bandits.base.arrays import Floats
from pgm_bandits.base.jit import reducing
from pgm_bandits.families import lanes, links
from pgm_bandits.families.family import Family, Spelling, log_factorial
from pgm_bandits.families.tilting import GRIDS, Sums, grid_for, sums_on_grid

MOST_EVENTS = 1e15  # that NumPy can draw


class Poisson(Family):
    """``y ~ Poisson(n exp(η))``."""

    name = "poisson"
    titles = ("counts", "poisson")
    spellings = (Spelling("Poisson", "rate", "log"),)
    link = links.log
    trials = "exposure"
    keeps = "totals"
    is_discrete = True

    @staticmethod
    def likelihood(y: float, n: float, own: Any, eta: float) -> tuple[float, float, float]:
        rate = n * math.exp(min(eta, 400.0))
        return y * eta - rate, y - rate, rate

    @staticmethod
    def on_grid(y: float, n: float, mean: float, sd: float) -> Sums:
        return sums(y, n, mean, sd)

    def log_constant(self, y: Floats, n: Floats, own: Floats) -> Any:
        return y * np.log(n.clip(1e-300)) - log_factorial(y)

    def draw(self, eta: Floats, n: Floats, own: Floats, rng: np.random.Generator) -> Floats:
        return np.asarray(rng.poisson(np.minimum(n * self.link.expected(eta), MOST_EVENTS)), float)

    def written(self, eta: Any, n: Any, units: dict[str, Any]) -> Any:
        import jax
        import numpyro.distributions as dist

        return dist.Poisson(n * jax.numpy.exp(eta))


@reducing
def sums(y: float, n: float, mean: float, sd: float) -> Sums:
    """The density is ``exp(y η - n exp(η))``."""
    total, (grid, points) = (0.0, 0.0, 0.0, 0.0, 0.0, 0.0), grid_for(y, mean, sd, 0.6)
    for i in range(points):
        eta = mean + sd * GRIDS[grid, i]
        rate = n * lanes.exp(eta)
        total = sums_on_grid(total, grid, i, lanes.exp(y * eta - rate), y - rate)
    return total
