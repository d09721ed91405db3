"""Factoring ``Q`` for a fixed set of rows, and reading the rows' marginals off the factor."""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.base.jit import kernel, unsigned
from pgm_bandits.gaussian.sparse.lines import Matrix
from pgm_bandits.gaussian.sparse.pattern import MOST_ENTRIES, analyse
from pgm_bandits.gaussian.sparse.threads import threads_for

_LOST_DIGITS = 1e9  # a pivot this much smaller than its entry of Q is not to be trusted


class Factor(NamedTuple):
    """``R``, on a `Pattern`."""

    value: Floats  # of the sources' entries
    diagonal: Floats  # (m,)
    tail: Floats  # its upper triangle
    solved: Floats  # (m,): R times the posterior mean
    is_accurate: bool

    def log_evidence(self, misfit: float) -> float:
        return -misfit / 2 - float(np.log(self.diagonal).sum())


class SparseBatch:
    """A `Batch`. Raises `TooLarge` if its factor would have more than the ``most`` entries."""

    def __init__(self, matrix: Matrix, n_columns: int, most: int = MOST_ENTRIES) -> None:
        self._matrix = matrix
        self.pattern = pattern = analyse(matrix, n_columns, most)
        pairs = float(np.square(np.diff(pattern.first)).sum()) / 2
        tail = len(pattern.used) - pattern.lead
        self.work = 40_000 + pairs + 10 * len(pattern.column) + tail**3 / 90 + 2 * tail**2

    def factor(self, factors: Floats, precision: Floats, target: Floats) -> Factor:
        _, slot, first, index, *by_column, lead = self.pattern
        matrix, m = self._matrix, len(self.pattern.used)
        value = np.zeros(len(index))
        _load(slot, matrix.kind, matrix.value, np.array(factors), value)
        diagonal, solved, tail = np.empty(m), np.empty(m), np.empty((m - lead, m - lead))
        weight = np.concatenate([precision, np.full(lead, -1.0)])
        shift = np.concatenate([precision * target, np.empty(lead)])
        gross = _eliminate(first, index, *by_column, weight, shift, value, diagonal, solved, tail)
        if m > lead:
            # LAPACK sees the transpose, and so a lower triangle.
            with threads_for(len(tail)):
                _, failed = lapack.dpotrf(tail.T, lower=True, overwrite_a=True)
            if failed:
                tail[:] = np.nan
            diagonal[lead:] = tail.diagonal()
            solved[lead:], _ = lapack.dtrtrs(tail.T, solved[lead:], lower=True)
        return Factor(
            value, diagonal, tail, solved, bool((gross < _LOST_DIGITS * diagonal**2).all())
        )

    def means(self, factor: Factor, precision: Floats, target: Floats) -> tuple[Floats, float]:
        """Each row's mean, and the misfit ``|y - A eps|²_D + |eps|²`` at the mean ``eps``."""
        mean = self._back(factor, eps := factor.solved.copy(), len(target))
        return mean, float(np.sum(precision * (target - mean) ** 2) + np.sum(eps * eps))

    def _back(self, factor: Factor, eps: Floats, n: int) -> Floats:
        """Multiply ``eps`` by ``R⁻¹`` in place, and return the last ``n`` rows' values."""
        pattern, lead = self.pattern, self.pattern.lead
        if len(factor.tail):
            eps[lead:], _ = lapack.dtrtrs(factor.tail.T, eps[lead:], lower=True, trans=1)
        first = pattern.first[-(n + lead + 1) :]
        return _substitute(first, pattern.column, factor.value, factor.diagonal, n, eps)

    def solved(self, factor: Factor, right: Floats) -> Floats:
        """``Q⁻¹ right`` on the columns that the rows touch, and 0 on the others, ``(E,)``."""
        (used, _, first, index, *_, lead), out = self.pattern, np.zeros(len(right))
        _forward(first[-(lead + 1) :], index, factor.value, factor.diagonal, eps := right[used])
        if len(factor.tail):
            eps[lead:], _ = lapack.dtrtrs(factor.tail.T, eps[lead:], lower=True)
        self._back(factor, eps, 0)
        out[used] = eps
        return out

    def entries(self, factor: Factor) -> tuple[Ints, Ints, Floats]:
        """The rows, columns and values of ``R``, among all ``E`` columns."""
        used, _, first, index, *_, lead = self.pattern
        first, pivots, (i, j) = (
            first[-(lead + 1) :],
            np.arange(lead),
            np.triu_indices(len(factor.tail)),
        )
        row = np.concatenate([pivots, pivots.repeat(np.diff(first)), lead + i])
        column = np.concatenate([pivots, index[first[0] :], lead + j])
        value = factor.diagonal[:lead], factor.value[first[0] :], factor.tail[i, j]
        return used[row], used[column], np.concatenate(value)

    def log_evidences(
        self, factors: Floats, precision: Floats, target: Floats, noise_kind: Ints
    ) -> Floats:
        out = np.empty(len(factors))
        for s, each in enumerate(factors):
            scaled = precision / each[noise_kind] ** 2
            factor = self.factor(each, scaled, target)
            out[s] = factor.log_evidence(self.means(factor, scaled, target)[1])
        return out

    def marginals(
        self, factors: Floats, precision: Floats, target: Floats
    ) -> tuple[Floats, Floats, float]:
        factor = self.factor(factors, precision, target)
        mean, misfit = self.means(factor, precision, target)
        return mean, self.variances(factor), factor.log_evidence(misfit)

    def variances(self, factor: Factor) -> Floats:
        """Each row's. This overwrites the factor's tail."""
        if len(factor.tail):
            with threads_for(len(factor.tail)):
                lapack.dpotri(factor.tail.T, lower=True, overwrite_c=True)
        _, _, first, index, *by_column, _ = self.pattern
        return _variances(first, index, *by_column, factor.value, factor.diagonal, factor.tail)


