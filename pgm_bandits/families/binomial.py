"""Clicks, singly or out of a number of trials."""

import math
from typing import Any, ClassVar

import numpy as np

from pgm_bandits.base.arrays import Floats
from pgm_bandits.base.jit import reducing
from pgm_bandits.families import lanes, links
from pgm_bandits.families.family import Family, Spelling, log_factorial
from pgm_bandits.families.tilting import GRIDS, Sums, grid_for, sums_on_grid


class Binomial(Family):
    """``y ~ Binomial(n, 1 / (1 + exp(-η)))``."""

    name = "binomial"
    titles: ClassVar[tuple[str, ...]] = ("clicks", "binomial", "bernoulli")
    spellings: ClassVar[tuple[Spelling, ...]] = (
        Spelling("BernoulliLogits", "logits"),
        Spelling("BernoulliProbs", "probs", "logit"),
        Spelling("BinomialLogits", "logits", total="total_count"),
        Spelling("BinomialProbs", "probs", "logit", total="total_count"),
    )
    link = links.logit
    trials = "count"
    keeps = "totals"
    is_discrete = True

    @staticmethod
    def likelihood(y: float, n: float, own: Any, eta: float) -> tuple[float, float, float]:
        # Work with the rarer outcome, whose probability keeps its digits.
        odds = math.exp(-abs(eta))
        chance = odds / (1.0 + odds)
        rare, sign = (y, 1.0) if eta < 0.0 else (n - y, -1.0)
        value = -rare * abs(eta) - n * math.log1p(odds)
        return value, sign * (rare - n * chance), n * chance * (1.0 - chance)

    @staticmethod
    def on_grid(y: float, n: float, mean: float, sd: float) -> Sums:
        return _sums(y, n, mean, sd)

    def log_constant(self, y: Floats, n: Floats, own: Floats) -> Any:
        return log_factorial(n) - log_factorial(y) - log_factorial(n - y)

    def draw(self, eta: Floats, n: Floats, own: Floats, rng: np.random.Generator) -> Floats:
        rate = self.expected(eta, own)
        if np.all(n == 1):  # ten times as fast
            return np.asarray((rng.random(np.shape(rate)) < rate), float)
        return np.asarray(rng.binomial(n.astype(np.int64), rate), float)

    def written(self, eta: Any, n: Any, units: dict[str, Any]) -> Any:
        import numpyro.distributions as dist

        return dist.Binomial(n, logits=eta)


@reducing
def _sums(y: float, n: float, mean: float, sd: float) -> Sums:
    """The density is ``p^y (1 - p)^(n - y)``, which for few whole trials needs no logarithm."""
    sums, (grid, points) = (
        (0.0, 0.0, 0.0, 0.0, 0.0, 0.0),
        grid_for(y, mean, sd, 0.6 if n > 2 else 1.0),
    )
    hits, misses = int(min(y, 64.0)), int(min(n - y, 32.0))
    is_whole = hits == y and misses == n - y and n < 32
    for i in range(points):
        eta = mean + sd * GRIDS[grid, i]
        odds = lanes.exp(eta)
        miss = 1.0 / (1.0 + odds)
        if is_whole:
            density = lanes.power(odds * miss, hits) * lanes.power(miss, misses)
        else:
            density = lanes.exp(y * eta - n * lanes.log(1.0 + odds))
        sums = sums_on_grid(sums, grid, i, density, y - n * odds * miss)
    return sums
