"""Whether Markov chains can be trusted, and what to do when they cannot."""

import math

import numpy as np
from scipy.special import ndtri

from pgm_bandits.base.arrays import Arrays, Floats
from pgm_bandits.engines.protocol import Diagnostics

_COLUMNS_AT_ONCE = 512


def diagnose(draws: Floats, stats: Arrays, *, brief: bool = False) -> Diagnostics:
    """Judge ``(chains, draws, D)`` draws. ``brief`` chains are short on purpose."""
    moves = (np.diff(draws, axis=1) != 0).any(axis=2).mean(axis=1)
    frozen = int((moves < 0.1).sum())
    divergences, total = int(np.sum(stats.get("diverging", 0))), math.prod(draws.shape[:2])
    r_hat, ess = _worst_mixing(draws)
    problems = []
    if frozen:
        problems.append(
            f"{frozen} of {len(draws)} chains hardly moved. Look in the model for a hard "
            "boundary, a jump, or a scale near zero, and smooth or bound it."
        )
    # A stray divergence among thousands of draws moves no decision; it is still in the figures.
    if divergences > total * (0.05 if brief else 0.002):
        problems.append(
            f"{divergences} of {total} NUTS transitions diverged, so the draws may be biased. "
            "Give the scales priors with lighter tails, or with less mass near zero."
        )
    if r_hat > (1.5 if brief else 1.05):
        problems.append(
            f"The chains disagree (R-hat is {r_hat:.2f}). Pass a larger draws= to compile, or "
            "tighten the priors if the posterior has several modes."
        )
    elif ess < 100 and not brief:
        problems.append(
            f"The {total} draws are worth only {ess:.0f} independent ones. "
            "Pass a larger draws= to compile."
        )
    figures = {"r_hat": r_hat, "ess": ess, "divergences": divergences, "frozen_chains": frozen}
    figures = figures if "diverging" in stats else {"r_hat": r_hat, "ess": ess}
    return Diagnostics({"draws": total, **figures}, tuple(problems))


def _worst_mixing(draws: Floats) -> tuple[float, float]:
    """The largest R-hat and the smallest effective size of any coordinate (Vehtari et al., 2021).

    R-hat is the larger of two split R-hats of ranks: that of the draws, which sees chains with
    different centres, and that of their distances from the median, which sees different spreads.
    """
    chains, length, size = draws.shape
    r_hat, ess = 1.0, np.inf
    for first in range(0, size, _COLUMNS_AT_ONCE):
        values = draws[..., first : first + _COLUMNS_AT_ONCE]
        bulk = _normal_scores(values)
        folded = _normal_scores(np.abs(values - np.median(values, axis=(0, 1))))
        r_hat = max(r_hat, *(float(_split_r_hat(part).max()) for part in (bulk, folded)))
        # Antithetic chains can drive the estimated autocorrelation time to zero or below.
        time = _autocorrelation_time(bulk)
        ess = min(ess, chains * length / max(float(time.max()), 1 / np.log10(chains * length)))
    return r_hat, float(ess)


def _variances(draws: Floats) -> tuple[Floats, Floats]:
    """Each coordinate's variance within a chain, and in all."""
    between = draws.mean(axis=1).var(axis=0, ddof=1) if len(draws) > 1 else 0.0
    return draws.var(axis=1, ddof=1).mean(axis=0), draws.var(axis=1).mean(axis=0) + between


def _split_r_hat(draws: Floats) -> Floats:
    half = draws.shape[1] // 2
    within, whole = _variances(np.concatenate([draws[:, :half], draws[:, -half:]]))
    return np.sqrt(whole / within)


def _autocorrelation_time(draws: Floats) -> Floats:
    """By Geyer's rule: sums of neighbouring correlations are positive, and fall."""
    length, (within, whole) = draws.shape[1], _variances(draws)
    power = np.abs(np.fft.rfft(draws - draws.mean(axis=1, keepdims=True), 2 * length, axis=1)) ** 2
    covariance = np.fft.irfft(power.mean(axis=0), axis=0)[: length - length % 2] / length
    correlation = 1 - (within - covariance) / whole
    correlation[0] = 1.0
    pairs = correlation[::2] + correlation[1::2]
    return 2 * (pairs[0] + np.minimum.accumulate(pairs[1:].clip(0)).sum(axis=0)) - 1


def _normal_scores(draws: Floats) -> Floats:
    """``Φ⁻¹((rank - 3/8) / (n + 1/4))``, ranking each coordinate's ``n`` draws over all chains."""
    values = draws.reshape(-1, draws.shape[2])
    scores = ndtri((np.arange(1, len(values) + 1) - 3 / 8) / (len(values) + 1 / 4))
    normal = np.empty_like(values)
    # A stable sort ranks the repeats of a stuck chain as a trend, which both figures catch.
    np.put_along_axis(normal, values.argsort(axis=0, kind="stable"), scores[:, None], axis=0)
    return normal.reshape(draws.shape)
