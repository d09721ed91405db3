"""A mass matrix for NUTS that follows correlations at a cost linear in the dimension."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pgm_bandits.base.arrays import Floats

MAX_RANK = 32
LARGE = 2_000  # coordinates, among which a window of draws can no longer single out a direction
_ITERATIONS, _NUDGE = 3, 1e-4
_RIDGE = 1e-3  # keeps directions that the draws have not visited at their diagonal scale
_WORTHWHILE = 1.5  # a smaller ratio of variances is mostly noise, and more so with few draws


class Metric(NamedTuple):
    """The map ``u = scale * (v + basis @ (stretch * (basisᵀ v)))`` from whitened coordinates."""

    scale: Floats  # (D,)
    basis: Floats  # (D, r), with orthonormal or zero columns
    stretch: Floats  # (r,), each above -1

    def colour(self, v: Any) -> Any:
        """``v -> u``, on the last axis of a NumPy or JAX array."""
        return self.scale * (v + (v @ self.basis * self.stretch) @ self.basis.T)

    def whiten(self, u: Floats) -> Floats:
        """``u -> v``."""
        return self._unstretch(u / self.scale)

    def colour_gradient(self, gradient: Floats) -> Floats:
        """A gradient in ``v``, as a gradient in ``u``."""
        return self._unstretch(gradient) / self.scale

    def _unstretch(self, x: Floats) -> Floats:
        return x - (x @ self.basis * (self.stretch / (1 + self.stretch))) @ self.basis.T


def diagonal_metric(scale: Floats) -> Metric:
    """Its basis is zeros of full width, so that every metric has one shape and compiles once."""
    rank = min(len(scale), MAX_RANK)
    return Metric(scale, np.zeros((len(scale), rank)), np.zeros(rank))


def fit_metric(draws: Floats, gradients: Floats, previous: Metric) -> Metric:
    """Estimate the covariance ``Σ`` from ``(n, D)`` points and the log density's gradients there.

    ``Σ`` solves ``Σ cov(gradients) Σ = cov(draws)``. For a Gaussian that is exact wherever the
    points lie, so a handful of draws will do, even those of an earlier posterior.
    """
    with np.errstate(all="ignore"):
        scale = np.sqrt(draws.std(axis=0) / gradients.std(axis=0))
        known = np.isfinite(scale) & (np.ptp(draws, axis=0) > 0) & (np.ptp(gradients, axis=0) > 0)
    if not known.any():
        return previous
    metric = diagonal_metric(np.where(known, scale, previous.scale))
    x = known * (draws - draws.mean(axis=0)) / metric.scale
    g = known * (gradients - gradients.mean(axis=0)) * metric.scale
    # While one coordinate is still far from its mode, it drowns the correlations of the others.
    spread = np.where(known, x.std(axis=0), 1.0)
    if spread.max() > 100 * np.median(spread):
        return metric
    values, vectors = _spectrum(x, g)
    if len(values) > MAX_RANK:
        # A few wide directions, as between a well-observed leaf and its parent, inflate every
        # coordinate's scale. Take the scale from what is left without them.
        wide = vectors[:, np.argsort(-values)[: min(MAX_RANK, len(x) // 3, (values > 4).sum())]]
        rest_x, rest_g = (np.linalg.norm(a - a @ wide @ wide.T) for a in (x, g))
        if 0 < rest_x < rest_g / _WORTHWHILE:
            bulk = np.sqrt(rest_x / rest_g)
            metric = diagonal_metric(metric.scale * bulk)
            values, vectors = _spectrum(x / bulk, g * bulk)
    keep = np.argsort(-np.abs(np.log(values)))[: len(metric.stretch)]
    noise = _WORTHWHILE * (1 + min(len(scale) / len(draws), 1.0)) ** 2
    keep = keep[np.abs(np.log(values[keep])) > np.log(noise)]
    metric.basis[:, : len(keep)] = vectors[:, keep]
    metric.stretch[: len(keep)] = np.sqrt(values[keep]) - 1
    return metric


def probe_metric(
    draws: Floats, gradients: Floats, previous: Metric, gradient_at: Callable[[Floats], Floats]
) -> Metric:
    """For a `LARGE` model: the draws' own sds, less the directions that the data hold tightest.

    Those are found by subspace iteration on the curvature at the last draw, so no sampling noise
    blurs them. Gradients are those of the energy, and ``gradient_at`` is NaN off the support.
    """
    with np.errstate(all="ignore"):
        sd = draws.std(axis=0)
        scale = np.fmax(sd, np.sqrt(sd / gradients.std(axis=0)))
    is_known = np.isfinite(scale) & (np.ptp(draws, axis=0) > 0)
    if not is_known.any():
        return previous
    metric = diagonal_metric(scale := np.where(is_known, scale, previous.scale))
    images = np.random.default_rng(0).standard_normal(metric.basis.shape)
    for _ in range(_ITERATIONS):
        basis = np.linalg.qr(images)[0]
        moved = np.array([gradient_at(draws[-1] + _NUDGE * scale * each) for each in basis.T])
        images = ((moved - gradients[-1]) * scale / _NUDGE).T
        if not np.isfinite(images).all():
            return metric
    curvature, rotation = np.linalg.eigh(basis.T @ images + images.T @ basis)
    return Metric(scale, basis @ rotation, (curvature / 2).clip(1) ** -0.5 - 1)


def _spectrum(x: Floats, g: Floats) -> tuple[Floats, Floats]:
    """Eigenvalues and vectors of ``Σ`` within the span of the centred ``(n, D)`` samples.

    With ``X`` and ``G`` their covariances, ``Σ = G^-½ (G^½ X G^½)^½ G^-½``.
    """
    span = np.linalg.qr(np.concatenate([x, g]).T)[0]
    ridge = _RIDGE * np.eye(span.shape[1])
    cov_x, cov_g = ((a @ span).T @ (a @ span) / len(a) + ridge for a in (x, g))
    root, inverse_root = _power(cov_g, 0.5), _power(cov_g, -0.5)
    values, vectors = np.linalg.eigh(inverse_root @ _power(root @ cov_x @ root, 0.5) @ inverse_root)
    return values.clip(1e-12), span @ vectors


def _power(matrix: Floats, exponent: float) -> Floats:
    """Of a symmetric matrix, whose eigenvalues rounding may have made slightly negative."""
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * values.clip(1e-16 * values[-1]) ** exponent) @ vectors.T
