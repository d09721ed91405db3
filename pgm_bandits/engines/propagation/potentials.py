"""One potential: the Gaussian that stands in for a binomial or Poisson likelihood (EP's "site").

A potential is ``exp(-½ precision (target - η)²)``. The *cavity* is the posterior of ``η`` without
it, and the *tilted* distribution is the cavity times the true likelihood. EP picks the potential
that gives the posterior the tilted mean and variance.
"""

import math

import numpy as np

from pgm_bandits.base.arrays import Floats
from pgm_bandits.base.jit import inline, kernel

_NEGLIGIBLE = math.exp(-20.0)  # of the density at its peak
_MOST_MULTIPLIED = 64  # trials, up to which a power is quicker than a log and an exp
_MOST_POINTS = 20_000


@kernel
def _likelihood(
    is_poisson: bool, events: float, trials: float, eta: float
) -> tuple[float, float, float]:
    """The log likelihood without its constant, its slope, and minus its curvature."""
    if is_poisson:
        rate = trials * math.exp(min(eta, 400.0))
        return events * eta - rate, events - rate, rate
    # Work with the rarer outcome, whose probability keeps its digits.
    odds = math.exp(-abs(eta))
    chance = odds / (1.0 + odds)
    rare, sign = (events, 1.0) if eta < 0.0 else (trials - events, -1.0)
    value = -rare * abs(eta) - trials * math.log1p(odds)
    return value, sign * (rare - trials * chance), trials * chance * (1.0 - chance)


@kernel
def _potential(slope: float, precision: float, eta: float) -> tuple[float, float]:
    """The potential with this slope at ``eta``. The floor keeps its target within range."""
    precision = max(precision, 1e-9 * abs(slope), 1e-300)
    return precision, eta + slope / precision


@kernel
def _mode(is_poisson: bool, events: float, trials: float, mean: float, variance: float) -> float:
    """The tilted mode, by Newton's method inside a shrinking bracket."""
    low, high, eta, longest = -np.inf, np.inf, mean, 2.0
    for _ in range(200):
        _, slope, curvature = _likelihood(is_poisson, events, trials, eta)
        slope, curvature = slope - (eta - mean) / variance, curvature + 1.0 / variance
        step = slope / curvature
        if step * slope < 1e-4 and abs(step) < 0.1:
            return eta + step
        low, high = (eta, high) if slope > 0.0 else (low, eta)
        if abs(step) > 0.9:  # outside Newton's range: gallop until bracketed, then bisect
            step, longest = math.copysign(longest, step), 2.0 * longest
        eta = eta + step if low < eta + step < high else (low + high) / 2.0
    return eta


@inline
def _power(base: float, exponent: int) -> float:
    """By repeated squaring."""
    result = 1.0
    while exponent:
        result *= base if exponent & 1 else 1.0
        base, exponent = base * base, exponent >> 1
    return result


@kernel
def tilt(
    is_poisson: bool, events: float, trials: float, mean: float, variance: float
) -> tuple[float, float, float, float]:
    """From the cavity: the log normaliser, the new precision and target, and the tilted skew.

    The trapezoid rule walks out from the tilted mode until the density is negligible, so it
    follows the long tail of an action with no clicks. By Stein's identity the matching potential
    is the regression of the log likelihood's slope on η, which subtracts no precisions.
    """
    if variance < 1e-20:
        value, slope, curvature = _likelihood(is_poisson, events, trials, mean)
        precision, target = _potential(slope, curvature, mean)
        return value, precision, target, 0.0
    mode = _mode(is_poisson, events, trials, mean, variance)
    value, slope_at_mode, curvature = _likelihood(is_poisson, events, trials, mode)
    peak = value - (mode - mean) ** 2 / (2.0 * variance)
    width = 1.0 / math.sqrt(curvature + 1.0 / variance)
    step = max(0.8 * width / math.sqrt(1.0 + 2.5 * width * width), width / 200.0)
    mass, first, second, third, slopes, product = 1.0, 0.0, 0.0, 0.0, 0.0, 0.0
    # On an even grid the odds, and all of the density but its last factor, follow by products.
    is_few = not is_poisson and trials <= _MOST_MULTIPLIED and trials == int(trials)
    is_few &= trials * max(mode, 0.0) + 8.0 * events * math.sqrt(variance) < 500.0  # no overflow
    is_tame = abs(mode) + 8.0 * math.sqrt(variance) < 30.0 and (is_poisson or is_few)
    at_mode, bend = math.exp(min(mode, 30.0)), math.exp(-step * step / variance)
    for direction in (-step, step):
        odds, growth, gaussian = at_mode, math.exp(direction), 1.0
        linear = direction * (events - (mode - mean + direction / 2.0) / variance)
        ratio = math.exp(min(linear, 700.0))
        for i in range(1, _MOST_POINTS):
            t = i * direction
            odds, gaussian, ratio = odds * growth, gaussian * ratio, ratio * bend
            if is_tame and is_few:
                share = 1.0 / (1.0 + odds)
                slope = events * share - (trials - events) * odds * share
                density = gaussian * _power((1.0 + at_mode) * share, int(trials))
            elif is_tame:
                slope = events - trials * odds
                quadratic = t * (t + 2.0 * (mode - mean)) / (2.0 * variance)
                density = math.exp(events * t - trials * (odds - at_mode) - quadratic)
            else:
                value, slope, _ = _likelihood(is_poisson, events, trials, mode + t)
                density = math.exp(value - (mode + t - mean) ** 2 / (2.0 * variance) - peak)
            if not density > _NEGLIGIBLE:
                break
            mass += density
            first += density * t
            second += density * t * t
            third += density * t * t * t
            slopes += density * (slope - slope_at_mode)
            product += density * (slope - slope_at_mode) * t
    first, slopes = first / mass, slopes / mass
    spread, skew = second / mass - first * first, 0.0
    if spread > 0.0:
        curvature = (first * slopes - product / mass) / spread
        skew = (third / mass - 3.0 * first * spread - first**3) / spread**1.5
    precision, target = _potential(slope_at_mode + slopes, curvature, mode + first)
    log_mass = peak + math.log(mass * step / math.sqrt(2.0 * math.pi * variance))
    return log_mass, precision, target, skew


