"""Totals of clicks that scatter more than one rate explains."""

import math
from typing import Any

import numpy as np

from pgm_bandits.base.arrays import Floats
from pgm_bandits.base.jit import inline
from pgm_bandits.families import links
from pgm_bandits.families.family import Family, Spelling, log_factorial

_FEW = 12  # terms, up to which a rising product is quicker than the gamma function

_LEAST = 1e-3  # scatter, which keeps the concentration within what lgamma resolves


class BetaBinomial(Family):
    """Each row has a rate of its own, ``Beta(κ p, κ (1 - p))``, for ``p = 1 / (1 + exp(-η))``.

    ``own`` is the concentration ``κ``.
    """

    name = "beta_binomial"
    titles = ("beta_binomial", "betabinomial")
    spellings = (
        Spelling("BetaBinomial", "concentration1", "odds", "concentration0", total="total_count"),
    )
    link = links.logit
    trials = "count"
    is_discrete = True

    @staticmethod
    def likelihood(y: float, n: float, own: Any, eta: float) -> tuple[float, float, float]:
        eta = min(max(eta, -300.0), 300.0)
        odds = math.exp(eta)
        p, q, k = odds / (1 + odds), 1 / (1 + odds), own[0]
        (hits, up), (misses, down) = _log_rising(k * p, y), _log_rising(k * q, n - y)
        information = n * p * q * (k + 1) / (k + n)  # as of a binomial with this variance
        return hits + misses, k * p * q * (up - down), information

    def log_constant(self, y: Floats, n: Floats, own: Floats) -> Any:
        ways = log_factorial(n) - log_factorial(y) - log_factorial(n - y)
        return ways + math.lgamma(own[0]) - log_factorial(own[0] + n - 1)

    def draw(self, eta: Floats, n: Floats, own: Floats, rng: np.random.Generator) -> Floats:
        a, b = (own[0] * self.link.expected(x).clip(1e-300) for x in (eta, -eta))
        return np.asarray(rng.binomial(np.asarray(n, np.int64), rng.beta(a, b)), float)

    def written(self, eta: Any, n: Any, units: dict[str, Any]) -> Any:
        import jax
        import numpyro
        import numpyro.distributions as dist

        scatter = numpyro.sample("scatter", dist.HalfNormal(0.3))
        k, p = numpyro.deterministic("concentration", (_LEAST + scatter) ** -2), jax.nn.sigmoid(eta)
        return dist.BetaBinomial(k * p, k * (1 - p), n)


@inline
def _log_rising(a: float, m: float) -> tuple[float, float]:
    """``log Γ(a + m) - log Γ(a)``, and its slope in ``a``.

    The first terms are multiplied out, and then Stirling's series holds at both ends.
    """
    product, slope, done = 1.0, 0.0, 0.0
    while done + 1 <= m and (m <= _FEW or a + done < 6):
        product, slope, done = product * (a + done), slope + 1 / (a + done), done + 1
    low, high, value = a + done, a + m, math.log(product)
    if done < m:
        log_ratio, log_high = math.log1p((m - done) / low), math.log(high)
        value += (low - 0.5) * log_ratio + (m - done) * (log_high - 1)
        value += (1 / high - 1 / low) / 12 - (1 / high**3 - 1 / low**3) / 360
        slope += log_ratio - (1 / high - 1 / low) / 2 - (1 / high**2 - 1 / low**2) / 12
        slope += (1 / high**4 - 1 / low**4) / 120
    return value, slope
