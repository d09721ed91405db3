"""The moments of a *tilted* distribution: a Gaussian times a binomial or Poisson likelihood."""

import math

import numpy as np

from pgm_bandits.base.jit import inline, kernel, reducing, unsigned
from pgm_bandits.engines.propagation import lanes

_NEGLIGIBLE = math.exp(-20.0)  # of the density at its peak
_MOST_POINTS = 20_000

# Grids of up to 80 points that span the same range, in the cavity's sds, and their weights.
_SPAN, _LANES, _FINEST = 13.6, 8, 10
_STEPS = _SPAN / _LANES / np.arange(1, _FINEST + 1)[:, None]
_GRIDS = _STEPS * (np.arange(_LANES * _FINEST) + 0.5) - _SPAN / 2
_WEIGHTS = _STEPS * np.exp(-_GRIDS * _GRIDS / 2) / math.sqrt(2 * math.pi)
# They err by under 1e-4, and mostly 1e-6, if the tilted mean and variance keep within these bounds.
_MOST_SHIFT, _LEAST_KEPT = 1.0, 0.3
_MOST_EVENTS = 64  # above which a cell seldom does


@kernel
def likelihood(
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
def potential(slope: float, precision: float, eta: float) -> tuple[float, float]:
    """The potential with this slope at ``eta``. The floor keeps its target within range."""
    precision = max(precision, 1e-9 * abs(slope), 1e-300)
    return precision, eta + slope / precision


@kernel
def _mode(is_poisson: bool, events: float, trials: float, mean: float, variance: float) -> float:
    """The tilted mode, by Newton's method inside a shrinking bracket."""
    low, high, eta, longest = -np.inf, np.inf, mean, 2.0
    for _ in range(200):
        _, slope, curvature = likelihood(is_poisson, events, trials, eta)
        slope, curvature = slope - (eta - mean) / variance, curvature + 1.0 / variance
        step = slope / curvature
        if step * slope < 1e-4 and abs(step) < 0.1:
            return eta + step
        low, high = (eta, high) if slope > 0.0 else (low, eta)
        if abs(step) > 0.9:  # outside Newton's range: gallop until bracketed, then bisect
            step, longest = math.copysign(longest, step), 2.0 * longest
        eta = eta + step if low < eta + step < high else (low + high) / 2.0
    return eta


@reducing
def _sums_on_grid(
    is_poisson: bool, events: float, trials: float, mean: float, sd: float, grid: int
) -> tuple[float, float, float, float, float, float]:
    """``Σ w L`` times ``1, z, z², z³, g, g z``, where the likelihood's log has slope ``g``."""
    mass = first = second = third = slopes = product = 0.0
    hits, misses = int(events), int(min(trials - events, 32.0))
    is_whole = not is_poisson and hits == events and misses == trials - events and trials < 32
    for i in range(unsigned(_LANES * (grid + 1))):
        z = _GRIDS[grid, i]
        odds = lanes.exp(mean + sd * z)
        miss = 1.0 if is_poisson else 1.0 / (1.0 + odds)
        if is_whole:  # which is quicker
            density = lanes.power(odds * miss, hits) * lanes.power(miss, misses)
        else:
            cost = odds if is_poisson else lanes.log(1.0 + odds)
            density = lanes.exp(events * (mean + sd * z) - trials * cost)
        density *= _WEIGHTS[grid, i]
        slope = density * (events - trials * odds * miss)
        mass, first, second = mass + density, first + density * z, second + density * z * z
        third, slopes, product = third + density * z * z * z, slopes + slope, product + slope * z
    return mass, first, second, third, slopes, product


@inline
def _matched(
    mass: float, first: float, second: float, third: float, slopes: float, product: float
) -> tuple[float, float, float, float, float]:
    """From such sums: the mean, variance and skew, and the slope's mean and minus its trend.

    By Stein's identity the matching potential is that regression of the log likelihood's slope on
    η, which subtracts no precisions.
    """
    first, slopes = first / mass, slopes / mass
    spread = second / mass - first * first
    skew = (third / mass - 3.0 * first * spread - first**3) / (spread * math.sqrt(spread))
    return first, spread, skew, slopes, (first * slopes - product / mass) / spread


@kernel
def tilt(
    is_poisson: bool, events: float, trials: float, mean: float, variance: float
) -> tuple[float, float, float, float]:
    """From the cavity: the log normaliser, the new precision and target, and the tilted skew.

    Most cells of a log have a few events, which hardly move the cavity. For those, a grid
    over the cavity itself will do, at half the cost.
    """
    sd, longest_step = math.sqrt(variance), 0.6 if is_poisson or trials > 2 else 1.0  # of η
    grid = sd * _SPAN / _LANES / longest_step
    if events < _MOST_EVENTS and 1e-3 < grid < _FINEST and abs(mean) < 10.0:
        sums = _sums_on_grid(is_poisson, events, trials, mean, sd, max(int(grid), 2))
        shift, kept, skew, slope, trend = _matched(*sums)
        if abs(shift) < _MOST_SHIFT and kept > _LEAST_KEPT and 1e-200 < sums[0] < 1e200:
            precision, target = potential(slope, trend / sd, mean + sd * shift)
            return math.log(sums[0]), precision, target, skew
    return _tilt_from_mode(is_poisson, events, trials, mean, variance)


@kernel
def _tilt_from_mode(
    is_poisson: bool, events: float, trials: float, mean: float, variance: float
) -> tuple[float, float, float, float]:
    """`tilt` for any cell.

    The trapezoid rule walks out from the tilted mode until the density is negligible, so it
    follows the long tail of an action with no clicks.
    """
    if variance < 1e-20:
        value, slope, curvature = likelihood(is_poisson, events, trials, mean)
        precision, target = potential(slope, curvature, mean)
        return value, precision, target, 0.0
    mode = _mode(is_poisson, events, trials, mean, variance)
    value, slope_at_mode, curvature = likelihood(is_poisson, events, trials, mode)
    peak = value - (mode - mean) ** 2 / (2.0 * variance)
    width = 1.0 / math.sqrt(curvature + 1.0 / variance)
    step = max(0.8 * width / math.sqrt(1.0 + 2.5 * width * width), width / 200.0)
    mass, first, second, third, slopes, product = 1.0, 0.0, 0.0, 0.0, 0.0, 0.0
    for direction in (-step, step):
        for i in range(1, _MOST_POINTS):
            t = i * direction
            value, slope, _ = likelihood(is_poisson, events, trials, mode + t)
            density = math.exp(value - (mode + t - mean) ** 2 / (2.0 * variance) - peak)
            if not density > _NEGLIGIBLE:
                break
            mass += density
            first += density * t
            second += density * t * t
            third += density * t * t * t
            slopes += density * (slope - slope_at_mode)
            product += density * (slope - slope_at_mode) * t
    shift, spread, skew, slope, trend = _matched(mass, first, second, third, slopes, product)
    if not spread > 0.0:
        trend, skew = curvature, 0.0
    precision, target = potential(slope_at_mode + slope, trend, mode + shift)
    log_mass = peak + math.log(mass * step / math.sqrt(2.0 * math.pi * variance))
    return log_mass, precision, target, skew
