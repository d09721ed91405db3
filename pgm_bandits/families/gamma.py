"""Positive amounts whose sd is in proportion to their mean."""

import math
from typing import Any

import numpy as np

from pgm_bandits.base.arrays import Floats
from pgm_bandits.families import links
from pgm_bandits.families.family import Family, Spelling


class Gamma(Family):
    """``y`` has the mean ``exp(η)`` and the shape ``k``, which is ``own``."""

    name = "gamma"
    titles = ("gamma",)
    spellings = (Spelling("Gamma", "concentration", "log", over="rate", own=("concentration",)),)
    link = links.log
    is_positive = True

    @staticmethod
    def likelihood(y: float, n: float, own: Any, eta: float) -> tuple[float, float, float]:
        k, ratio = own[0], y * math.exp(min(-eta, 400.0))
        return -k * (eta + ratio), k * (ratio - 1), k * ratio

    def pooled(self, y: Any) -> tuple[Any, Any]:
        return y, 0 * y

    def log_constant(self, y: Floats, n: Floats, own: Floats) -> Any:
        k = own[0]
        return k * math.log(k) - math.lgamma(k) + (k - 1) * np.log(y)

    def draw(self, eta: Floats, n: Floats, own: Floats, rng: np.random.Generator) -> Floats:
        return self.link.expected(eta) * rng.gamma(own[0], 1 / own[0], np.shape(eta)).clip(1e-100)

    def written(self, eta: Any, n: Any, units: dict[str, Any]) -> Any:
        import jax
        import numpyro
        import numpyro.distributions as dist

        shape = numpyro.sample("shape", dist.LogNormal(0.5, 1.5))
        return dist.Gamma(shape, shape * jax.numpy.exp(-eta))
