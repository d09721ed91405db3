"""The exact posterior of a Gaussian that is no tree."""

import math

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints, Stream
from pgm_bandits.base.jit import plain
from pgm_bandits.gaussian.choice import Choice
from pgm_bandits.gaussian.planner import in_chunks, no_choice
from pgm_bandits.gaussian.sparse import draws, rotations
from pgm_bandits.gaussian.sparse.lines import Lines
from pgm_bandits.gaussian.sparse.pattern import MOST_ENTRIES, too_large
from pgm_bandits.gaussian.sparse.solver import SparseSolver


class SparseGraph:
    """The columns' posterior, given rows with the potentials of ``gaussian/solver.py``.

    It can start from a batch of rows, and takes more one at a time.
    Draws of ``eps`` are in the order of elimination. In a choice, ties are broken at random.
    """

    def __init__(self, lines: Lines, factors: Floats) -> None:
        self._lines, n_columns = lines, len(lines.place)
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

    def start_from(
        self, solver: SparseSolver, factors: Floats, precision: Floats, target: Floats
    ) -> bool:
        """Take the solver's rows at once. False, with nothing done, if that would lose digits."""
        factor, pattern = solver.factor(factors, precision, target), solver.pattern
        if not factor.is_accurate:
            return False
        self._always[pattern.used] = self._lines.always[pattern.used]
        first = pattern.first[len(target) :]
        self._grow(int(first[-1] - first[0]) + len(factor.tail) ** 2 // 2)
        rotations.adopt(
            self._factor, pattern.used, first, pattern.column,
            factor.value, factor.diagonal, factor.tail, factor.solved,
        )  # fmt: skip
        self._misfit = solver.means(factor, precision, target)[1]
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

    def add_row(
        self, action: int, context: Floats, x: Floats, precision: float, target: float
    ) -> None:
        """Multiply in one row, whose features are ``x``."""
        row = (
            int(action),
            plain(context),
            plain(x),
            math.sqrt(precision),
            float(target),
            *self._work,
        )
        table, is_retry = self._lines.table, False
        while (misfit := rotations.add_row(self._factor, table, self._loading, *row, is_retry)) < 0:
            if (size := int(self._factor[0]["size"].sum())) > MOST_ENTRIES:
                raise too_large(size)
            self._grow(len(self._factor[1]))
            is_retry = True
        self._misfit += misfit
        for column in self._own:
            self._always[column.item(action)] = 1

    def row_moments(self, action: int, context: Floats, x: Floats) -> tuple[float, float]:
        """The mean and variance of one row's η, less its offset."""
        row = int(action), plain(context), plain(x), *self._work
        return rotations.row_moments(self._factor, self._lines.table, self._loading, *row)

    def log_evidence(self) -> float:
        return 0.0 - self._misfit / 2 - float(np.log(self._factor[0]["diagonal"]).sum())

    def draw(self, noise: Floats) -> Floats:
        """Joint draws of the columns, affine in the standard normal ``noise``. Both ``(n, E)``."""
        eps = np.array(noise, np.float64, order="C")
        draws.solve(self._factor, eps)
        return eps

    def scores(self, eps: Floats, context: Floats, x: Floats) -> Floats:
        """Every action's η, less its offset, under ``(n, E)`` draws: ``(n, K)``."""
        lines, out = self._lines, np.empty((len(eps), self._lines.n_actions))
        fixed = lines.table, lines.spans, *self._steps, self._loading
        draws.scores(*fixed, plain(context), plain(x), eps, out)
        return out

    def top_many(
        self, k: int, contexts: Floats, xs: Floats, offsets: Floats, choice: Choice, stream: Stream
    ) -> Ints:
        """The best ``k`` actions for each of ``n`` requests, ``(n, k)``, on all cores."""
        lines, out = self._lines, np.empty((len(contexts), k), np.int64)
        fixed = self._factor, lines.table, lines.spans, *self._steps, self._always, self._loading
        asked = *choice.filter(), choice.temperature, choice.worth()

        def answer(chunk: slice, own: Stream) -> None:
            requests = plain(contexts[chunk]), plain(xs[chunk]), plain(offsets[chunk])
            scratch = self._scratch if own is stream else self._new_scratch()
            draws.top[choice.values is not None](
                *fixed, *requests, *asked, scratch, own, out[chunk]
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
