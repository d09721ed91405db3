"""Counts that scatter more than Poisson ones."""

import math
from typing import Any

import numpy as np

from pgm_bandits.base.arrays import Floats
from pgm_bandits.families import links
from pgm_bandits.families.family import Family, Spelling, log_factorial
from pgm_bandits.families.poisson import MOST_EVENTS

_LEAST = 1e-3  # scatter, which keeps the concentration within what lgamma resolves


class NegativeBinomial(Family):
    """``y`` has the mean ``m = n exp(η)`` and the variance ``m + m² / k``; ``own`` is ``k``."""

    name = "negative_binomial"
    titles = ("negative_binomial", "negativebinomial", "negbinomial")
    spellings = tuple(
        Spelling(each, "concentration", "log", over="rate", own=("concentration",))
        for each in ("NegativeBinomial2", "NegativeBinomialLogits", "GammaPoisson")
    )
    link = links.log
    trials = "exposure"
    is_discrete = True

    @staticmethod
    def likelihood(y: float, n: float, own: Any, eta: float) -> tuple[float, float, float]:
        k = own[0]
        odds = n * math.exp(min(eta, 400.0)) / k
        share = odds / (1.0 + odds)
        return (
            y * eta - (y + k) * math.log1p(odds),
            y - (y + k) * share,
            (y + k) * share / (1 + odds),
        )

    def pooled(self, y: Any) -> tuple[Any, Any]:
        return y, 0 * y

    def log_constant(self, y: Floats, n: Floats, own: Floats) -> Any:
        k = own[0]
        return log_factorial(y + k - 1) - math.lgamma(k) - log_factorial(y) + y * np.log(n / k)

    def draw(self, eta: Floats, n: Floats, own: Floats, rng: np.random.Generator) -> Floats:
        rate = n * self.link.expected(eta) * rng.gamma(own[0], 1 / own[0], np.shape(eta))
        return np.asarray(rng.poisson(np.minimum(rate, MOST_EVENTS)), float)

    def written(self, eta: Any, n: Any, units: dict[str, Any]) -> Any:
        import jax
        import numpyro
        import numpyro.distributions as dist

        scatter = numpyro.sample("scatter", dist.HalfNormal(1.0))  # the rate's relative sd
        concentration = numpyro.deterministic("concentration", (_LEAST + scatter) ** -2)
        return dist.NegativeBinomial2(n * jax.numpy.exp(eta), concentration)
