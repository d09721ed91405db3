"""The terms as the kernels read them, with the columns in the order of their elimination."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.base.jit import inline, kernel, plain, signed, unsigned
from pgm_bandits.gaussian.sparse.plan import Plan, plan
from pgm_bandits.modelling.structure import GaussianTerms

_FEW_LINES = 256  # of a term whose columns are cheap to share; a category with more is large


class Matrix(NamedTuple):
    """Some rows of ``A``, before the scales' factors. A row may hold a column twice."""

    first: Ints  # (n + 1,)
    column: Ints
    kind: Ints
    value: Floats


class Sides(NamedTuple):
    """The columns of a model whose context has a large category, whose levels we call visitors.

    The last columns are shared, such as an intercept. The rest are the visitors' or the items'.
    """

    is_visitors: np.ndarray  # (E,)
    n_own: int  # how many are not shared


def _sides(terms: GaussianTerms, sizes: tuple[int, ...], spans: Ints) -> np.ndarray | None:
    """Whether each column is the visitors', and whether it is shared, ``(2, E)``."""
    if max(sizes, default=0) <= _FEW_LINES:
        return None
    lines, has_visitor = np.diff(terms.start), terms.stride[:, np.argmax(sizes)] > 0
    # An item's category need be shared only if visitors have tastes that fine.
    finest = (lines // spans)[has_visitor].max(initial=1)
    is_small = (lines <= _FEW_LINES) & ((spans > 1) | (lines <= finest))
    term = np.repeat(np.arange(len(lines)), np.diff(terms.first[terms.start]))
    is_visitors, is_shared = (
        np.bincount(terms.column, x[term], terms.n_columns) > 0 for x in (has_visitor, is_small)
    )
    return np.array([is_visitors, is_shared & ~is_visitors])


class Lines:
    """A `GaussianTerms` whose ``column`` entries are places in the order of elimination.

    A column that few of all possible rows touch, such as an item's, is eliminated first and with
    little fill. On a tree that puts children before parents, and there is no fill at all.
    """

    def __init__(self, terms: GaussianTerms, n_actions: int, sizes: tuple[int, ...]) -> None:
        self.terms, self.n_actions = terms, n_actions
        self.last_batch: Any = None  # a cache that the Gaussians of one model share
        share = np.zeros(terms.n_columns)
        always = np.zeros(terms.n_columns, np.uint8)
        # Each term's lines for one class of actions.
        self.spans = (terms.stride * np.array(sizes, int)).max(axis=1, initial=1)
        for t, span in enumerate(self.spans):
            first = terms.first[terms.start[t] : terms.start[t + 1] + 1]
            members = np.array([n_actions])
            if terms.group_of[t] >= 0:
                members = np.bincount(terms.groups[terms.group_of[t]] // span)
            weight = np.repeat(np.repeat(members / span, span), np.diff(first))
            share += np.bincount(terms.column[first[0] : first[-1]], weight, terms.n_columns)
            always[terms.column[first[0] : first[-1]]] |= span == 1
        sides = _sides(terms, sizes, self.spans)
        order = np.lexsort([share.round(9), *([] if sides is None else [sides[1]])])
        self.sides = None if sides is None else Sides(sides[0, order], int((~sides[1]).sum()))
        self.place = np.empty(terms.n_columns, np.int32)  # of each of the model's columns
        self.place[order] = np.arange(terms.n_columns)
        self.always = always[order]  # whether a term that reads no category has the column
        self.kind = plain(terms.kind, np.int32)
        self.table = (
            *(plain(x, np.int64) for x in (terms.start, terms.group_of, terms.gain_of)),
            plain(terms.groups, np.int32), plain(terms.gains), plain(terms.stride, np.int64),
            plain(terms.first, np.int64), self.place[terms.column], plain(terms.feature, np.int32),
        )  # fmt: skip

    @cached_property
    def plan(self) -> Plan:
        return plan(self.terms, self.n_actions, self.spans, self.place)

    def matrix(self, action: Ints, context: Floats) -> Matrix:
        features = plain(self.terms.design.features(context))
        rows = plain(action, np.int64), plain(context), features
        return Matrix(*_matrix(self.table, self.kind, plain(self.terms.loading), *rows))

    def rows(self, factors: Floats, action: Ints, context: Floats) -> sparse.csr_array:
        """The rows' loadings, ``(n, E)``."""
        first, column, kind, value = self.matrix(action, context)
        rows = sparse.csr_array(
            (value * factors[kind], column, first), (len(action), len(self.place))
        )
        rows.sum_duplicates()
        return rows


class Without:
    """`Lines` whose first ``n`` rows leave out some of the model's columns."""

    last_batch = None

    def __init__(self, lines: Lines, n: int, is_left_out: np.ndarray) -> None:
        self._lines, self._n, self.place = lines, n, lines.place
        self._is_kept = np.ones(len(lines.place), bool)
        self._is_kept[lines.place[is_left_out]] = False

    def matrix(self, action: Ints, context: Floats) -> Matrix:
        matrix = self._lines.matrix(action, context)
        end = matrix.first[self._n]
        matrix.value[:end] *= self._is_kept[matrix.column[:end]]
        return matrix


@inline
def first_line(table: tuple, t: int, context: Floats) -> int:
    """Term ``t``'s line at this context, for the first class of actions."""
    line, stride = table[0][t], table[5]
    for j in range(len(context)):
        if stride[t, j]:
            line += stride[t, j] * int(context[j])
    return line


@inline
def entries(table: tuple, t: int, action: int, context: Floats) -> tuple[int, int, float]:
    """Where term ``t``'s entries for one row start and stop, and their gain."""
    _, group_of, gain_of, groups, gains, _, first, _, _ = table
    line = first_line(table, t, context) + (groups[group_of[t], action] if group_of[t] >= 0 else 0)
    gain = gains[gain_of[t], action] if gain_of[t] >= 0 else 1.0
    return unsigned(first[line]), unsigned(first[line + 1]), gain


@kernel
def _matrix(
    table: tuple, kinds: Ints, loading: Floats, action: Ints, context: Floats, features: Floats
) -> tuple[Ints, Ints, Ints, Floats]:
    """The fields of `Matrix` for ``n`` rows. An entry is ``gain · loading · feature``, if not 0."""
    n_terms, columns, feature = len(table[1]), table[7], table[8]
    size = 0
    for i in range(len(action)):
        for t in range(n_terms):
            start, stop, _ = entries(table, t, action[i], context[i])
            size += signed(stop - start)
    first, value = np.zeros(len(action) + 1, np.int64), np.empty(size)
    column, kind, size = np.empty(size, np.int32), np.empty(size, np.int32), 0
    for i in range(len(action)):
        for t in range(n_terms):
            start, stop, gain = entries(table, t, action[i], context[i])
            for z in range(start, stop):
                value[size] = gain * loading[z] * features[i, feature[z]]
                column[size], kind[size] = columns[z], kinds[z]
                size += value[size] != 0
        first[i + 1] = size
    return first, column[:size], kind[:size], value[:size]
