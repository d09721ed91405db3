"""Two large groups crossed, such as items and visitors, at a cost that is linear in the rows.

Their exact factor fills in, but each side's own is sparse. So each side is factored with the
columns that they share, and takes the other side's uncertainty as more noise in its rows, which is
Gaussian belief propagation. Conjugate gradients then give the exact mean. The variances and the
evidence are approximate: they leave out the loops that run from an item through its visitors.

What the sides share is in both factors, so a third factor, of the shared columns alone, takes it
out once. That is exact for a balanced design.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.base.cells import Cells
from pgm_bandits.base.jit import kernel, plain, unsigned
from pgm_bandits.gaussian.sparse.batch import Factor, SparseBatch
from pgm_bandits.gaussian.sparse.lines import Matrix, Sides

_MOST_PASSES, _SETTLED = 6, 0.02  # of the messages, and their mean change at which they stop
_MOST_STEPS, _SOLVED = 200, 1e-5  # of conjugate gradients, and about the squared error in sds
_ROW_WORK = 40.0


class _Side:
    """The rows with only some of their columns. Rows that then look alike are pooled."""

    def __init__(self, matrix: Matrix, is_kept: np.ndarray) -> None:
        n, rng, kept = len(matrix.first) - 1, np.random.default_rng(0), is_kept[matrix.column]
        row = np.repeat(np.arange(n), np.diff(matrix.first))[kept]
        column, kind, value = (each[kept] for each in matrix[1:])
        # Equal rows have equal random projections, and no others do.
        weights = rng.random((2, len(is_kept))), rng.random((2, kind.max(initial=0) + 1))
        projections = [
            np.bincount(row, value * a[column] * b[kind], n) for a, b in zip(*weights, strict=True)
        ]
        self.pool = Cells(2).add(np.column_stack(projections))
        is_first = np.diff(np.maximum.accumulate(self.pool), prepend=-1) > 0
        first = np.append(0, np.bincount(row, minlength=n)[is_first].cumsum())
        self._matrix = Matrix(first, *(each[is_first[row]] for each in (column, kind, value)))
        self.batch, self._none = SparseBatch(self._matrix, len(is_kept)), np.zeros(len(first) - 1)

    def rows(self, factors: Floats, is_kept: np.ndarray) -> sparse.csr_array:
        """The pooled rows' loadings on some of its columns."""
        first, column, kind, value = self._matrix
        entries = value * factors[kind] * is_kept[column], column, first
        return sparse.csr_array(entries, (len(first) - 1, len(is_kept)))

    def factor(self, factors: Floats, precision: Floats) -> Factor:
        pooled: Floats = np.bincount(self.pool, precision, len(self._none)).astype(float)
        return self.batch.factor(factors, pooled, self._none)

    def variances(self, factor: Factor) -> Floats:
        return self.batch.variances(factor._replace(tail=factor.tail.copy()))[self.pool]


class Solution(NamedTuple):
    """The posterior at one value of the scales."""

    eps: Floats  # (E,): the columns' mean
    mean: Floats  # (n,)
    variance: Floats  # (n,)
    log_evidence: float
    factors: list[Factor]  # of the items' side, the visitors' side, and what they share


