"""Gaussian rewards, whose likelihood is a potential as it stands."""

import math
from typing import Any

import numpy as np

from pgm_bandits.base.arrays import Floats
from pgm_bandits.families import links
from pgm_bandits.families.family import Family, Spelling

LEAST_NOISE = 1e-4  # in sizes; without a floor, identical rewards would drive the noise to 0


class Normal(Family):
    """``y ~ N(η, σ²)``. Its noise may differ from row to row, so ``own`` holds each row's."""

    name = "normal"
    titles = ("gaussian", "normal")
    spellings = (Spelling("Normal", "loc", own=("scale",)),)
    link = links.identity
    keeps = "moments"

    @staticmethod
    def likelihood(y: float, n: float, own: Any, eta: float) -> tuple[float, float, float]:
        precision = own[0] ** -2
        return -precision * (y - eta) ** 2 / 2, precision * (y - eta), precision

    def log_constant(self, y: Floats, n: Floats, own: Floats) -> Any:
        return -np.log(math.sqrt(2 * math.pi) * own)

    def draw(self, eta: Floats, n: Floats, own: Floats, rng: np.random.Generator) -> Floats:
        return eta + own * rng.standard_normal(np.shape(eta))

    def noise(self, eta: Floats, own: Floats) -> Floats:
        return own

    def log_density(self, eta: Floats, y: Floats, n: Floats, own: Floats) -> Floats:
        return self.log_constant(y, n, own) - ((y - eta) / own) ** 2 / 2

    def log_predictive(
        self, mean: Floats, variance: Floats, y: Floats, n: Floats, own: Floats
    ) -> Floats:
        return self.log_density(mean, y, n, np.sqrt(variance + own**2))

    def written(self, eta: Any, n: Any, units: dict[str, Any]) -> Any:
        import numpyro
        import numpyro.distributions as dist

        if "noise" in units:
            return dist.Normal(eta, units["noise"])
        relative = numpyro.sample("relative_noise", dist.HalfNormal(1.0))
        noise = units["size"] * (LEAST_NOISE + relative)
        return dist.Normal(eta, numpyro.deterministic("noise", noise))

    def units(self, y: Floats, n: Floats) -> dict[str, Any]:
        mean = float(y.mean()) if len(y) else 0.0
        sd = float(y.std()) if len(y) and np.ptp(y) else abs(mean) or 1.0
        return {"centre": mean if abs(mean) > 1e-12 * sd else 0.0, "size": sd}
