"""Drawing the local scales, given a draw of the Gaussian part.

A local scale ``λ`` multiplies ``n`` normal values: steps of the tree, or rewards' errors. With
those held fixed, and ``Q`` the sum of their squares at ``λ = 1``, the scales are independent:

    log p(v | rest) = log prior(v) - n log |λ(v)| - Q / (2 λ(v)²)

Arrays hold a row for each of the ``L`` scales, and a column for each of ``C`` chains.
"""

import math
from typing import NamedTuple

import numpy as np

from pgm_bandits.base.arrays import Floats
from pgm_bandits.base.jit import kernel
from pgm_bandits.gaussian import random
from pgm_bandits.modelling.scales import Block, LocalLaw

_WIDTH = 6.0  # of a slice's first bracket; v is mostly the log of a scale or of its square
_SHRINKS = 7  # and more where many values narrow the density; then a scale stays where it is
_PROBES = np.r_[0.0, 1.0, -1.0, np.linspace(-30, 30, 240)]
_GAMMA_WORK, _SLICE_WORK = 25.0, 150.0  # for each scale


class _Gamma(NamedTuple):
    """``g = 1 / λ²`` has a gamma prior, as under Student's t, and ``log g = origin + slope v``."""

    shape: float
    rate: float
    origin: float
    slope: float


class LocalSampler:
    """Draws by the gamma law where that is conjugate, and otherwise takes a step of slicing."""

    def __init__(self, law: LocalLaw) -> None:
        self._blocks = [(block, _gamma_of(block)) for block in law.blocks]
        self.work = sum(
            (block.stop - block.start) * (_GAMMA_WORK if gamma else _SLICE_WORK)
            for block, gamma in self._blocks
        )
        self.calls = sum(1 if gamma else 10 for _, gamma in self._blocks)  # to tapes and kernels

    def move(
        self, shared: Floats, v: Floats, scale: Floats, count: Floats, squares: Floats,
        rng: np.random.Generator,
    ) -> None:  # fmt: skip
        """Change ``v`` and its ``scale`` in place. ``count`` is ``n``, ``(L,)``; ``squares``, Q."""
        for block, gamma in self._blocks:
            rows = slice(block.start, block.stop)
            if gamma is None:
                v[rows] = _sliced(block, shared, v[rows], count[rows], squares[rows], rng)
                scale[rows] = block.evaluate(shared, v[rows])[1]
                continue
            key = rng.integers(2**63, dtype=np.uint64)
            _conjugate(gamma.shape, gamma.rate, count[rows], squares[rows], key, scale[rows])
            v[rows] = np.log(scale[rows]) * (-2 / gamma.slope) - gamma.origin / gamma.slope


@kernel
def _conjugate(
    shape: float, rate: float, count: Floats, squares: Floats, key: np.uint64, scale: Floats
) -> None:
    """``1 / λ² ~ Gamma(shape + n / 2, rate + Q / 2)``. Below a shape of 1, ``g u^(1 / shape)``."""
    n_chains = scale.shape[1]
    for i in range(len(count)):
        own = shape + count[i] / 2
        for s in range(n_chains):
            scale[i, s] = random.gamma(key, i * n_chains + s, own + (own < 1))
        for s in range(n_chains if own < 1 else 0):
            scale[i, s] *= random.unit(key, random.LOTS + i * n_chains + s) ** (1 / own)
        for s in range(n_chains):  # apart, so that it runs in SIMD lanes
            scale[i, s] = math.sqrt((rate + squares[i, s] / 2) / max(scale[i, s], 1e-60))


def _gamma_of(block: Block) -> _Gamma | None:
    """Fitted at three values of ``v``, and tested at many more."""
    if block.is_coupled:
        return None
    with np.errstate(all="ignore"):
        log_prior, scale = block.evaluate(np.empty(0), _PROBES)
        log_g = -2 * np.log(scale)
        origin, slope = log_g[0], log_g[1] - log_g[0]
        basis = np.column_stack([log_g, -np.exp(log_g), np.ones(len(log_g))])
    if not (np.isfinite(basis).all() and slope and np.allclose(log_g, origin + slope * _PROBES)):
        return None
    shape, rate, _ = fitted = np.linalg.solve(basis[:3], log_prior[:3])
    is_gamma = shape > 0 and rate > 0 and np.allclose(basis @ fitted, log_prior, 1e-9, 1e-9)
    return _Gamma(shape, rate, origin, slope) if is_gamma else None


def _sliced(
    block: Block, shared: Floats, start: Floats, count: Floats, squares: Floats,
    rng: np.random.Generator,
) -> Floats:  # fmt: skip
    """One step of slice sampling for each scale, from a bracket that shrinks towards ``start``."""
    n_chains, found = start.shape[1], start.flatten()
    count, squares = count.repeat(n_chains), squares.ravel()

    def density(v: Floats, which: np.ndarray) -> Floats:
        log_prior, scale = block.evaluate(shared[:, which % n_chains] if block.is_coupled else v, v)
        variance = scale * scale
        return log_prior - (count[which] * np.log(variance) + squares[which] / variance) / 2

    waiting = np.arange(len(found))
    level = np.fmax(density(found, waiting), -np.inf) - rng.standard_exponential(len(found))
    low = -_WIDTH * rng.random(len(found))
    high = low + _WIDTH
    for _ in range(_SHRINKS + int(math.log1p(count.max()))):
        step = low + (high - low) * rng.random(len(waiting))
        is_inside = density(v := found[waiting] + step, waiting) > level
        taken, left = np.flatnonzero(is_inside), np.flatnonzero(~is_inside)
        found[waiting[taken]] = v[taken]
        if not len(left):
            break
        waiting, level, step = waiting[left], level[left], step[left]
        low, high = np.where(step < 0, step, low[left]), np.where(step < 0, high[left], step)
    return found.reshape(start.shape)
