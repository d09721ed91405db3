"""The exact posterior of a Gaussian that is no tree."""

import math
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints, Stream
from pgm_bandits.base.cells import Cells
from pgm_bandits.base.jit import plain
from pgm_bandits.gaussian.choice import Choice
from pgm_bandits.gaussian.planner import in_chunks, no_choice
from pgm_bandits.gaussian.protocol import CALL_WORK, Gaussian, Potentials, requests
from pgm_bandits.gaussian.sparse import draws as kernels
from pgm_bandits.gaussian.sparse import rotations
from pgm_bandits.gaussian.sparse.batch import SparseBatch
from pgm_bandits.gaussian.sparse.lines import Lines, Without
from pgm_bandits.gaussian.sparse.pattern import MOST_ENTRIES, too_large

_FEW_ROWS = 1_000  # that may wait to be pooled
_FEW_QUERIES = 3e6  # of work, up to which solving for each row beats a new factor for them all


class SparseGraph(Gaussian):
    """Its draws are the columns, in the order of elimination.

    It keeps its potentials, since the variances of many rows come from a factor that has room
    for those rows.
    """

    def __init__(
        self,
        lines: Lines,
        factors: Floats,
        potentials: Potentials,
        batch: Any = None,
    ) -> None:
        self._lines, self._factors, self._design = lines, factors, lines.terms.design
        self.noise_shape = (n_columns := len(lines.place),)
        self._loading = plain(lines.terms.loading_at(factors))
        self._steps = lines.plan.shared, lines.plan.own(self._loading)
        self._own = list(lines.plan.own_column)
        self._always = lines.always.copy()  # an own column joins once a reward touches it
        self._always[lines.plan.own_column] = 0
        heads = np.zeros(n_columns, rotations.HEAD)
        heads["diagonal"] = 1.0
        self._factor = heads, np.empty(1024, np.int32), np.empty(1024), np.zeros(1, np.int64)
        self._work = np.zeros(n_columns), np.empty(n_columns, np.int32)
        self._scratch = self._new_scratch()
        self._misfit = 0.0
        self._pooled, self._waiting = potentials, list[tuple[Any, ...]]()
        if not self._start_from(batch or exact_batch(lines, *potentials[:2]), *potentials[2:]):
            self._pooled = Potentials._make(column[:0] for column in potentials)
            self.add(potentials)

    def _start_from(self, batch: SparseBatch, precision: Floats, target: Floats) -> bool:
        """Take the batch's rows at once. False, with nothing done, if that would lose digits."""
        factor, pattern = batch.factor(self._factors, precision, target), batch.pattern
        if not factor.is_accurate:
            return False
        self._always[pattern.used] = self._lines.always[pattern.used]
        first = pattern.first[len(target) :]
        self._grow(int(first[-1] - first[0]) + len(factor.tail) ** 2 // 2)
        rotations.adopt(
            self._factor, pattern.used, first, pattern.column,
            factor.value, factor.diagonal, factor.tail, factor.solved,
        )  # fmt: skip
        self._misfit = batch.means(factor, precision, target)[1]
        return True

    def _grow(self, size: int) -> None:
        heads, index, value, used = self._factor
        pools = np.empty(2 * size + len(heads), np.int32), np.empty(2 * size + len(heads))
        pools[0][: used[0]], pools[1][: used[0]] = index[: used[0]], value[: used[0]]
        self._factor = heads, *pools, used

    @property
    def size(self) -> int:
        """About how many numbers a choice reads."""
        return self._factor[3].item() + len(self._lines.place) + self._lines.n_actions

    @property
    def round_work(self) -> float:  # type: ignore[override]
        return 4 * CALL_WORK + self.size / 2 + 8 * self._lines.n_actions

    def add(self, potentials: Potentials) -> None:
        action, context, precision, target = potentials
        for row in zip(
            action, context, self._design.features(context), precision, target, strict=True
        ):
            self.add_one(*row)

    def add_one(
        self, action: int, context: Floats, x: Floats, precision: float, target: float
    ) -> None:
        self._rotate_in(self._loading, (int(action), plain(context), plain(x)), precision, target)
        self._waiting.append((action, *context.tolist(), precision, precision * target))
        if len(self._waiting) > max(_FEW_ROWS, len(self._pooled.action)):
            self._pool()

    def _rotate_in(self, loading: Floats, row: tuple, precision: float, target: float) -> None:
        """Multiply in the potential of a ``row``: its action, context and features."""
        given = self._lines.table, loading, *row, math.sqrt(precision), float(target), *self._work
        is_retry = False
        while (misfit := rotations.add_row(self._factor, *given, is_retry)) < 0:
            if (size := int(self._factor[0]["size"].sum())) > MOST_ENTRIES:
                raise too_large(size)
            self._grow(len(self._factor[1]))
            is_retry = True
        self._misfit += misfit
        for column in self._own:
            self._always[column.item(row[0])] = 1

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
        row = int(action), plain(context), plain(x), *self._work
        return rotations.one_moments(self._factor, self._lines.table, self._loading, *row)

    def row_moments(self, action: Ints, context: Floats) -> tuple[Floats, Floats]:
        return self._marginals(action, context, None)

    def renewed_moments(
        self, action: Ints, context: Floats, is_fresh: np.ndarray, factors: Floats
    ) -> tuple[Floats, Floats]:
        """`row_moments`, if the rows had new copies of some columns, ``(E,)``, at these factors."""
        mean, variance = self._marginals(action, context, is_fresh)
        fresh = self._lines.rows(factors, action, context)[:, self._lines.place[is_fresh]]
        return mean, variance + (fresh * fresh).sum(axis=1)

    def _solves_each(self, n: int) -> bool:
        """Whether to solve for each of ``n`` rows, rather than make a factor with room for all."""
        return n * self.size < _FEW_QUERIES

    def _marginals(
        self, action: Ints, context: Floats, is_left_out: np.ndarray | None
    ) -> tuple[Floats, Floats]:
        lines, loading = self._lines, self._loading
        if self._solves_each(len(action)):
            if is_left_out is not None:
                loading = loading * ~is_left_out[lines.terms.column]
            rows = plain(action, np.int64), plain(context), plain(self._design.features(context))
            mean, variance = rotations.row_moments(self._factor, lines.table, loading, *rows)
            return mean, variance
        if is_left_out is not None:
            lines = cast(Lines, Without(lines, len(action), is_left_out))
        none = np.zeros(len(action))
        pairs = zip((action, context, none, none), self._pool(), strict=True)
        both = Potentials._make(map(np.concatenate, pairs))
        batch = kept_batch(exact_batch, lines, *both[:2])
        mean, variance, _ = batch.marginals(self._factors, *both[2:])
        return mean[: len(action)], variance[: len(action)]

    def moments(self, context: Floats) -> tuple[Floats, Floats]:
        action = np.arange(self._lines.n_actions)
        return self.row_moments(action, np.tile(context, (len(action), 1)))

    def log_evidence(self) -> float:
        return 0.0 - self._misfit / 2 - float(np.log(self._factor[0]["diagonal"]).sum())

    def draw(self, noise: Floats) -> Floats:
        eps = np.array(noise, np.float64, order="C")
        kernels.solve(self._factor, eps)
        return eps

    def loadings(self, action: Ints, weight: Floats, context: Floats) -> Floats:
        """Those of ``Σ weight η[action]`` on the noise of a `draw`."""
        contexts = np.tile(context, (len(action), 1))
        found = weight @ self._lines.rows(self._factors, action, contexts)
        rotations.solve_transposed(self._factor, found)
        return found

    def values(self, draws: Floats, context: Floats) -> Floats:
        lines, out = self._lines, np.empty((len(draws), self._lines.n_actions))
        fixed = lines.table, lines.spans, *self._steps, self._loading
        x = self._design.features(context[None])[0]
        kernels.scores(*fixed, plain(context), plain(x), draws, out)
        return out

    def row_values(self, draws: Floats, action: Ints, context: Floats) -> Floats:
        return (self._lines.rows(self._factors, action, context) @ draws.T).T

    def columns(self, draws: Floats, rng: np.random.Generator) -> Floats:
        return draws[:, self._lines.place]

    def top(self, k: int, context: Floats, choice: Choice, stream: Stream) -> Ints:
        design, contexts = self._design, context[None]
        request = contexts, design.features(contexts), design.offsets(context)[None]
        return self.best(k, *request, choice, stream)

    def top_many(self, k: int, contexts: Floats, choice: Choice, stream: Stream) -> Ints:
        batches = requests(self._design, contexts)
        return np.concatenate([self.best(k, *each, choice, stream) for each in batches])

    def best(
        self, k: int, contexts: Floats, xs: Floats, offsets: Floats, choice: Choice, stream: Stream
    ) -> Ints:
        """The best ``k`` actions for each of ``n`` requests, ``(n, k)``."""
        lines, out = self._lines, np.empty((len(contexts), k), np.int64)
        fixed = self._factor, lines.table, lines.spans, *self._steps, self._always, self._loading
        asked = *choice.filter(), choice.temperature, choice.worth()

        def answer(chunk: slice, own: Stream) -> None:
            request = plain(contexts[chunk]), plain(xs[chunk]), plain(offsets[chunk])
            scratch = self._scratch if own is stream else self._new_scratch()
            kernels.top[choice.values is not None](
                *fixed, *request, *asked, scratch, own, out[chunk]
            )

        if len(out) == 1:
            answer(slice(1), stream)
        else:
            in_chunks(answer, range(len(out)), self.size / 20, stream)
        if out.size and (out.item(-1) if len(out) == 1 else out[:, -1].min()) < 0:
            raise no_choice()
        return out

    def _new_scratch(self) -> tuple[np.ndarray, ...]:
        lines, n = self._lines, len(self._lines.place)
        by_column = np.empty(n, np.uint8), np.empty(n, np.int32), np.zeros(n)
        return *by_column, np.zeros(lines.terms.start[-1]), np.empty(lines.n_actions)


def exact_batch(lines: Lines, action: Ints, context: Floats) -> SparseBatch:
    return SparseBatch(lines.matrix(action, context), len(lines.place))


def kept_batch(make: Callable[..., Any], lines: Lines, action: Ints, context: Floats) -> Any:
    """The last is kept, since every Gaussian of a mixture is asked about the same rows."""
    last, key = lines.last_batch, (make, action.tobytes(), context.tobytes())
    if last is None or last[0] != key:
        last = lines.last_batch = key, make(lines, action, context)
    return last[1]
