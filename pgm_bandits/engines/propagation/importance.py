"""Adaptive importance sampling over a few unknown scales.

Each round fits a Student-t proposal to the last round's weighted draws, and draws from it with
scrambled Sobol points. It works on the square roots of the scales, where a posterior that reaches
down to zero is still nearly symmetric.
"""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy import special, stats

from pgm_bandits.base.arrays import Floats
from pgm_bandits.base.errors import FitError
from pgm_bandits.engines.mixtures.mixture import effective_size, normalise

Extra = TypeVar("Extra")

_DEGREES = 5  # of freedom of the proposal
_MOST_ROUNDS = 25
_ADAPTED_SHARE = 0.3  # of a round's draws that must be effective before the proposal is trusted


class Sample(NamedTuple, Generic[Extra]):
    u: Floats  # (S, H)
    weight: Floats  # (S,), positive and summing to 1
    extras: list[Extra]
    log_mass: float  # the log of the target's integral


def importance_sample(
    target: Callable[[Floats], tuple[float, Extra] | None],
    start: Floats,
    start_weight: Floats,
    is_log: NDArray[np.bool_],
    *,
    draws: int,
    final_draws: int,
    rng: np.random.Generator,
) -> Sample[Extra]:
    """Sample from ``target``, which gives a log density and a by-product, or None on failure.

    Rounds of ``draws`` adapt the proposal, starting from the weighted points ``start``. If
    ``final_draws`` is more, one last round of that size gives the result.
    """
    mean, covariance = _weighted_moments(_to_root(start, is_log), start_weight)
    covariance += 1e-6 * np.diag(np.diag(covariance)) + 1e-12 * np.eye(len(mean))
    for round_ in range(_MOST_ROUNDS):
        sample = _round(target, mean, covariance, is_log, draws, rng)
        mean, covariance = _adapt(
            _to_root(sample.u, is_log), sample.weight, mean, covariance, draws
        )
        # In many dimensions the share is out of reach, so the bar sinks as the rounds go by.
        if effective_size(sample.weight) >= _ADAPTED_SHARE * draws * 0.96**round_:
            break
    if final_draws > draws:
        return _round(target, mean, covariance, is_log, final_draws, rng)
    return sample


def _round(
    target: Callable[[Floats], tuple[float, Extra] | None],
    mean: Floats,
    covariance: Floats,
    is_log: NDArray[np.bool_],
    n: int,
    rng: np.random.Generator,
) -> Sample[Extra]:
    points = stats.qmc.Sobol(len(mean) + 1, rng=rng).random_base2(int(np.ceil(np.log2(n))))[:n]
    points = points.clip(1e-9, 1 - 1e-9)
    radius = np.sqrt(_DEGREES / special.chdtri(_DEGREES, points[:, :1]))
    standard, factor = special.ndtri(points[:, 1:]) * radius, np.linalg.cholesky(covariance)
    roots = mean + standard @ factor.T
    log_proposal = stats.multivariate_t(np.zeros(len(mean)), df=_DEGREES).logpdf(standard)
    log_proposal = np.atleast_1d(log_proposal) - np.log(np.diag(factor)).sum()

    found, log_weights, extras = [], [], []
    for root, log_density in zip(roots, log_proposal, strict=True):
        if (root[is_log] <= 0).any():
            continue
        u = root.copy()
        u[is_log] = 2 * np.log(root[is_log])
        if (result := target(u)) is not None:
            found.append(u)
            log_weights.append(result[0] + np.log(2 / root[is_log]).sum() - log_density)
            extras.append(result[1])
    if not found:
        raise FitError(
            "EP converged at no value of the scales; give them narrower priors, "
            'or compile with method="nuts"'
        )
    weight = normalise(np.array(log_weights)).clip(1e-300)
    log_mass = float(special.logsumexp(log_weights) - np.log(n))
    return Sample(np.array(found), weight, extras, log_mass)


def _adapt(
    roots: Floats, weight: Floats, mean: Floats, covariance: Floats, draws: int
) -> tuple[Floats, Floats]:
    """The next proposal. Flattening the weights keeps it from collapsing on a few draws."""
    wanted = min(max(draws / 6, 2 * len(mean)), len(weight) / 2)
    while effective_size(weight) < wanted:
        weight = weight**0.8
    new_mean, new_covariance = _weighted_moments(roots, weight / weight.sum())
    # Few draws misjudge the correlations, and the spread along the way still to be travelled.
    doubt = len(mean) / (len(mean) + effective_size(weight))
    travelled = np.outer(new_mean - mean, new_mean - mean)
    fallback = np.diag(np.diag(new_covariance)) + travelled + 0.05 * covariance
    return new_mean, (1 - doubt) * new_covariance + doubt * fallback


def _weighted_moments(points: Floats, weight: Floats) -> tuple[Floats, Floats]:
    mean = weight @ points
    return mean, (points - mean).T * weight @ (points - mean)


def _to_root(u: Floats, is_log: NDArray[np.bool_]) -> Floats:
    roots = u.copy()
    roots[:, is_log] = np.exp(u[:, is_log] / 2)
    return roots