class CrossedBatch:
    """A `Batch`. ``most_steps`` is the most that any mean has taken."""

    def __init__(self, matrix: Matrix, sides: Sides) -> None:
        (self._is_visitors, self._n_own), self.most_steps = sides, 0
        is_shared = np.arange(len(sides.is_visitors)) >= sides.n_own
        kept = ~sides.is_visitors, sides.is_visitors | is_shared, is_shared
        self._sides = [_Side(matrix, is_kept) for is_kept in kept]
        self._size = len(is_shared)
        self.work = _ROW_WORK * len(matrix.first) + 4 * sum(x.batch.work for x in self._sides)
        self.room = 60.0 * (len(matrix.first) + self._size)  # the bytes of one of its Gaussians

    def log_evidences(
        self, factors: Floats, precision: Floats, target: Floats, noise_kind: Ints
    ) -> Floats:
        solutions = (self.solve(x, precision / x[noise_kind] ** 2, target) for x in factors)
        return np.array([each.log_evidence for each in solutions])

    def marginals(
        self, factors: Floats, precision: Floats, target: Floats
    ) -> tuple[Floats, Floats, float]:
        return self.solve(factors, precision, target)[1:4]

    def solve(self, factors: Floats, precision: Floats, target: Floats) -> Solution:
        """The mean is NaN if it could not be found."""
        precision, target, sides = plain(precision), plain(target), self._sides
        seen = np.tile(precision, (3, 1))  # each row's precision, as each side sees it
        found = [side.factor(factors, precision) for side in sides]
        eps, mean = self._mean(factors, precision, target, found)
        variance, coupling = np.empty((2, len(precision)))
        for passes_left in reversed(range(_MOST_PASSES)):
            variances = (side.variances(each) for side, each in zip(sides, found, strict=True))
            change = _exchange(precision, *variances, seen, variance, coupling)
            if not (passes_left and change > _SETTLED):
                break
            found = [side.factor(factors, each) for side, each in zip(sides, seen, strict=True)]
        items, visitors, shared = (each.log_evidence(0.0) for each in found)
        misfit = precision @ (target - mean) ** 2 + eps @ eps + np.log(coupling).sum()
        return Solution(eps, mean, variance, items + visitors - shared - misfit / 2, found)

    def _mean(
        self, factors: Floats, precision: Floats, target: Floats, found: list[Factor]
    ) -> tuple[Floats, Floats]:
        """The columns' and the rows', by conjugate gradients that the three factors guide."""
        pools, is_visitors = (self._sides[0].pool, self._sides[1].pool), self._is_visitors
        a, b = self._sides[0].rows(factors, ~is_visitors), self._sides[1].rows(factors, is_visitors)
        residual = a.T @ np.bincount(pools[0], precision * target)
        residual += b.T @ np.bincount(pools[1], precision * target)
        eps, direction, before = np.zeros(self._size), np.zeros(self._size), np.inf
        for step in range(_MOST_STEPS):
            items, visitors, shared = (
                side.batch.solved(each, residual)
                for side, each in zip(self._sides, found, strict=True)
            )
            guess = items + visitors - shared
            if (error := residual @ guess) < _SOLVED:
                self.most_steps = max(self.most_steps, step + 1)
                return eps, (a @ eps)[pools[0]] + (b @ eps)[pools[1]]
            if not np.isfinite(error):
                break
            direction, before = guess + error / before * direction, error
            by_item, by_visitor = _weighted_sums(*pools, precision, a @ direction, b @ direction)
            image = direction + a.T @ by_item + b.T @ by_visitor
            length = error / (direction @ image)
            eps, residual = eps + length * direction, residual - length * image
        return eps * np.nan, target * np.nan

    def root(self, solution: Solution) -> sparse.csr_array:
        """One upper triangle ``R`` for all columns, in which the sides meet only in the shared."""
        n_own, entries, covariances = self._n_own, [], []
        for side, factor in zip(self._sides, solution.factors, strict=True):
            row, column, value = side.batch.entries(factor)
            is_own, block = row < n_own, np.eye(self._size - n_own)
            entries.append((row[is_own], column[is_own], value[is_own]))
            block[row[~is_own] - n_own, column[~is_own] - n_own] = value[~is_own]
            covariances.append((inverse := np.linalg.inv(block)) @ inverse.T)
        sizes, axes = np.linalg.eigh(covariances[1] - covariances[2])
        covariance = covariances[0] + axes * sizes.clip(0) @ axes.T
        block = np.linalg.inv(np.linalg.cholesky(covariance[::-1, ::-1])[::-1, ::-1])
        row, column = np.triu_indices(len(block))
        entries.append((n_own + row, n_own + column, block[row, column]))
        used = np.concatenate([side.batch.pattern.used for side in self._sides])
        untouched = np.setdiff1d(np.arange(n_own), used)
        entries.append((untouched, untouched, np.ones(len(untouched))))
        row, column, value = map(np.concatenate, zip(*entries, strict=True))
        return sparse.csr_array((value, (row, column)), (self._size,) * 2)


@kernel
def _exchange(
    precision: Floats, items: Floats, visitors: Floats, shared: Floats, seen: Floats,
    variance: Floats, coupling: Floats,
) -> float:  # fmt: skip
    """From the rows' variances on each side, renew ``seen``, and return its mean relative change.

    A side's *cavity* is its variance without the row itself. ``coupling`` takes each row's factor
    in Bethe's determinant.
    """
    change = 0.0
    for i in range(len(precision)):
        p, a, b = precision[i], max(items[i] - shared[i], 0.0), max(visitors[i] - shared[i], 0.0)
        left_a, left_b = max(1 - seen[0, i] * a, 1e-12), max(1 - seen[1, i] * b, 1e-12)
        a, b = a / left_a, b / left_b
        coupling[i] = (1 + p * (a + b)) * left_a * left_b
        variance[i] = (a + b + shared[i]) / (1 + p * (a + b + shared[i]))
        to_items, to_visitors = p / (1 + p * b), p / (1 + p * a)
        if p > 0:
            change += abs(seen[0, i] / to_items - 1) + abs(seen[1, i] / to_visitors - 1)
        seen[0, i], seen[1, i], seen[2, i] = to_items, to_visitors, p / (1 + p * (a + b))
    return change / max(2 * len(precision), 1)


@kernel
def _weighted_sums(
    item: Ints, visitor: Ints, precision: Floats, of_item: Floats, of_visitor: Floats
) -> tuple[Floats, Floats]:
    """Each row's two parts added and weighted, then summed over each side's pools."""
    by_item, by_visitor = np.zeros(len(of_item)), np.zeros(len(of_visitor))
    for i in range(len(precision)):
        a, b = unsigned(item[i]), unsigned(visitor[i])
        value = precision[i] * (of_item[a] + of_visitor[b])
        by_item[a] += value
        by_visitor[b] += value
    return by_item, by_visitor