@kernel
def _load(slot: Ints, kind: Ints, constant: Floats, factors: Floats, value: Floats) -> None:
    """Add each entry of ``A``, times its scale's factor, to its slot of ``value``."""
    for z in range(len(slot)):
        value[unsigned(slot[z])] += constant[z] * factors[unsigned(kind[z])]


@kernel
def _eliminate(
    first: Ints, index: Ints, by_column: Ints, entry: Ints, source: Ints, weight: Floats,
    shift: Floats, value: Floats, diagonal: Floats, solved: Floats, tail: Floats,
) -> Floats:  # fmt: skip
    """Left-looking Cholesky: row ``j`` is what is left of ``Q``'s, over its pivot's root.

    Fills R's sparse rows, and leaves in ``tail`` the matrix that is still to be factored.
    Returns Q's diagonal.
    """
    m, lead = len(diagonal), len(diagonal) - len(tail)
    n, row, gross = len(first) - 1 - lead, np.zeros(m), np.ones(m)
    for j in range(m):
        row[j], right = 1.0, 0.0
        for at in range(unsigned(by_column[j]), unsigned(by_column[j + 1])):
            p, s = unsigned(entry[at]), unsigned(source[at])
            scale = weight[s] * value[p]
            right += shift[s] * value[p]
            gross[j] += max(scale * value[p], 0.0)
            for q in range(p, unsigned(first[s + unsigned(1)])):
                row[np.uint32(index[q])] += scale * value[q]
        if j < lead:
            diagonal[j] = math.sqrt(max(row[j], 1.0))  # as Q is at least I
            solved[j] = right / diagonal[j]
            shift[n + j] = -solved[j]
            for q in range(first[n + j], first[n + j + 1]):
                value[q], row[index[q]] = row[index[q]] / diagonal[j], 0.0
        else:
            solved[j] = right
            for i in range(j, m):
                tail[j - lead, i - lead], row[i] = row[i], 0.0
    return gross


@kernel
def _forward(first: Ints, index: Ints, value: Floats, diagonal: Floats, eps: Floats) -> None:
    """Begin to multiply ``eps`` by ``R⁻ᵀ``, with R's sparse rows."""
    for j in range(len(first) - 1):
        eps[j] /= diagonal[j]
        for q in range(unsigned(first[j]), unsigned(first[j + 1])):
            eps[np.uint32(index[q])] -= value[q] * eps[j]


@kernel
def _substitute(
    first: Ints, index: Ints, value: Floats, diagonal: Floats, n: int, eps: Floats
) -> Floats:
    """Finish solving ``R eps = solved`` in place, and return ``A eps``."""
    mean = np.empty(n)
    for s in range(len(first) - 2, -1, -1):
        total = 0.0
        for q in range(unsigned(first[s]), unsigned(first[s + 1])):
            total += value[q] * eps[np.uint32(index[q])]
        if s < n:
            mean[s] = total
        else:
            eps[s - n] = (eps[s - n] - total) / diagonal[s - n]
    return mean


@kernel
def _variances(
    first: Ints, index: Ints, by_column: Ints, entry: Ints, source: Ints, value: Floats,
    diagonal: Floats, inverse: Floats,
) -> Floats:  # fmt: skip
    """Each row's ``aᵀΣa``, by Takahashi's recursion for ``Σ = Q⁻¹`` on the factor's pattern.

    For a sparse row ``r`` of R with pivot ``d``, ``Σ[j, >j] = -Σ r / d`` and
    ``Σ[j, j] = (1 + rᵀΣr) / d²``. So every source needs ``Σ`` times itself, kept in ``product``.
    """
    m, lead = len(diagonal), len(diagonal) - len(inverse)
    n, row, product = len(first) - 1 - lead, np.empty(m), np.zeros(len(value))
    for j in range(m - 1, -1, -1):
        if j < lead:
            row[j] = 1.0
            for q in range(first[n + j], first[n + j + 1]):
                row[index[q]] = -product[q] / diagonal[j]
                row[j] += value[q] * product[q]
            row[j] /= diagonal[j] ** 2
        else:
            for i in range(j, m):
                row[i] = inverse[j - lead, i - lead]
        for at in range(unsigned(by_column[j]), unsigned(by_column[j + 1])):
            p = unsigned(entry[at])
            total = row[j] * value[p]
            for q in range(p + unsigned(1), unsigned(first[source[at] + 1])):
                covariance = row[np.uint32(index[q])]
                total += covariance * value[q]
                product[q] += covariance * value[p]
            product[p] += total
    variance = np.empty(n)
    for s in range(n):
        total = 0.0
        for q in range(first[s], first[s + 1]):
            total += value[q] * product[q]
        variance[s] = max(total, 0.0)
    return variance
