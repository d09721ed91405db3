"""The vector tree's recursion on the observed paths alone, in information form, a depth at a time.

The data below a node say ``exp(hᵀθ - θᵀJθ / 2)``. With the node's prior covariance ``V`` and
``T = I + J V``, its parent hears ``T⁻¹J`` and ``T⁻¹h``, the log evidence gains
``(hᵀV T⁻¹h - log det T) / 2``, and ``θ | θ_parent ~ N(T⁻ᵀθ_parent + V T⁻¹h, V T⁻¹)``. Neither
``J`` nor ``V`` is inverted, and the rows are touched only to form each leaf's ``J`` and ``h``.
"""

from itertools import pairwise
from typing import Any

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.base.jit import kernel, plain, unsigned
from pgm_bandits.gaussian.paths import paths
from pgm_bandits.modelling.hierarchy import level_starts
from pgm_bandits.modelling.structure import GaussianTree, by_action

_AT_ONCE = 2**20  # matrix entries


class VectorBatch:
    """A `Batch`."""

    def __init__(self, tree: GaussianTree, action: Ints, context: Floats) -> None:
        self._parent, self._leaf, column, self._first = paths(tree, action)
        self._kind, self._loading = plain(tree.kind[column], np.int32), tree.loading[column]
        self._features = plain(
            tree.design.features(context) * by_action(tree.gain, action)[:, None]
        )
        self._levels = [slice(*ends) for ends in pairwise(level_starts(self._parent))]
        d = self._loading.shape[1]
        self.work = len(self._parent) * (400.0 + 60 * d * d) + len(action) * d * d / 10

    def log_evidences(
        self, factors: Floats, precision: Floats, target: Floats, noise_kind: Ints
    ) -> Floats:
        sums, centre = self._sums(precision, target)
        kind = np.zeros(len(sums), int)
        kind[self._leaf] = noise_kind
        step = max(1, _AT_ONCE // sums.size)
        batches = np.split(factors, range(step, len(factors), step))
        return np.concatenate(
            [self._up(f, sums / f[:, kind, None, None] ** 2, centre)[0] for f in batches]
        )

    def marginals(
        self, factors: Floats, precision: Floats, target: Floats
    ) -> tuple[Floats, Floats, float]:
        if not len(precision):  # as for a clock, before any row has come
            return precision, precision, 0.0
        sums, centre = self._sums(precision, target)
        (log_evidence,), steps = self._up(factors[None], sums[None], centre)
        d = len(centre)
        # The last entry is what lies above the root.
        mean, covariance = np.zeros((len(sums) + 1, d, 1)), np.zeros((len(sums) + 1, d, d))
        mean[-1, :, 0] = -centre
        for level, ((prior,), (inverse,), (shift,)) in zip(self._levels, steps, strict=True):
            above = self._parent[level]
            mean[level] = inverse.mT @ mean[above] + prior @ shift
            covariance[level] = (inverse.mT @ covariance[above] + prior) @ inverse
        mean, variance = _row_moments(self._leaf, self._features, mean[..., 0] + centre, covariance)
        return mean, variance, float(log_evidence)

    def _sums(self, precision: Floats, target: Floats) -> tuple[Floats, Floats]:
        """Each node's ``Σ precision v vᵀ`` for ``v = [features, target - features·centre]``.

        This form subtracts squares, so what one shared fit explains, ``centre``, is taken out.
        """
        weighted = self._features * precision[:, None]
        gram = weighted.T @ self._features
        unit = np.sqrt(np.diag(gram)) + 1e-150
        centre = np.linalg.lstsq(gram / unit / unit[:, None], target @ weighted / unit, 1e-10)[0]
        centre = centre / unit
        sums = np.zeros((len(self._parent), len(centre) + 1, len(centre) + 1))
        _add_rows(
            self._leaf, self._features, plain(precision), target - self._features @ centre, sums
        )
        return sums, centre

    def _up(self, factors: Floats, sums: Floats, centre: Floats) -> tuple[Floats, list[Any]]:
        """``(S,)`` log evidences, and for each level from the top ``V``, ``T⁻¹`` and ``T⁻¹h``."""
        d, steps = len(centre), []
        priors = _covariances(self._first, self._kind, self._loading, plain(factors))
        total, heard = -sums[..., d, d].sum(axis=1) / 2, sums[..., :d, :].copy()  # [J, h]
        for level in reversed(self._levels):
            prior, own = priors[:, level], heard[:, level]
            widening = np.eye(d) + own[..., :d] @ prior
            inverse = np.linalg.inv(widening)
            sent = inverse @ own
            gain = (own[..., d:].mT @ prior @ sent[..., d:])[..., 0, 0]
            total += (gain - np.linalg.slogdet(widening)[1]).sum(axis=1) / 2
            steps.append((prior, inverse, sent[..., d:]))
            if level.start:
                parents, starts = np.unique(self._parent[level], return_index=True)
                heard[:, parents] = np.add.reduceat(sent, starts, axis=1)
        return total - (sent[:, 0, :, :d] @ centre / 2 + sent[:, 0, :, d]) @ centre, steps[::-1]


@kernel
def _covariances(first: Ints, kind: Ints, loading: Floats, factors: Floats) -> Floats:
    """Each node's ``V = Σ v vᵀ`` over its columns, ``(S, m, d, d)``."""
    d = loading.shape[1]
    out = np.zeros((len(factors), len(first) - 1, d, d))
    for s in range(len(factors)):
        for node in range(len(first) - 1):
            for c in range(first[node], first[node + 1]):
                for i in range(d):
                    left = loading[c, i] * factors[s, kind[c, i]]
                    if left:
                        for j in range(d):
                            out[s, node, i, j] += left * loading[c, j] * factors[s, kind[c, j]]
    return out


@kernel(fastmath={"reassoc", "contract"})
def _add_rows(
    leaf: Ints, features: Floats, precision: Floats, target: Floats, sums: Floats
) -> None:
    """Add ``w xxᵀ``, ``w x y`` and ``w y²`` to the ``(d + 1, d + 1)`` block of each row's leaf."""
    d = unsigned(features.shape[1])
    for row in range(len(leaf)):
        block = sums[leaf[row]]
        for i in range(d):
            left = precision[row] * features[row, i]
            for j in range(d):
                block[i, j] += left * features[row, j]
            block[i, d] += left * target[row]
        block[d, d] += precision[row] * target[row] ** 2


@kernel(fastmath={"reassoc", "contract"})
def _row_moments(
    leaf: Ints, features: Floats, centres: Floats, covariances: Floats
) -> tuple[Floats, Floats]:
    """``xᵀm`` and ``xᵀΣx`` for ``(n, d)`` features, under the moments of each row's leaf."""
    mean, variance, d = np.zeros(len(leaf)), np.zeros(len(leaf)), unsigned(features.shape[1])
    for row in range(len(leaf)):
        block, total = covariances[leaf[row]], 0.0
        for i in range(d):
            mean[row] += features[row, i] * centres[leaf[row], i]
            for j in range(d):
                total += features[row, i] * block[i, j] * features[row, j]
        variance[row] = max(total, 0.0)
    return mean, variance
