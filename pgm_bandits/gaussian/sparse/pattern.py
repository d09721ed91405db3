"""Where the factor's entries lie, worked out before any of them is.

The factor's leading rows are sparse. From the first that would be nearly full, the rest is a dense
*tail*. The rows of ``A`` and the sparse rows of ``R`` play the same part, since each adds a
rank-one matrix to what is left of ``Q``, so one list holds them both: the *sources*.
"""

from typing import NamedTuple

import numpy as np

from pgm_bandits.base.arrays import Ints
from pgm_bandits.base.errors import TooLarge
from pgm_bandits.base.jit import kernel
from pgm_bandits.gaussian.sparse.lines import Matrix

MOST_ENTRIES = 2**25  # of the factor: a dense tail of 8,192 columns
DENSE_SHARE = 0.4  # of its possible entries, at which a row counts as full


class Pattern(NamedTuple):
    """For ``n`` rows that touch ``m`` columns, renumbered from 0, of which ``lead`` are sparse."""

    used: Ints  # (m,): their numbers before
    slot: Ints  # for each entry of the `Matrix`, its entry among the sources
    first: Ints  # (n + lead + 1,): where each source starts
    column: Ints  # each entry's column, rising within a source; R's diagonal is left out
    by_column: Ints  # (m + 1,): where each column starts in the next two
    entry: Ints  # the entries, column by column
    source: Ints  # their sources
    lead: int


def analyse(matrix: Matrix, n_columns: int, most: int) -> Pattern:
    """Raises `TooLarge` if the factor would fill in past the ``most`` entries."""
    is_used = np.zeros(n_columns, bool)
    is_used[matrix.column] = True
    columns = np.flatnonzero(is_used)
    n, m = len(matrix.first) - 1, len(columns)
    row = np.repeat(np.arange(n), np.diff(matrix.first))
    keys, slot = np.unique(row * m + (is_used.cumsum() - 1)[matrix.column], return_inverse=True)
    row, index = np.divmod(keys, max(m, 1))
    first = np.searchsorted(row, np.arange(n + 1))
    first, index, size = _fill(first, index.astype(np.int32), m, most)
    if size > most:
        raise too_large(size)
    by_column, entry, source = _transpose(first, index, m)
    return Pattern(columns, slot, first, index, by_column, entry, source, len(first) - 1 - n)


def too_large(size: int) -> TooLarge:
    return TooLarge(
        f"The factor of this model's precision would fill in to {size:,} entries or more, and the "
        f"limit is {MOST_ENTRIES:,}. That happens when effects with thousands of levels each are "
        "crossed. Two can be, if the scales are learned and one is a category of the context; "
        "otherwise drop one, nest it in another, or pool its rare levels."
    )


@kernel
def _fill(rows: Ints, row_index: Ints, m: int, most: int) -> tuple[Ints, Ints, int]:
    """Append R's sparse rows to the sources. Also returns R's size, which may end past ``most``.

    Row ``j`` of R is the union of the sources that begin at column ``j``.
    """
    n = len(rows) - 1
    first, index = np.empty(n + m + 1, np.int64), np.empty(2 * len(row_index) + m, np.int32)
    for i in range(n + 1):
        first[i] = rows[i]
    for p in range(len(row_index)):
        index[p] = row_index[p]
    head, following, mark = np.full(m, -1), np.empty(n + m, np.int64), np.full(m, -1)
    for source in range(n):
        if first[source] < first[source + 1]:
            following[source], head[index[first[source]]] = head[index[first[source]]], source
    lead = 0
    while lead < m and first[n + lead] - first[n] <= most:
        start = end = first[n + lead]
        if start + m > len(index):
            index = np.concatenate((index, index))
        source = head[lead]
        while source >= 0:
            for p in range(first[source] + 1, first[source + 1]):
                if mark[index[p]] != lead:
                    mark[index[p]], index[end] = lead, index[p]
                    end += 1
            source = following[source]
        if end - start >= DENSE_SHARE * (m - lead - 1):
            break
        index[start:end].sort()
        if end > start:
            following[n + lead], head[index[start]] = head[index[start]], n + lead
        lead += 1
        first[n + lead] = end
    size = first[n + lead] - first[n]
    size += (m - lead) * (m - lead - 1) // 2 if size <= most else 0
    return first[: n + lead + 1].copy(), index[: first[n + lead]].copy(), size


@kernel
def _transpose(first: Ints, index: Ints, m: int) -> tuple[Ints, Ints, Ints]:
    """By column: where its entries start, ``(m + 1,)``, and each entry's place and source."""
    by_column = np.zeros(m + 2, np.int64)
    for column in index:
        by_column[column + 2] += 1
    for column in range(m):
        by_column[column + 2] += by_column[column + 1]
    entry, sources = np.empty(len(index), np.int64), np.empty(len(index), np.int32)
    for source in range(len(first) - 1):
        for p in range(first[source], first[source + 1]):
            at = by_column[index[p] + 1]
            entry[at], sources[at], by_column[index[p] + 1] = p, source, at + 1
    return by_column[:-1], entry, sources
