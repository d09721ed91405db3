"""One potential: the Gaussian that stands in for a cell's likelihood (EP's "site").

A potential is ``exp(-½ precision (target - η)²)``. The *cavity* is the posterior of ``η`` without
it, and the *tilted* distribution is the cavity times the true likelihood. EP picks the potential
that gives the posterior the tilted mean and variance. ``code``, ``own`` and ``lines`` are
those of ``families/tilting.py``, and cell ``i``'s lines start at ``first[i]``.
"""

import math

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.base.jit import brief, inline, kernel
from pgm_bandits.families.tilting import Code, likelihood, potential, tilt


@inline
def _cavity(mean: float, variance: float, precision: float, target: float) -> tuple[float, float]:
    """The mean and variance that a posterior has without one of its potentials."""
    widening = 1.0 / max(1.0 - precision * variance, 1e-13)
    return mean + (mean - target) * precision * variance * widening, variance * widening


@inline
def _log_mass(mean: float, variance: float, precision: float, target: float) -> float:
    """The log of a potential's average over a cavity."""
    widening = 1.0 + precision * variance
    return -(math.log(widening) + precision * (target - mean) ** 2 / widening) / 2.0


@brief
def refresh(
    code: Code, own: Floats, y: float, trials: float, weight: float, offset: float,
    mean: float, variance: float, precision: float, target: float,
) -> tuple[float, float]:  # fmt: skip
    """The new precision and target of a potential that stands for one line.

    ``mean`` and ``variance`` are the posterior's with the old potential in it. They and the
    targets are centred on ``offset``.
    """
    mean, variance = _cavity(mean, variance, precision, target)
    line = np.empty((1, 3))
    line[0, 0], line[0, 1], line[0, 2] = y, trials, weight
    _, precision, target, _ = tilt(code, own, line, offset + mean, variance)
    return precision, target - offset


@kernel
def newton_step(
    code: Code,
    own: Floats,
    first: Ints,
    lines: Floats,
    offset: Floats,
    eta: Floats,
    potentials: Floats,
) -> None:
    """Set every potential to the likelihood's quadratic expansion about the centred ``eta``.

    A row of ``potentials`` is precision, target and skew.
    """
    for i in range(len(eta)):
        _, slope, curvature = likelihood(
            code, own, lines[first[i] : first[i + 1]], offset[i] + eta[i]
        )
        potentials[i, 0], potentials[i, 1] = potential(slope, curvature, eta[i])


@kernel
def sweep(
    code: Code, own: Floats, first: Ints, lines: Floats, offsets: Floats,
    means: Floats, variances: Floats, potentials: Floats, damping: float,
) -> tuple[float, float]:  # fmt: skip
    """Move every potential part of the way to its refreshed value, all from the same posterior.

    Returns ``Σ log(likelihood's mass / potential's mass)`` over the cavities, for the old
    potentials and for the new. The log evidence is that plus the potentials' own.
    """
    old_total = total = 0.0
    for i in range(len(means)):
        cell, offset = lines[first[i] : first[i + 1]], offsets[i]
        old_precision, old_target = potentials[i, 0], potentials[i, 1]
        mean, variance = _cavity(means[i], variances[i], old_precision, old_target)
        log_mass, wanted, target, skew = tilt(code, own, cell, offset + mean, variance)
        precision = damping * wanted + (1.0 - damping) * old_precision
        target = old_target + (target - offset - old_target) * damping * wanted / precision
        potentials[i, 0], potentials[i, 1], potentials[i, 2] = precision, target, skew
        old_total += log_mass - _log_mass(mean, variance, old_precision, old_target)
        total += log_mass - _log_mass(mean, variance, precision, target)
    return old_total, total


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
