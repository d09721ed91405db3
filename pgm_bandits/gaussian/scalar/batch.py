"""The scalar tree's recursion on the observed paths alone, for many values of the scales at once.

The notation is that of messages.py. The rows are distinct actions.
"""

import math
from typing import Any

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.base.jit import kernel, plain, unsigned
from pgm_bandits.gaussian.paths import paths
from pgm_bandits.gaussian.random import normals
from pgm_bandits.modelling.structure import GaussianTree, by_action

_LANES = 64  # values of the scales that go through the tree together, in SIMD registers
_FEW = 4  # up to which they are quicker one by one
_FLUSH = 1e100  # a product is turned into a log at this size, which spares a log for each node


class ScalarBatch:
    """A `Batch`."""

    def __init__(self, tree: GaussianTree, action: Ints) -> None:
        parent, leaf, column, first = paths(tree, action)
        row = np.full(len(parent), -1, np.int32)
        row[leaf] = np.arange(len(leaf))
        slot = plain(np.cumsum(row < 0) - 1, np.int32)  # a branch's place among the branches
        kind = plain(tree.kind[column, 0], np.int32)
        loading, gain = tree.loading[column, 0], plain(by_action(tree.gain, action))
        self._tree = parent, row, slot, first, kind, loading, gain
        self._column, self.work = column, 2.0 * len(parent)

    def log_evidences(
        self, factors: Floats, precision: Floats, target: Floats, noise_kind: Ints
    ) -> Floats:
        rows = plain(precision), plain(target), plain(noise_kind, np.int32)
        step = _LANES if len(factors) > _FEW else 1
        parts = (plain(factors[i : i + step].T) for i in range(0, len(factors), step))
        found = [_log_evidences(*self._tree, x, _width(x), *rows, None) for x in parts]
        return np.concatenate(found)

    def draws(
        self, factors: Floats, precision: Floats, target: Floats, noise_kind: Ints, key: np.uint64
    ) -> tuple[Ints, Floats, Floats]:
        """The columns on the rows' paths, and posterior draws of them and of the rows' ``η``.

        The arguments are those of `log_evidences`. The draws have a column for each of its ``S``.
        """
        rows, lanes = (
            (plain(precision), plain(target), plain(noise_kind, np.int32)),
            plain(factors.T),
        )
        beliefs = np.empty((len(self._tree[0]), 3, len(factors)))
        _log_evidences(*self._tree, lanes, _width(lanes), *rows, beliefs)
        eps, eta = _draw(*self._tree, lanes, _width(lanes), beliefs, key)
        return self._column, eps, eta

    def marginals(
        self, factors: Floats, precision: Floats, target: Floats
    ) -> tuple[Floats, Floats, float]:
        return _marginals(*self._tree, plain(factors), plain(precision), plain(target))


def _width(factors: Floats) -> int | None:
    """The number of lanes, or None for one: that gets its own kernel, with no inner loops."""
    return factors.shape[1] if factors.shape[1] > 1 else None


@kernel(fastmath={"contract", "arcp"})
def _log_evidences(
    parent: Ints, row: Ints, slot: Ints, first: Ints, kind: Ints, loading: Floats, gain: Floats,
    factors: Floats, width: Any, precision: Floats, target: Floats, noise_kind: Ints, beliefs: Any,
) -> Floats:  # fmt: skip
    """``-Σ_i [log(1 + J v) + J w (m_i - m_parent)²] / 2`` for ``(J, S)`` factors, as ``(S,)``.

    A parent pools its children's messages one at a time, as in Welford's running variance. Any
    ``beliefs``, ``(m, 3, S)``, get each node's ``J``, ``m`` and ``v``.
    """
    lanes = 1 if width is None else width
    inverse, noise = np.empty(lanes), -1  # of the latest noise's square, and its kind
    pooled = np.zeros((slot[-1] + 2, 2, lanes))  # J and m; the last is above the root
    pooled[-1, 0] = 1e300
    own, v = np.empty((2, lanes)), np.empty(lanes)
    total, product = np.zeros(lanes), np.ones(lanes)
    for node in range(len(parent) - 1, -1, -1):
        for s in range(lanes):
            v[s] = 0.0
        for c in range(first[node], first[node + 1]):
            k, size = unsigned(kind[c]), loading[c]
            for s in range(lanes):
                v[s] += (size * factors[k, s]) ** 2
        i = row[node]
        if i >= 0:
            if noise != noise_kind[i]:
                noise = noise_kind[i]
                for s in range(lanes):
                    inverse[s] = 1.0 / factors[noise, s] ** 2
            g = gain[i]
            size, mean = precision[i] * g * g, target[i] / g if g else 0.0
            for s in range(lanes):
                own[0, s], own[1, s] = size * inverse[s], mean
            if not g:  # such rewards speak of the noise alone
                for s in range(lanes):
                    total[s] += precision[i] * target[i] ** 2 * inverse[s]
        else:
            k = unsigned(slot[node])
            for s in range(lanes):
                own[0, s], own[1, s] = pooled[k, 0, s], pooled[k, 1, s]
        if beliefs is not None:
            for s in range(lanes):
                beliefs[node, 0, s], beliefs[node, 1, s] = own[0, s], own[1, s]
                beliefs[node, 2, s] = v[s]
        up = unsigned(slot[parent[node]] + (node == 0))  # the root's parent is -1
        for s in range(lanes):
            widening = 1.0 + own[0, s] * v[s]
            sent, before = own[0, s] / widening, pooled[up, 0, s]
            share, gap = sent / (before + sent + 1e-300), own[1, s] - pooled[up, 1, s]
            pooled[up, 0, s] = before + sent
            pooled[up, 1, s] += share * gap
            total[s] += before * share * gap * gap
            product[s] *= widening
        if node % 4 == 0:
            for s in range(lanes):
                if product[s] > _FLUSH or node == 0:
                    total[s], product[s] = total[s] + math.log(product[s]), 1.0
    return -0.5 * total


