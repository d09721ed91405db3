"""The Gaussian of two large crossed groups, in one factor that never links the two."""

import numpy as np

from pgm_bandits.base.arrays import Floats
from pgm_bandits.base.errors import FitError
from pgm_bandits.base.jit import plain
from pgm_bandits.gaussian.sparse import rotations
from pgm_bandits.gaussian.sparse.crossed import CrossedBatch
from pgm_bandits.gaussian.sparse.graph import SparseGraph


class CrossedGraph(SparseGraph):
    """Items and visitors are independent given what they share, so a choice reads one visitor."""

    def _start_from(self, batch: CrossedBatch, precision: Floats, target: Floats) -> bool:  # type: ignore[override]
        solution, lines = batch.solve(self._factors, precision, target), self._lines
        if not np.isfinite(solution.log_evidence):
            raise FitError(
                "the crossed groups' means did not settle, as when each visitor meets items that "
                "hardly any other does; nest one group in the other, or drop one"
            )
        assert lines.sides is not None
        root, is_visitors = batch.root(solution), lines.sides.is_visitors
        size, diagonal = len(is_visitors), root.diagonal()
        is_beside = np.ones(root.nnz, bool)
        is_beside[root.indptr[:-1]] = False
        first = root.indptr - np.arange(size + 1)
        self._grow(root.nnz)
        rotations.adopt(
            self._factor, np.arange(size), first, plain(root.indices[is_beside], np.int32),
            root.data[is_beside], diagonal, np.empty((0, 0)), root @ solution.eps,
        )  # fmt: skip
        self._always[diagonal != 1] = lines.always[diagonal != 1]
        visitors = self._loading * is_visitors[lines.place[lines.terms.column]]
        self._halves = self._loading - visitors, visitors
        self._read = int(np.diff(root.indptr)[~is_visitors].sum()) + lines.n_actions
        return True

    @property
    def size(self) -> int:
        return 4 * self._read  # which is scattered, where an exact factor is mostly dense

    def _solves_each(self, n: int) -> bool:
        return True

    def _rotate_in(self, loading: Floats, row: tuple, precision: float, target: float) -> None:
        """Each side takes the row as its own, with the other's uncertainty as more noise."""
        moments = [
            rotations.one_moments(self._factor, self._lines.table, half, *row, *self._work)
            for half in self._halves
        ]
        for half, (mean, variance) in zip(self._halves, moments[::-1], strict=True):
            super()._rotate_in(half, row, precision / (1 + precision * variance), target - mean)
