"""The sparse solver, for any Gaussian graph."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

import numpy as np
from scipy import sparse

from pgm_bandits.base.arrays import Floats, Ints, Stream
from pgm_bandits.engines.backends.fingerprint import probe, probe_rows
from pgm_bandits.engines.backends.protocol import CALL_WORK, Backend, Gaussian, Potentials, requests
from pgm_bandits.evidence.cells import Cells
from pgm_bandits.gaussian.choice import Choice
from pgm_bandits.gaussian.solver import Solver
from pgm_bandits.gaussian.sparse.graph import SparseGraph
from pgm_bandits.gaussian.sparse.lines import Lines, Matrix
from pgm_bandits.gaussian.sparse.solver import SparseSolver
from pgm_bandits.modelling.structure import GaussianTerms, Structure

_FEW_ROWS = 1_000  # that may wait to be pooled
_FEW_QUERIES = 3e6  # of work, up to which solving for each row beats a new factor for them all


class SparseGaussian(Gaussian):
    """Its draws are the columns, in the order of elimination.

    It keeps its potentials, since the variances of many rows come from a factor that has room
    for those rows.
    """

    def __init__(
        self,
        lines: Lines,
        factors: Floats,
        potentials: Potentials,
        solver: SparseSolver | None,
        solver_for: Callable[[Ints, Floats], SparseSolver],
    ) -> None:
        self._solver_for = solver_for
        self._lines, self._factors, self._design = lines, factors, lines.terms.design
        self._graph = SparseGraph(lines, factors)
        self._pooled, self._waiting = potentials, list[tuple[Any, ...]]()
        solver = solver or SparseSolver(lines, *potentials[:2])
        if not self._graph.start_from(solver, factors, *potentials[2:]):
            self._pooled = Potentials._make(column[:0] for column in potentials)
            self.add(potentials)

    def add(self, potentials: Potentials) -> None:
        action, context, precision, target = potentials
        for row in zip(
            action, context, self._design.features(context), precision, target, strict=True
        ):
            self.add_one(*row)

    def add_one(
        self, action: int, context: Floats, x: Floats, precision: float, target: float
    ) -> None:
        self._graph.add_row(action, context, x, precision, target)
        self._waiting.append((action, *context.tolist(), precision, precision * target))
        if len(self._waiting) > max(_FEW_ROWS, len(self._pooled.action)):
            self._pool()

    def _pool(self) -> Potentials:
        """One potential for each distinct action and context."""
        if self._waiting:
            action, context, precision, target = self._pooled
            rows = np.vstack([np.c_[action, context, precision, precision * target], self._waiting])
            cells = Cells(rows.shape[1] - 2)
            which = cells.add(rows[:, :-2])
            precision, shift = (np.bincount(which, x).astype(float) for x in rows[:, -2:].T)
            action, context = cells.keys[:, 0].astype(np.int64), cells.keys[:, 1:]
            self._pooled = Potentials(action, context, precision, shift / precision.clip(1e-300))
            self._waiting = []
        return self._pooled

    def moments_one(self, action: int, context: Floats, x: Floats) -> tuple[float, float]:
        return self._graph.row_moments(action, context, x)

    def row_moments(self, action: Ints, context: Floats) -> tuple[Floats, Floats]:
        if len(action) * (CALL_WORK / 3 + self._graph.size) < _FEW_QUERIES:
            rows = zip(action, context, self._design.features(context), strict=True)
            mean, variance = np.reshape([self._graph.row_moments(*row) for row in rows], (-1, 2)).T
            return mean, variance
        return self._marginals(self._solver_for, action, context)

    def renewed_moments(
        self, action: Ints, context: Floats, is_fresh: np.ndarray
    ) -> tuple[Floats, Floats]:
        """`row_moments`, if the rows had new copies of some of the model's columns, ``(E,)``."""
        lines = cast(Lines, _Without(self._lines, len(action), is_fresh))
        mean, variance = self._marginals(partial(SparseSolver, lines), action, context)
        fresh = _rows(self._lines, self._factors, action, context)[:, self._lines.place[is_fresh]]
        return mean, variance + (fresh * fresh).sum(axis=1)

    def _marginals(
        self, solver_for: Callable[[Ints, Floats], SparseSolver], action: Ints, context: Floats
    ) -> tuple[Floats, Floats]:
        none = np.zeros(len(action))
        pairs = zip((action, context, none, none), self._pool(), strict=True)
        both = Potentials._make(map(np.concatenate, pairs))
        mean, variance, _ = solver_for(*both[:2]).marginals(self._factors, *both[2:])
        return mean[: len(action)], variance[: len(action)]

    def moments(self, context: Floats) -> tuple[Floats, Floats]:
        action = np.arange(self._lines.n_actions)
        return self.row_moments(action, np.tile(context, (len(action), 1)))

    def log_evidence(self) -> float:
        return self._graph.log_evidence()

    def draw(self, n: int, rng: np.random.Generator, temperature: float = 1.0) -> Floats:
        return self._graph.draw(temperature * rng.standard_normal((n, len(self._lines.place))))

    def values(self, draws: Floats, context: Floats) -> Floats:
        return self._graph.scores(draws, context, self._design.features(context[None])[0])

    def row_values(self, draws: Floats, action: Ints, context: Floats) -> Floats:
        return (_rows(self._lines, self._factors, action, context) @ draws.T).T

    def columns(self, draws: Floats, rng: np.random.Generator) -> Floats:
        return draws[:, self._lines.place]

    def top(self, k: int, context: Floats, choice: Choice, stream: Stream) -> Ints:
        design, contexts = self._design, context[None]
        request = contexts, design.features(contexts), design.offsets(context)[None]
        return self._graph.top_many(k, *request, choice, stream)

    def top_many(self, k: int, contexts: Floats, choice: Choice, stream: Stream) -> Ints:
        batches = requests(self._design, contexts)
        return np.concatenate([self._graph.top_many(k, *each, choice, stream) for each in batches])

    @property
    def round_work(self) -> float:
        return 4 * CALL_WORK + self._graph.size / 2 + 8 * self._lines.n_actions


