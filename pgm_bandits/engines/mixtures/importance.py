"""Adaptive importance sampling over a few unknown scales.

The first proposal is the Laplace approximation, and the second has the moments of the draws so far.
While too few are effective, as along a curved ridge, or one outweighs many, another is added
around the heaviest draw.
Every draw is kept, and weighed against the mixture of all the proposals.

A scale ``σ`` is sampled as ``v = log(1 + √(σ / σ_mode))``. That is like a square root near zero,
where it makes the posterior nearly symmetric, and like a log far out, where it tames heavy tails.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgm_bandits.base.arrays import Floats
from pgm_bandits.engines.mixtures.mixture import effective_size, normalise
from pgm_bandits.engines.mixtures.peak import Density, Peak, curvature

_WIDTH = 0.6  # a logistic of this scale has an sd of 1.09, and tails heavier than a normal's
_WIDE, _MANY = 0.05, 4  # an sd of v, and how many such scales compound the misfit of a proposal
_KNOTS = np.array([0.2, 0.5, 0.72, 0.95])  # of v: 0.05, 0.4, 1.1 and 2.5 times the scale's mode
_NEARLY_NORMAL = 0.75  # the share of draws that are effective
_LUMP, _LUMP_DRAWS, _CAREFUL = 0.025, 8, 200  # a weight, in draws too; the size that heeds one
_ENOUGH = 48  # stratified and mirrored draws of such a density


class Weighted(NamedTuple):
    """``S`` weighted draws of the ``H`` scales."""

    u: Floats  # (S, H)
    weight: Floats  # (S,), positive and summing to 1
    log_density: Floats  # (S,)
    log_mass: float  # the log of the density's integral


class _Proposal(NamedTuple):
    """``mean + factor z``, for independent logistic ``z``."""

    mean: Floats
    factor: Floats
    size: int

    def draw(self, rng: np.random.Generator) -> Floats:
        """A Latin hypercube, and its mirror image."""
        shape = (len(self.mean), self.size // 2)
        strata = rng.permuted(np.broadcast_to(np.arange(shape[1]), shape), axis=1)
        p = ((strata + rng.random(shape)) / shape[1]).clip(1e-12, 1 - 1e-12)
        steps = (self.factor @ np.log(p / (1 - p))).T
        return self.mean + np.concatenate([steps, -steps])

    def log_rate(self, v: Floats) -> Floats:
        """The log of its density times its size."""
        z = np.abs(np.linalg.inv(self.factor) @ (v - self.mean).T)
        log_volume = np.linalg.slogdet(self.factor)[1]
        spread = z.sum(axis=0) + 2 * np.log((1 + np.exp(-z)).prod(axis=0))
        return np.log(self.size) - log_volume - spread


class _Sampler:
    def __init__(
        self, density: Density, mode: Floats, is_log: NDArray[np.bool_], rng: np.random.Generator
    ) -> None:
        self._density, self._mode, self._is_log, self._rng = density, mode, is_log, rng
        self._proposals: list[_Proposal] = []
        self.u, self.v = np.empty((2, 0, len(mode)))
        self.log_density, self._log_target, self._log_rate = np.empty((3, 0))

    @property
    def log_weight(self) -> Floats:
        return self._log_target - self._log_rate

    def around(self, u: Floats, precision: Floats) -> tuple[Floats, Floats]:
        """The mean and covariance of ``v``, for a normal around ``u``."""
        v = np.where(self._is_log, np.logaddexp(0.0, (u - self._mode) / 2), u)
        slope = np.where(self._is_log, -np.expm1(-np.abs(v)) / 2, 1.0)
        return v, np.linalg.inv(precision) * np.outer(slope, slope)

    def along_axes(self, mean: Floats, covariance: Floats) -> tuple[Floats, Floats]:
        """The mode's moments, corrected for the shape of each scale that the data leave wide.

        Such a scale's density stays high all the way to 0, which its curvature cannot tell.
        """
        sd = np.diag(np.linalg.inv(covariance)) ** -0.5  # given the other scales
        wide = np.flatnonzero(self._is_log & (sd > _WIDE))
        if len(wide) < _MANY:
            return mean, covariance
        u = np.tile(self._mode, (len(wide), len(_KNOTS), 1))
        roots = np.log(np.expm1(_KNOTS))
        u[np.arange(len(wide)), :, wide] += 2 * roots
        values = self._density(u.reshape(-1, len(mean))).reshape(u.shape[:2])
        if not np.isfinite(values).all():
            return mean, covariance
        # Less the log v that the change of variable brings, a half-normal is about linear in v⁴.
        smooth = values + _KNOTS - roots - np.log(_KNOTS)
        grid, mean, stretch = np.linspace(0.01, 1.2, 60), mean.copy(), np.ones(len(mean))
        for j, heights in zip(wide, smooth, strict=True):
            fall = min(heights[-1] - heights[-2], 0.0) / (_KNOTS[-1] ** 4 - _KNOTS[-2] ** 4)
            beyond = fall * (grid**4 - _KNOTS[-1] ** 4).clip(0)
            weight = normalise(np.interp(grid**4, _KNOTS**4, heights) + beyond + np.log(grid))
            mean[j] = weight @ grid
            stretch[j] = max(np.sqrt(weight @ (grid - mean[j]) ** 2) / sd[j], 1.0)
        return mean, covariance * np.outer(stretch, stretch)

    def add(self, mean: Floats, covariance: Floats, count: int) -> None:
        # The symmetric root of the correlations keeps each logistic near its own axis.
        sd = np.sqrt(covariance.diagonal())
        sizes, axes = np.linalg.eigh(covariance / np.outer(sd, sd))
        factor = _WIDTH * sd[:, None] * (axes * np.sqrt(sizes.clip(1e-12))) @ axes.T
        self._proposals.append(proposal := _Proposal(mean, factor, count + count % 2))
        v = proposal.draw(self._rng)
        v = v[(v[:, self._is_log] > 0).all(axis=1)]
        u, logs = v.copy(), v[:, self._is_log]
        roots = np.log(np.expm1(logs))
        u[:, self._is_log] = self._mode[self._is_log] + 2 * roots
        values = self._density(u) if len(u) else np.empty(0)
        log_slope, kept = (np.log(2) + logs - roots).sum(axis=1), np.isfinite(values)
        rates = np.logaddexp.reduce([each.log_rate(v[kept]) for each in self._proposals])
        self._log_rate = np.append(np.logaddexp(self._log_rate, proposal.log_rate(self.v)), rates)
        self._log_target = np.append(self._log_target, (values + log_slope)[kept])
        self.log_density = np.append(self.log_density, values[kept])
        self.u, self.v = np.concatenate([self.u, u[kept]]), np.concatenate([self.v, v[kept]])

    def matched(self, mean: Floats, covariance: Floats) -> tuple[Floats, Floats]:
        """The draws' moments, shrunk to the given ones as far as few draws deserve."""
        weight = normalise(self.log_weight)
        centre, effective = weight @ self.v, effective_size(weight)
        ours = (self.v - centre).T * weight @ (self.v - centre)
        trust = effective / (effective + 2 * len(mean))
        stretch = np.sqrt(1 + trust * (ours.diagonal() / covariance.diagonal() - 1))
        trust_in_all = effective / (effective + 2 * len(mean) ** 2)
        simple = covariance * np.outer(stretch, stretch)
        return mean + trust * (centre - mean), simple + trust_in_all * (ours - simple)