@kernel
def refresh(
    is_poisson: bool,
    events: float,
    trials: float,
    offset: float,
    mean: float,
    variance: float,
    precision: float,
    target: float,
) -> tuple[float, float, float, float]:
    """A potential's new precision and target, its correction to the log evidence, and η's skew.

    ``mean`` and ``variance`` are the posterior's with the old potential in it. They and the
    targets are centred on ``offset``.
    """
    kept = max(1.0 - precision * variance, 1e-13)
    cavity_mean, cavity_variance = (
        mean + (mean - target) * precision * variance / kept,
        variance / kept,
    )
    log_mass, new_precision, new_target, skew = tilt(
        is_poisson, events, trials, offset + cavity_mean, cavity_variance
    )
    log_potential_mass = (math.log(kept) - precision * (target - mean) ** 2 / kept) / 2.0
    return new_precision, new_target - offset, log_mass - log_potential_mass, skew


@kernel
def newton_step(is_poisson: bool, counts: Floats, eta: Floats, potentials: Floats) -> None:
    """Set every potential to the likelihood's quadratic expansion about the centred ``eta``.

    A row of ``counts`` is events, trials and offset. One of ``potentials`` is precision, target
    and skew.
    """
    for i in range(len(eta)):
        _, slope, curvature = _likelihood(
            is_poisson, counts[i, 0], counts[i, 1], counts[i, 2] + eta[i]
        )
        potentials[i, 0], potentials[i, 1] = _potential(slope, curvature, eta[i])


@kernel
def sweep(
    is_poisson: bool,
    counts: Floats,
    mean: Floats,
    variance: Floats,
    potentials: Floats,
    damping: float,
) -> float:
    """Move every potential part of the way to its refreshed value, all from the same posterior.

    Returns the old potentials' total correction to the log evidence.
    """
    total = 0.0
    for i in range(len(mean)):
        old_precision, old_target = potentials[i, 0], potentials[i, 1]
        precision, target, correction, potentials[i, 2] = refresh(
            is_poisson, counts[i, 0], counts[i, 1], counts[i, 2],
            mean[i], variance[i], old_precision, old_target,
        )  # fmt: skip
        potentials[i, 0] = damping * precision + (1.0 - damping) * old_precision
        potentials[i, 1] = (
            old_target + (target - old_target) * damping * precision / potentials[i, 0]
        )
        total += correction
    return total


@kernel
def largest_move(mean: Floats, variance: Floats, old_mean: Floats, old_variance: Floats) -> float:
    """Of any mean or sd, in sds. NaN if any is."""
    most = 0.0
    for i in range(len(mean)):
        sd = math.sqrt(variance[i])
        move = max(abs(mean[i] - old_mean[i]), abs(sd - math.sqrt(old_variance[i]))) / (sd + 1e-9)
        if math.isnan(move + sd):
            return math.nan
        most = max(most, move)
    return most
