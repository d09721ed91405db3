"""Ratings: whole numbers from 0 that are ordered, but need not be evenly spaced."""

import math
from typing import Any

import numpy as np

from pgm_bandits.base.arrays import Floats
from pgm_bandits.families import links
from pgm_bandits.families.family import Family, Spelling

_NODES = np.linspace(-6.0, 6.0, 61)
_WEIGHTS = np.exp(-(_NODES**2) / 2) / np.exp(-(_NODES**2) / 2).sum()
_NEVER, _MOST_RATINGS = 30.0, 20
_FAR = 1e3  # stands for the cutpoints below the lowest rating and above the highest


class OrderedLogistic(Family):
    """``P(y > j) = 1 / (1 + exp(c_j - η))``, for rising cutpoints ``c``, which are ``own``."""

    name = "ordered_logistic"
    titles = ("ordered_logistic", "cumulative", "ordinal")
    spellings = (Spelling("OrderedLogistic", "predictor", own=("cutpoints",)),)
    link = links.identity._replace(code=None)
    is_discrete = True

    @staticmethod
    def likelihood(y: float, n: float, own: Any, eta: float) -> tuple[float, float, float]:
        """The chance is ``σ(η - c_low) σ(c_high - η)``, times a constant."""
        above = 1 / (1 + math.exp(min(own[int(y)] - eta, 300.0)))
        below = 1 / (1 + math.exp(min(eta - own[int(y) + 1], 300.0)))
        return math.log(above * below), below - above, above * (1 - above) + below * (1 - below)

    def vector(self, own: Floats) -> Floats:
        return np.concatenate([own[:1] - _FAR, own, own[-1:] + _FAR])

    def log_constant(self, y: Floats, n: Floats, own: Floats) -> Any:
        with np.errstate(all="ignore"):  # cutpoints that tie or cross rule a rating out
            return np.log(-np.expm1(-np.diff(self.vector(own))))[y.astype(int)]

    def expected(self, eta: Floats, own: Floats) -> Floats:
        return sum(links.logit.expected(eta - cutpoint) for cutpoint in own)  # type: ignore[return-value]

    def moments(
        self, mean: Floats, variance: Floats, skew: Floats, own: Floats
    ) -> tuple[Floats, Floats]:
        centre, first, second = self.expected(mean, own), 0.0, 0.0
        for z, weight in zip(_NODES, _WEIGHTS, strict=True):
            deviation = self.expected(mean + z * np.sqrt(variance), own) - centre
            first, second = first + weight * deviation, second + weight * deviation**2
        return centre + first, np.maximum(second - first**2, 0.0)

    def draw(self, eta: Floats, n: Floats, own: Floats, rng: np.random.Generator) -> Floats:
        return np.asarray(own.searchsorted(eta + rng.logistic(size=np.shape(eta))), float)

    def written(self, eta: Any, n: Any, units: dict[str, Any]) -> Any:
        import jax
        import numpyro
        import numpyro.distributions as dist

        lowest, gaps = units["lowest"], jax.numpy.zeros(1)
        if usual := units["gaps"]:
            prior = dist.LogNormal(np.log(usual), 1.0).to_event(1)
            gaps = jax.numpy.concatenate([gaps, numpyro.sample("gaps", prior)])
        # Ratings may start above 0. Those below are then given no chance at all.
        cutpoints = jax.numpy.concatenate([np.arange(-lowest, 0) - _NEVER, jax.numpy.cumsum(gaps)])
        return dist.OrderedLogistic(eta, cutpoints)

    def units(self, y: Floats, n: Floats) -> dict[str, Any]:
        """The intercept places the first cutpoint, so only the gaps between them are learned."""
        if not len(y) or (y % 1).any() or not 0 <= y.min() < y.max() <= _MOST_RATINGS:
            raise ValueError(
                f"ordered ratings must be whole numbers from 0 to {_MOST_RATINGS}, not all alike"
            )
        counts = np.bincount((y - y.min()).astype(int)) + 0.5
        cutpoints = links.logit.inverse(counts.cumsum()[:-1] / counts.sum())
        shape = {"lowest": int(y.min()), "gaps": np.diff(cutpoints).tolist()}
        return {"centre": -float(cutpoints[0]), "size": 1.0} | shape