@kernel(fastmath={"contract", "arcp"})
def _draw(
    parent: Ints, row: Ints, slot: Ints, first: Ints, kind: Ints, loading: Floats, gain: Floats,
    factors: Floats, width: Any, beliefs: Floats, key: np.uint64,
) -> tuple[Floats, Floats]:  # fmt: skip
    """Algorithm 1 for the columns, ``(E, S)``, and the rows, ``(n, S)``.

    With a node's loadings ``l``, standard normal ``ξ``, and ``r = 1 / √(1 + J v)``,

        eps = ξ + l J r² (m - θ_parent - lᵀξ / (1 + r))
    """
    lanes = 1 if width is None else width
    eps, eta = np.empty((first[-1], lanes)), np.empty((len(gain), lanes))
    normals(key, 1.0, eps.reshape(-1))
    theta = np.zeros((slot[-1] + 2, lanes))  # of the branches; the last is above the root
    step, pull = np.empty(lanes), np.empty(lanes)
    for node in range(len(parent)):
        columns = range(unsigned(first[node]), unsigned(first[node + 1]))
        up = unsigned(slot[parent[node]] + (node == 0))
        for s in range(lanes):
            step[s] = 0.0
        for c in columns:
            k, size = unsigned(kind[c]), loading[c]
            for s in range(lanes):
                step[s] += size * factors[k, s] * eps[c, s]
        for s in range(lanes):
            info, v = beliefs[node, 0, s], beliefs[node, 2, s]
            r = 1.0 / math.sqrt(1.0 + info * v)
            pull[s] = info * r * r * (beliefs[node, 1, s] - theta[up, s] - step[s] / (1.0 + r))
            step[s] += theta[up, s] + v * pull[s]
        for c in columns:
            k, size = unsigned(kind[c]), loading[c]
            for s in range(lanes):
                eps[c, s] += size * factors[k, s] * pull[s]
        at, branch = row[node], slot[node]
        for s in range(lanes):
            if at >= 0:
                eta[at, s] = gain[at] * step[s]
            else:
                theta[branch, s] = step[s]
    return eps, eta


@kernel
def _marginals(
    parent: Ints, row: Ints, slot: Ints, first: Ints, kind: Ints, loading: Floats, gain: Floats,
    factors: Floats, precision: Floats, target: Floats,
) -> tuple[Floats, Floats, float]:  # fmt: skip
    """One pass up, and one down for the moments of Lemma 2."""
    size = len(parent)
    info, centre, v = np.zeros(size), np.zeros(size), np.zeros(size)
    total, product = 0.0, 1.0
    for node in range(size - 1, -1, -1):
        for c in range(first[node], first[node + 1]):
            v[node] += (loading[c] * factors[kind[c]]) ** 2
        i = row[node]
        if i >= 0:
            info[node] = precision[i] * gain[i] ** 2
            centre[node] = target[i] / gain[i] if gain[i] else 0.0
            total += 0.0 if gain[i] else precision[i] * target[i] ** 2
        elif info[node] > 0:
            centre[node] /= info[node]
        widening = 1.0 + info[node] * v[node]
        product *= widening
        if product > _FLUSH or node == 0:
            total, product = total + math.log(product), 1.0
        if node:
            info[parent[node]] += info[node] / widening
            centre[parent[node]] += info[node] / widening * centre[node]
    theta, spread = np.zeros(size + 1), np.zeros(size + 1)  # the last are those above the root
    mean, variance = np.empty(len(gain)), np.empty(len(gain))
    for node in range(size):
        up, w = parent[node], 1.0 / (1.0 + info[node] * v[node])
        total += info[node] * w * (centre[node] - (centre[up] if node else 0.0)) ** 2
        theta[node] = w * (theta[up] + info[node] * v[node] * centre[node])
        spread[node] = w * (v[node] + w * spread[up])
        i = row[node]
        if i >= 0:
            mean[i], variance[i] = gain[i] * theta[node], gain[i] ** 2 * spread[node]
    return mean, variance, -0.5 * total
