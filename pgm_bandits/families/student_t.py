"""Real rewards with outliers."""

import math
from typing import Any

import numpy as np

from pgm_bandits.base.arrays import Floats
from pgm_bandits.families import links
from pgm_bandits.families.family import Family, Spelling


class StudentT(Family):
    """``(y - η) / σ`` has Student's distribution. ``own`` is its degrees of freedom and ``σ``."""

    name = "student_t"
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