class SparseBackend(Backend):
    """For a `GaussianTerms`: crossed effects, item features, and whatever else is no tree."""

    description = "a sparse Cholesky factor"

    def __init__(self, structure: Structure) -> None:
        super().__init__(structure)
        assert isinstance(structure.latent, GaussianTerms)
        self._lines = Lines(structure.latent, structure.n_actions, structure.context.sizes)
        self.size = structure.latent.n_columns + structure.n_actions
        self._last_query: tuple[tuple[bytes, bytes], SparseSolver] | None = None

    @property
    def work(self) -> float:
        return 200_000 + 30.0 * self.size

    def solver(self, action: Ints, context: Floats) -> Solver:
        return SparseSolver(self._lines, action, context)

    def gaussian(self, factors: Floats, potentials: Potentials, solver: Any = None) -> Gaussian:
        return SparseGaussian(self._lines, factors, potentials, solver, self._query_solver)

    def _query_solver(self, action: Ints, context: Floats) -> SparseSolver:
        """The last is kept, since every Gaussian of a mixture is asked about the same rows."""
        last, key = self._last_query, (action.tobytes(), context.tobytes())
        if last is None or last[0] != key:
            last = self._last_query = key, SparseSolver(self._lines, action, context)
        return last[1]

    def properties(self, factors: Floats) -> list[Floats]:
        """Each probe row's variance, and its covariance with a weighted sum of them all."""
        rows = _rows(self._lines, factors, *probe_rows(self.structure))
        return [(rows * rows).sum(axis=1), rows @ (rows.T @ probe(rows.shape[0]) ** 2)]


class _Without:
    """`Lines` whose first ``n`` rows leave out some of the model's columns."""

    def __init__(self, lines: Lines, n: int, is_left_out: np.ndarray) -> None:
        self._lines, self._n, self.place = lines, n, lines.place
        self._is_kept = np.ones(len(lines.place), bool)
        self._is_kept[lines.place[is_left_out]] = False

    def matrix(self, action: Ints, context: Floats) -> Matrix:
        matrix = self._lines.matrix(action, context)
        end = matrix.first[self._n]
        matrix.value[:end] *= self._is_kept[matrix.column[:end]]
        return matrix


def _rows(lines: Lines, factors: Floats, action: Ints, context: Floats) -> sparse.csr_array:
    """The rows' loadings, with the columns in the order of elimination."""
    first, column, kind, value = lines.matrix(action, context)
    rows = sparse.csr_array((value * factors[kind], column, first), (len(action), len(lines.place)))
    rows.sum_duplicates()
    return rows
