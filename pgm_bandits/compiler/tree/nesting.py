"""From loadings to a tree.

A column's *support* is the set of actions that load on it. The columns form a tree when any two
supports are nested or disjoint, and each column carries one vector, times a gain for each action.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.compiler.graph.nodes import NotATree, named

# Loadings that differ by less than this, relatively, differ by rounding.
TOLERANCE = 1e-10


@dataclass(frozen=True)
class Supports:
    """A laminar family of supports."""

    pattern: sparse.csr_array  # (K, E), non-zero where an action loads on a column
    size: Ints  # (E,)
    first: Ints  # (E,): the support's lowest action
    above: Ints  # (E,): the previous column in order of falling size that holds it, or -1
    top: Ints  # (K,): the action's first column in that order, or -1
    bottom: Ints  # (K,): its last


def entry_rows(matrix: sparse.csr_array) -> Ints:
    return np.repeat(np.arange(matrix.shape[0], dtype=np.int32), np.diff(matrix.indptr))


def find_supports(matrices: Sequence[sparse.csr_array], site_of: Callable[[int], str]) -> Supports:
    """List each action's columns by falling size: the family is laminar exactly when each column
    follows the same column in all its lists.
    """
    pattern = sum((abs(m) for m in matrices[1:]), abs(matrices[0])) if matrices[1:] else matrices[0]
    n_actions, n_columns = pattern.shape
    size = np.bincount(pattern.indices, minlength=n_columns)
    order = np.argsort(-size, kind="stable").astype(np.int32)
    rank = np.empty_like(order)
    rank[order] = np.arange(n_columns)
    ranked = (np.ones(pattern.nnz, bool), rank[pattern.indices], pattern.indptr)
    lists = sparse.csr_array(ranked, pattern.shape)
    lists.sort_indices()
    columns = order[lists.indices]

    has_any = np.diff(pattern.indptr) > 0
    starts, stops = pattern.indptr[:-1][has_any], pattern.indptr[1:][has_any]
    previous = np.roll(columns, 1)
    previous[starts] = -1
    above = np.full(n_columns, -1, np.int32)
    above[columns] = previous
    if (clashes := above[columns] != previous).any():
        entry = clashes.argmax()
        column = columns[entry]
        # Of its two predecessors, the smaller cannot hold all of its support.
        other = max({previous[entry], above[column]} - {-1}, key=rank.__getitem__)
        raise NotATree(
            f"The effects of {named({site_of(column), site_of(other)})} are crossed: they reach "
            "sets of actions that overlap, and neither holds the other."
        )

    first = np.full(n_columns, n_actions, np.int32)
    np.minimum.at(first, columns, entry_rows(pattern))
    top, bottom = np.full((2, n_actions), -1, np.int32)
    top[has_any], bottom[has_any] = columns[starts], columns[stops - 1]
    return Supports(pattern, size, first, above, top, bottom)


def factorise(
    matrices: Sequence[sparse.csr_array], supports: Supports, site_of: Callable[[int], str]
) -> tuple[Floats, Floats]:
    """``gain`` and ``loading`` with ``matrices[f][a, c] = gain[a] * loading[c, f]`` on supports."""
    n_actions, n_columns = supports.pattern.shape
    loading, at_top = np.zeros((n_columns, len(matrices))), np.zeros((n_actions, len(matrices)))
    for f, matrix in enumerate(matrices):
        rows, columns = entry_rows(matrix), matrix.indices
        is_first, is_top = supports.first[columns] == rows, supports.top[rows] == columns
        loading[columns[is_first], f] = matrix.data[is_first]
        at_top[rows[is_top], f] = matrix.data[is_top]

    gain, loaded, used = np.ones(n_actions), supports.top >= 0, supports.size > 0
    reference = loading[supports.top[loaded]]
    f = np.abs(reference).argmax(axis=1)
    with np.errstate(all="ignore"):  # a gain of zero fails the comparison below
        gain[loaded] = at_top[loaded, f] / reference[np.arange(len(f)), f]
        gain[np.abs(gain - 1) < TOLERANCE / 100] = 1.0
        loading[used] /= gain[supports.first[used], None]
        for matrix, vector in zip(matrices, loading.T, strict=True):
            ratio = vector[matrix.indices] / matrix.data
            ratio *= gain[entry_rows(matrix)]
            count = np.bincount(matrix.indices, minlength=n_columns)
            varies = (count > 0) & (count != supports.size)
            varies[matrix.indices[~(np.abs(ratio - 1) <= TOLERANCE)]] = True
            if varies.any():
                raise NotATree(
                    f"A value of site {site_of(_uneven(matrix, supports, varies))!r} has different "
                    "coefficients for the actions that share it, as a group-level covariate or a "
                    "zero-sum effect has. A tree allows only one factor for each action."
                )
    return gain, loading


def _uneven(matrix: sparse.csr_array, supports: Supports, varies: np.ndarray) -> int:
    """The column to blame. Gains that were read off a covariate make the innocent ones vary."""
    one = np.zeros(matrix.shape[1])
    one[matrix.indices] = matrix.data
    is_uneven = np.zeros(matrix.shape[1], bool)
    is_uneven[matrix.indices[~np.isclose(matrix.data, one[matrix.indices], TOLERANCE, 0)]] = True
    has_gains = is_uneven[(supports.size > 1) & (one != 0)].all()
    return int((varies if has_gains or not is_uneven.any() else is_uneven).argmax())


def canonical_tree(supports: Supports) -> tuple[Ints, Ints, Ints]:
    """``parent``, ``leaf`` and ``column_node``: a node per distinct support, a root, and leaves."""
    n_actions, n_columns = supports.pattern.shape

    def key(first: Ints, size: Ints | int) -> Ints:
        return first.astype(np.int64) * (n_actions + 1) + (n_actions - size)

    # In a laminar family, a set is known by its size and its lowest member. The root's key is 0.
    used = np.flatnonzero(supports.size)
    keys = [
        np.zeros(1, int),
        key(np.arange(n_actions), 1),
        key(supports.first, supports.size)[used],
    ]
    distinct, node = np.unique(np.concatenate(keys), return_inverse=True)
    leaf, column_node = node[1 : n_actions + 1], np.zeros(n_columns + 1, int)  # -1 gives the root
    column_node[used] = node[n_actions + 1 :]

    parent = np.zeros(len(distinct), int)
    for child, holder in ((leaf, supports.bottom), (column_node[used], supports.above[used])):
        is_below = child != column_node[holder]
        parent[child[is_below]] = column_node[holder[is_below]]
    if n_actions == 1:  # even a lone action's leaf is not the root
        parent, leaf = np.zeros(2, int), leaf + 1

    edges = (np.ones(len(parent) - 1, bool), (parent[1:], np.arange(1, len(parent))))
    order = breadth_first_order(sparse.csr_array(edges, (len(parent),) * 2), 0, True, False)
    position = np.empty(len(order), np.int32)
    position[order] = np.arange(len(order))
    parent = position[parent[order]]
    parent[0] = -1
    return parent, position[leaf], np.where(supports.size > 0, position[column_node[:-1]], -1)