def importance_sample(
    density: Density,
    peak: Peak,
    is_log: NDArray[np.bool_],
    size: int,
    wanted: float,
    repairs: int,
    rng: np.random.Generator,
    is_costly: bool = False,
) -> Weighted | None:
    """About ``size`` draws, or up to ``repairs`` batches more until ``wanted`` are effective.

    A costly density gets fewer draws if the first show it to be nearly normal, as much data does.
    None if the density failed at all of them.
    """
    sampler = _Sampler(density, peak.u, is_log, rng)
    moments = sampler.along_axes(*sampler.around(peak.u, peak.precision))
    first = min(size, max(size // 4, 8 * len(is_log), 32))
    sampler.add(*moments, first)
    if not len(sampler.u):
        return None
    if is_costly and effective_size(normalise(sampler.log_weight)) >= _NEARLY_NORMAL * first:
        size = min(size, max(first, _ENOUGH))
        wanted = min(wanted, _NEARLY_NORMAL * size)
    if size > first:
        sampler.add(*(moments := sampler.matched(*moments)), size - first)
    for repair in range(repairs):
        weight = normalise(sampler.log_weight)
        # One heavy draw in a tail hardly lowers the effective size, yet widens every interval.
        has_lump = weight.max() > max(_LUMP, _LUMP_DRAWS / len(weight)) and repair < 2
        if effective_size(weight) >= wanted and (is_costly or size < _CAREFUL or not has_lump):
            break
        heaviest = sampler.u[weight.argmax()]
        local = curvature(density, heaviest, peak.spacing) if repair % 3 != 2 else None
        if local is None:
            sampler.add(*(moments := sampler.matched(*moments)), size // 2)
            continue
        mean, covariance = sampler.around(heaviest, local[2])
        precision = np.linalg.inv(covariance) + np.linalg.inv(sampler.matched(*moments)[1]) / 2
        sampler.add(mean, np.linalg.inv(precision), size // 2)
    log_weight = sampler.log_weight
    log_mass = float(np.logaddexp.reduce(log_weight))
    return Weighted(sampler.u, normalise(log_weight).clip(1e-300), sampler.log_density, log_mass)
