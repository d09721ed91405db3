"""Real rewards with outliers."""

import math
from typing import Any

import numpy as np

from pgm_bandits.base.arrays import Floats
from pgm_bandits.families import links
from pgm_bandits.families.family import Family, Spelling
from pgm_bandits.families.normal import LEAST_NOISE


class StudentT(Family):
    """``(y - η) / σ`` has Student's distribution. ``own`` is its degrees of freedom and ``σ``."""

    name = "student_t"
    titles = ("student_t", "student", "t")
    spellings = (Spelling("StudentT", "loc", own=("df", "scale")),)
    link = links.identity

    @staticmethod
    def likelihood(y: float, n: float, own: Any, eta: float) -> tuple[float, float, float]:
        df, gap = own[0], y - eta
        spread = df * own[1] ** 2
        weight = (df + 1) / (spread + gap * gap)  # the curvature itself turns negative far out
        return -(df + 1) / 2 * math.log1p(gap * gap / spread), weight * gap, weight

    def log_constant(self, y: Floats, n: Floats, own: Floats) -> Any:
        df, scale = own
        return (
            math.lgamma((df + 1) / 2) - math.lgamma(df / 2) - math.log(df * math.pi * scale**2) / 2
        )

    def draw(self, eta: Floats, n: Floats, own: Floats, rng: np.random.Generator) -> Floats:
        return eta + own[1] * rng.standard_t(own[0], np.shape(eta))

    def written(self, eta: Any, n: Any, units: dict[str, Any]) -> Any:
        import numpyro
        import numpyro.distributions as dist

        df = numpyro.deterministic("df", 1 + numpyro.sample("extra_df", dist.Gamma(2.0, 0.2)))
        relative = numpyro.sample("relative_noise", dist.HalfNormal(1.0))
        noise = numpyro.deterministic("noise", units["size"] * (LEAST_NOISE + relative))
        return dist.StudentT(df, eta, noise)

    def units(self, y: Floats, n: Floats) -> dict[str, Any]:
        """By quantiles, since outliers are expected."""
        low, centre, high = np.quantile(y, [0.1, 0.5, 0.9]).tolist() if len(y) else (-1.0, 0.0, 1.0)
        return {"centre": centre, "size": (high - low) / 2 or abs(centre) or 1.0}
