"""Normal, binomial and Poisson rewards, given ``η``: their mean, logit or log rate."""

import math
from typing import Any

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import gammaln, logit, logsumexp

from pgm_bandits.base.arrays import Floats
from pgm_bandits.evidence.rows import Rows
from pgm_bandits.modelling.structure import Family

_NODES, _WEIGHTS = hermegauss(21)
_NEWTON_STEPS = 100
_MOST_EVENTS = 1e15  # that NumPy can draw


def expected(family: Family, eta: Floats) -> Floats:
    """The reward of one trial."""
    with np.errstate(over="ignore"):
        if family is Family.BINOMIAL:
            return 1 / (1 + np.exp(-eta))
        return np.exp(eta) if family is Family.POISSON else eta


def linked(family: Family, mean: Floats) -> Floats:
    """The inverse of `expected`, kept finite."""
    if family is Family.BINOMIAL:
        return logit(mean.clip(1e-300, 1 - 1e-16))
    return np.log(mean.clip(1e-300, 1e300)) if family is Family.POISSON else mean


def simulate(
    family: Family, mean: Floats, rows: Rows, noise: Any, rng: np.random.Generator
) -> Floats:
    """New rewards for the rows, from ``(S, n)`` expected rewards of one trial."""
    if family is Family.BINOMIAL:
        if (rows.trials == 1).all():  # ten times as fast
            return (rng.random(mean.shape) < mean).astype(float)
        return rng.binomial(rows.trials.astype(np.int64), mean).astype(float)
    if family is Family.POISSON:
        return rng.poisson((rows.trials * mean).clip(max=_MOST_EVENTS)).astype(float)
    return mean + noise * rng.standard_normal(mean.shape)


def log_density(family: Family, eta: Floats, rows: Rows, noise: Any = 1.0) -> Floats:
    """Of each row's reward. The rows run along the last axis of ``eta``."""
    y, n = rows.reward, rows.trials
    if family is Family.BINOMIAL:
        constant = gammaln(n + 1) - gammaln(y + 1) - gammaln(n - y + 1)
        return constant + y * eta - n * (eta.clip(0) + np.log1p(np.exp(-np.abs(eta))))
    if family is Family.POISSON:
        return y * (np.log(n) + eta) - n * np.exp(eta.clip(max=600)) - gammaln(y + 1)
    return -(((y - eta) / noise) ** 2) / 2 - np.log(math.sqrt(2 * math.pi) * noise)


def log_predictive(
    family: Family, mean: Floats, variance: Floats, rows: Rows, noise: Any
) -> Floats:
    """``log ∫ p(y | η) N(η; mean, variance) dη`` for each row.

    A total of many trials has a likelihood far narrower than the Gaussian, so the quadrature is
    laid over the peak of their product. It works in ``z = (η - mean) / sd``, since the sd may be 0.
    """
    if family is Family.NORMAL:
        return log_density(family, mean, rows, np.sqrt(variance + noise**2))
    sd, z = np.sqrt(variance), np.zeros(len(mean))
    for turn in range(_NEWTON_STEPS):
        rate = expected(family, (mean + sd * z).clip(max=600))
        slope = rate * (1 - rate) if family is Family.BINOMIAL else rate
        curvature = 1 + variance * rows.trials * slope
        step = (sd * (rows.reward - rows.trials * rate) - z) / curvature
        z += step / np.maximum(np.abs(step) * sd * (1 + turn / 50), 1.0)  # under a logit at a time
        if (step**2 * curvature).max() < 1e-4:
            break
    points = z + _NODES[:, None] / np.sqrt(curvature)
    terms = log_density(family, mean + sd * points, rows) - points**2 / 2
    terms += (np.log(_WEIGHTS) + _NODES**2 / 2)[:, None]
    return logsumexp(terms, axis=0) - np.log(2 * math.pi * curvature) / 2
