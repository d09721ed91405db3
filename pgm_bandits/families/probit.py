"""Clicks whose rate is a normal distribution function."""

import math
from typing import Any

import numpy as np

from pgm_bandits.base.arrays import Floats
from pgm_bandits.base.jit import inline
from pgm_bandits.families import links
from pgm_bandits.families.binomial import Binomial
from pgm_bandits.families.family import Spelling

_TAIL = 25.0  # beyond this erfc underflows soon, and its expansion is good to six digits


def _inverse(rate: Floats) -> Floats:
    from scipy.special import ndtri

    return ndtri(np.clip(rate, 1e-300, 1 - 1e-16))


def _expected(eta: Floats) -> Floats:
    from scipy.special import ndtr

    return ndtr(eta)


class Probit(Binomial):
    """``y ~ Binomial(n, Φ(η))``."""

    name = "probit"
    titles = ("probit",)
    spellings = (
        Spelling("BernoulliProbs", "probs", "probit"),
        Spelling("BinomialProbs", "probs", "probit", total="total_count"),
    )
    link = links.Link(links.PROBIT, _expected, _inverse)
    on_grid = None  # type: ignore[assignment]

    @staticmethod
    def likelihood(y: float, n: float, own: Any, eta: float) -> tuple[float, float, float]:
        (hit, up), (miss, down) = _log_cdf(eta), _log_cdf(-eta)
        curvature = y * up * (up + eta) + (n - y) * down * (down - eta)
        return y * hit + (n - y) * miss, y * up - (n - y) * down, curvature

    def written(self, eta: Any, n: Any, units: dict[str, Any]) -> Any:
        import jax
        import numpyro.distributions as dist

        return dist.Binomial(n, jax.scipy.special.ndtr(eta))


@inline
def _log_cdf(x: float) -> tuple[float, float]:
    """``log Φ(x)``, and its slope ``φ(x) / Φ(x)``."""
    log_density = -x * x / 2 - math.log(2 * math.pi) / 2
    if x < -_TAIL:
        slope = -x - 1 / x + 2 / x**3
        return log_density - math.log(slope), slope
    tail = math.erfc(abs(x) / math.sqrt(2.0)) / 2
    value = math.log(tail) if x < 0 else math.log1p(-tail)
    return value, math.exp(log_density - value)
