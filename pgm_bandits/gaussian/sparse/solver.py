"""The solver of a Gaussian that is no tree: an exact factor wherever that is cheap."""

from contextlib import suppress
from typing import Any

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.base.errors import TooLarge
from pgm_bandits.gaussian.protocol import Potentials, Solver
from pgm_bandits.gaussian.sparse.batch import SparseBatch
from pgm_bandits.gaussian.sparse.crossed import CrossedBatch
from pgm_bandits.gaussian.sparse.crossed_graph import CrossedGraph
from pgm_bandits.gaussian.sparse.graph import SparseGraph, exact_batch, kept_batch
from pgm_bandits.gaussian.sparse.lines import Lines
from pgm_bandits.modelling.structure import GaussianTerms, Structure

# The work of an exact factor that counts as cheap: so much, and so much more for each row.
CHEAP_WORK, CHEAP_ROW_WORK = 3e7, 300.0
_ENTRY_WORK = 10.0  # at the least, for each of a factor's entries


class SparseSolver(Solver):
    """For a `GaussianTerms`: crossed effects, item features, and whatever else is no tree."""

    description = "a sparse Cholesky factor"

    def __init__(self, structure: Structure, must_be_exact: bool = True) -> None:
        assert isinstance(structure.latent, GaussianTerms)
        self.lines = Lines(structure.latent, structure.n_actions, structure.context.sizes)
        self.size = structure.latent.n_columns + structure.n_actions
        self.work = 200_000 + 30.0 * self.size
        self._make = exact_batch if must_be_exact or not self.lines.sides else _cheap_batch

    def batch(self, action: Ints, context: Floats) -> SparseBatch | CrossedBatch:
        return kept_batch(self._make, self.lines, action, context)

    def gaussian(self, factors: Floats, potentials: Potentials, batch: Any = None) -> SparseGraph:
        batch = batch or self.batch(*potentials[:2])
        kind = CrossedGraph if isinstance(batch, CrossedBatch) else SparseGraph
        return kind(self.lines, factors, potentials, batch)


def _cheap_batch(lines: Lines, action: Ints, context: Floats) -> SparseBatch | CrossedBatch:
    assert lines.sides is not None
    matrix, cheap = lines.matrix(action, context), CHEAP_WORK + CHEAP_ROW_WORK * len(action)
    with suppress(TooLarge):
        exact = SparseBatch(matrix, len(lines.place), int(cheap / _ENTRY_WORK))
        if exact.work <= cheap:
            return exact
    return CrossedBatch(matrix, lines.sides)
