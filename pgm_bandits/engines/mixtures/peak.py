"""The mode of a density of a few scales, and its curvature, by Newton's method on differences.

A density takes a batch of points, ``(S, H)``, and gives -inf wherever it fails.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pgm_bandits.base.arrays import Floats

Density = Callable[[Floats], Floats]

_MOST_STEPS = 80
_LONGEST = 1.5  # of a step, before the search along it
_WIDEST = 2.0  # sd that a direction is given, however flat
_NEAR = 20.0  # nats below the mode, where the cross terms of the curvature begin to pay


class Peak(NamedTuple):
    """The Laplace approximation ``N(u, precision⁻¹)``."""

    u: Floats  # (H,)
    precision: Floats  # (H, H), positive definite
    spacing: Floats  # (H,): about one conditional sd, so that differences outweigh any noise


def stencil_size(n_scales: int) -> int:
    return 1 + n_scales * (n_scales + 3) // 2


def find_peak(density: Density, start: Floats, spacing: Floats | None = None) -> Peak | None:
    """None if the density fails around ``start``. Give ``spacing`` if that is near the mode."""
    is_near, u = spacing is not None, start
    spacing = np.full(len(u), 0.1) if spacing is None else spacing
    peak = None
    for iteration in range(_MOST_STEPS):
        if (found := curvature(density, u, spacing, is_near)) is None:
            if spacing.max() < 1e-4:
                break
            spacing = spacing / 10
            continue
        value, gradient, precision = found
        tried, spacing = spacing, np.clip(precision.diagonal() ** -0.5, 1e-6, 0.4)
        step = np.linalg.solve(precision, gradient).astype(float)
        gain, is_resolved = float(step @ gradient / 2), (tried < 4 * spacing).all()
        if is_near and is_resolved and gain < 0.5 + 0.1 * len(u):
            return Peak(u + step.clip(-0.5, 0.5), precision, spacing)
        peak = Peak(u, precision, spacing)
        longest = np.abs(step).max()
        step = step / max(1.0, longest / _LONGEST) if is_near else step.clip(-_LONGEST, _LONGEST)
        if (better := _search(density, u, value, step, gain >= _NEAR)) is not None:
            u = better
        elif is_near and is_resolved:
            break
        else:
            is_near = True
        is_near |= gain < _NEAR or iteration > 5
    return peak


def _search(density: Density, u: Floats, value: float, step: Floats, is_far: bool) -> Floats | None:
    """A point along ``step`` whose density is above ``value``, if one is found.

    Far from the mode a scale's density is exponential, where Newton's steps fall short. Longer
    ones are tried only while they gain, since EP is slow at scales that the data rule out.
    """
    best = None
    for multiple in (1.0, 2.0, 5.0) if is_far else (1.0,):
        if not (found := density((u + multiple * step)[None])[0]) > value:
            break
        best, value = u + multiple * step, found
    if best is not None:
        return best
    candidates = u + np.outer((0.3, 0.05) if is_far else (0.4, 0.1, 0.02), step)
    values = density(candidates)
    return candidates[values.argmax()] if values.max() > value else None


def curvature(
    density: Density, u: Floats, spacing: Floats, has_cross_terms: bool = True
) -> tuple[float, Floats, Floats] | None:
    """The log density at ``u``, its gradient, and a positive definite form of minus its Hessian."""
    size, moves = len(u), np.diag(spacing)
    i, j = np.nonzero(np.tri(size, k=-1) * has_cross_terms)
    values = density(u + np.concatenate([np.zeros((1, size)), moves, -moves, moves[i] + moves[j]]))
    if not np.isfinite(values).all():
        return None
    rises = values[1:] - values[0]
    up, down, both = rises[:size], rises[size : 2 * size], rises[2 * size :]
    bend = np.diag(-up - down)
    bend[i, j] = bend[j, i] = up[i] + up[j] - both
    # In units of the spacing the directions are alike, so none hides in the others' rounding.
    sizes, axes = np.linalg.eigh(bend)
    precision = (axes * np.abs(sizes)) @ axes.T / np.outer(spacing, spacing)
    return values[0], (up - down) / (2 * spacing), precision + np.eye(size) / _WIDEST**2
