"""The moments of a *tilted* distribution: a Gaussian, the *cavity*, times any family's likelihood.

``code`` is `Family.code`. ``lines`` are the ``(m, 3)`` rows of one cell: each a reward as the
family pools it, its trials, and its weight.
"""

import math

import numpy as np

from pgm_bandits.base.arrays import Floats
from pgm_bandits.base.jit import call, inline, inline_reducing, kernel, unsigned

Code = tuple[int, int]
Sums = tuple[float, float, float, float, float, float]

_NEGLIGIBLE, _SLIGHT = math.exp(-20.0), math.exp(-11.0)  # of the density at its peak
_MOST_POINTS = 20_000

# Grids of up to 80 points that span the same range, in the cavity's sds, and their weights.
_SPAN, _LANES, _FINEST = 13.6, 8, 10
_STEPS = _SPAN / _LANES / np.arange(1, _FINEST + 1)[:, None]
GRIDS = _STEPS * (np.arange(_LANES * _FINEST) + 0.5) - _SPAN / 2
_WEIGHTS = _STEPS * np.exp(-GRIDS * GRIDS / 2) / math.sqrt(2 * math.pi)
# They err by under 1e-4, and mostly 1e-6, if the tilted mean and variance keep within these bounds.
_MOST_SHIFT, _LEAST_KEPT = 1.0, 0.3
_MOST_EVENTS = 64  # above which a cell seldom does


@inline
def likelihood(code: Code, own: Floats, lines: Floats, eta: float) -> tuple[float, float, float]:
    """`Family.likelihood`, summed over a cell's lines."""
    value = slope = curvature = 0.0
    for i in range(len(lines)):
        one, weight = call(code[0], 3, lines[i, 0], lines[i, 1], own, eta), lines[i, 2]
        value, slope = value + weight * one[0], slope + weight * one[1]
        curvature += weight * one[2]
    return value, slope, curvature


@kernel
def potential(slope: float, precision: float, eta: float) -> tuple[float, float]:
    """The potential with this slope at ``eta``. The floor keeps its target within range."""
    precision = max(precision, 1e-9 * abs(slope), 1e-300)
    return precision, eta + slope / precision


@kernel
def _mode(code: Code, own: Floats, lines: Floats, mean: float, variance: float) -> float:
    """The tilted mode, by Newton's method inside a shrinking bracket."""
    low, high, eta, longest = -np.inf, np.inf, mean, 2.0
    for _ in range(200):
        _, slope, curvature = likelihood(code, own, lines, eta)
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
def grid_for(events: float, mean: float, sd: float, longest_step: float) -> tuple[int, int]:
    """For a family's ``on_grid``: a row of ``GRIDS``, and its points, or 0 where none will do.

    Most cells of a log have a few events, which hardly move the cavity. For those, a grid over the
    cavity itself will do, at half the cost of `_tilt_from_mode`.
    """
    grid = sd * _SPAN / _LANES / longest_step
    if events < _MOST_EVENTS and 1e-3 < grid < _FINEST and abs(mean) < 10.0:
        return max(int(grid), 2), unsigned(_LANES * (max(int(grid), 2) + 1))
    return 0, unsigned(0)


@inline_reducing
def sums_on_grid(sums: Sums, grid: int, i: int, density: float, slope: float) -> Sums:
    """Add a point to ``Σ w L`` times ``1, z, z², z³, g, g z``, where ``log L`` has slope ``g``."""
    z, w = GRIDS[grid, i], density * _WEIGHTS[grid, i]
    mass, first, second, third, slopes, product = sums
    return (
        mass + w, first + w * z, second + w * z * z, third + w * z * z * z,
        slopes + w * slope, product + w * slope * z,
    )  # fmt: skip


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
    code: Code, own: Floats, lines: Floats, mean: float, variance: float
) -> tuple[float, float, float, float]:
    """From the cavity: the log normaliser, the new precision and target, and the tilted skew."""
    if code[1]:  # such a family keeps totals, so a cell is one line
        sd, weight = math.sqrt(variance), lines[0, 2]
        sums = call(code[1], 6, weight * lines[0, 0], weight * lines[0, 1], mean, sd)
        shift, kept, skew, slope, trend = _matched(*sums)
        if abs(shift) < _MOST_SHIFT and kept > _LEAST_KEPT and 1e-200 < sums[0] < 1e200:
            precision, target = potential(slope, trend / sd, mean + sd * shift)
            return math.log(sums[0]), precision, target, skew
    return _tilt_from_mode(code, own, lines, mean, variance)


@kernel
def _tilt_from_mode(
    code: Code, own: Floats, lines: Floats, mean: float, variance: float
) -> tuple[float, float, float, float]:
    """`tilt` for any cell.

    The trapezoid rule walks out from the tilted mode until the density is negligible, so it
    follows the long tail of an action with no clicks.
    """
    if variance < 1e-20:
        value, slope, curvature = likelihood(code, own, lines, mean)
        precision, target = potential(slope, curvature, mean)
        return value, precision, target, 0.0
    mode = _mode(code, own, lines, mean, variance)
    value, slope_at_mode, curvature = likelihood(code, own, lines, mode)
    peak = value - (mode - mean) ** 2 / (2.0 * variance)
    width = 1.0 / math.sqrt(curvature + 1.0 / variance)
    # Totals are one line, and can afford 17 points or more. Other cells get by on 11.
    spacing, negligible = (0.8, _NEGLIGIBLE) if code[1] else (1.1, _SLIGHT)
    step = max(spacing * width / math.sqrt(1.0 + 2.5 * width * width), width / 200.0)
    mass, first, second, third, slopes, product = 1.0, 0.0, 0.0, 0.0, 0.0, 0.0
    for direction in (-step, step):
        for i in range(1, _MOST_POINTS):
            t = i * direction
            value, slope, _ = likelihood(code, own, lines, mode + t)
            density = math.exp(value - (mode + t - mean) ** 2 / (2.0 * variance) - peak)
            if not density > negligible:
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


@kernel
def log_masses(code: Code, own: Floats, lines: Floats, mean: Floats, variance: Floats) -> Floats:
    """`tilt`'s log normaliser for each line by itself."""
    out = np.empty(len(lines))
    for i in range(len(lines)):
        out[i] = tilt(code, own, lines[i : i + 1], mean[i], variance[i])[0]
    return out


@kernel
def terms(code: Code, own: Floats, y: Floats, n: Floats, eta: Floats) -> Floats:
    """`Family.likelihood` of ``(m,)`` rows under ``(S, m)`` values of η, as ``(3, S, m)``."""
    out = np.empty((3, *eta.shape))
    for s in range(len(eta)):
        for i in range(len(y)):
            out[0, s, i], out[1, s, i], out[2, s, i] = call(code[0], 3, y[i], n[i], own, eta[s, i])
    return out
