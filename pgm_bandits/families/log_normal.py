"""Positive amounts whose logarithms are Gaussian."""

import math
from typing import Any

import numpy as np

from pgm_bandits.base.arrays import Floats
from pgm_bandits.families import links
from pgm_bandits.families.family import Family, Spelling
from pgm_bandits.families.normal import LEAST_NOISE


class LogNormal(Family):
    """``log y ~ N(η, σ²)``, where ``own`` is ``σ``. The mean is ``exp(η + σ² / 2)``."""

    name = "log_normal"
    titles = ("log_normal", "lognormal")
    spellings = (Spelling("LogNormal", "loc", own=("scale",)),)
    link = links.log
    is_positive = True

    @staticmethod
    def likelihood(y: float, n: float, own: Any, eta: float) -> tuple[float, float, float]:
        precision = own[0] ** -2
        return precision * eta * (y - eta / 2), precision * (y - eta), precision

    def pooled(self, y: Any) -> tuple[Any, Any]:
        return np.log(y), 0 * y

    def log_constant(self, y: Floats, n: Floats, own: Floats) -> Any:
        return -((np.log(y) / own[0]) ** 2) / 2 - np.log(math.sqrt(2 * math.pi) * own[0] * y)

    def gain(self, own: Floats) -> float:
        return math.exp(min(own[0] ** 2 / 2, 300.0))

    def draw(self, eta: Floats, n: Floats, own: Floats, rng: np.random.Generator) -> Floats:
        return self.link.expected(eta + own[0] * rng.standard_normal(np.shape(eta)))

    def written(self, eta: Any, n: Any, units: dict[str, Any]) -> Any:
        import numpyro
        import numpyro.distributions as dist

        return dist.LogNormal(eta, numpyro.sample("noise", dist.HalfNormal(1.0)) + LEAST_NOISE)

    def units(self, y: Floats, n: Floats) -> dict[str, Any]:
        return {"centre": float(np.log(y[y > 0]).mean()) if (y > 0).any() else 0.0, "size": 1.0}
