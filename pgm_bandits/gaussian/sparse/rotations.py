"""The factor while playing: each reward's row is rotated in (George and Heath, 1980).

A ``factor`` is ``(heads, index, value, used)``. Row ``j`` of ``R`` has its entries right of the
diagonal at ``heads[j].start`` in the pools ``index`` and ``value``, of which ``used[0]`` are taken.
``R eps = solved + z`` for standard normal ``z``. Every row's columns, but for the first, are among
those of that first column's row; so a new row changes one chain of rows, and few gain entries.
"""

import math

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.base.jit import (
    Records,
    brief,
    inline,
    inner,
    kernel,
    pinned,
    reducing,
    signed,
    unsigned,
)
from pgm_bandits.gaussian.sparse.lines import entries
from pgm_bandits.gaussian.sparse.pattern import DENSE_SHARE

_LONG_RUN = 32

HEAD = np.dtype(
    [
        ("start", "i8"),
        ("size", "i4"),
        ("room", "i4"),
        ("run", "i4"),  # its last entries that are the last columns too, and need no index
        ("diagonal", "f8"),
        ("solved", "f8"),
    ],
    align=True,
)


@inner
def _measure_run(head: Records, index: Ints, n_columns: int) -> None:
    """Count the row's last entries that are also the factor's last columns."""
    run = 0
    while run < head.size and index[head.start + head.size - 1 - run] == n_columns - 1 - run:
        run += 1
    head.run = run


@inner
def _widen(factor: tuple, j: int, wanted: Ints) -> int:
    """Give row ``j`` the rising columns ``wanted``. Returns how many are new, or -1 for no room."""
    heads, index, value, used = factor
    head, later = heads[j], len(heads) - j - 1
    new, at, end = 0, head.start, head.start + head.size
    for column in wanted:
        while at < end and index[at] < column:
            at += 1
        new += at == end or index[at] != column
    if not new:
        return 0
    is_full = head.size + new >= DENSE_SHARE * later
    size, start = later if is_full else head.size + new, head.start
    if size > head.room:
        room = min(later, size + size // 2)
        if used[0] + room > len(index):
            return -1
        start, head.room = used[0], room
        used[0] += room
    old, asked = end - 1, len(wanted) - 1
    for i in range(size - 1, -1, -1):  # from the back, so that it can be done in place
        ours = index[old] if old >= head.start else -1
        theirs = wanted[asked] if asked >= 0 else -1
        column = j + 1 + i if is_full else max(ours, theirs)
        index[start + i], value[start + i] = column, value[old] if ours == column else 0.0
        old, asked = old - (ours == column), asked - (theirs == column)
    head.start, head.size = start, size
    _measure_run(head, index, len(heads))
    return new


@inner
def _make_way(factor: tuple, columns: Ints, is_retry: bool) -> bool:
    """Widen the rows that a new row with these rising columns will pass. False for no room.

    It stops at the first row that needs nothing, unless an earlier try broke off further on.
    """
    heads, index, _, _ = factor
    while len(columns):
        head = heads[columns[0]]
        new = _widen(factor, signed(columns[0]), columns[1:])
        if new < 0 or not (new or is_retry):
            return new == 0
        columns = index[head.start : head.start + head.size]
    return True


@inner
def _scatter(
    table: tuple, loading: Floats, action: int, context: Floats, features: Floats, row: Floats,
    columns: Ints,
) -> int:  # fmt: skip
    """Add one row of ``A`` to ``row``, list its distinct columns in order, and count them."""
    size = 0
    for t in range(len(table[1])):
        start, stop, gain = entries(table, t, action, context)
        for z in range(start, stop):
            column, entry = table[7][z], gain * loading[z] * features[table[8][z]]
            if entry != 0:
                row[column] += entry
                at = size
                while at and columns[at - 1] > column:
                    at -= 1
                if not at or columns[at - 1] != column:
                    for i in range(size, at, -1):
                        columns[i] = columns[i - 1]
                    columns[at], size = column, size + 1
    return size


@reducing
def _rotate(head: Records, index: Ints, value: Floats, row: Floats, cos: float, sin: float) -> None:
    middle = head.start + head.size - head.run
    for q in range(unsigned(head.start), unsigned(middle)):
        column = np.uint32(index[q])
        upper, lower = value[q], row[column]
        value[q], row[column] = cos * upper + sin * lower, cos * lower - sin * upper
    ours, theirs = value[middle : middle + head.run], row[len(row) - head.run :]
    for i in range(unsigned(head.run)):
        upper, lower = ours[i], theirs[i]
        ours[i], theirs[i] = cos * upper + sin * lower, cos * lower - sin * upper


@reducing
def _dense_dot(ours: Floats, theirs: Floats) -> float:
    total = 0.0
    for i in range(unsigned(len(ours))):
        total += ours[i] * theirs[i]
    return total


@inline
def dot(head: Records, index: Ints, value: Floats, eps: Floats) -> float:
    """A row of R, less its diagonal, times ``eps``. SIMD lanes pay only on a long run."""
    run = head.run if head.run >= _LONG_RUN else 0
    q, middle = unsigned(head.start), unsigned(head.start + head.size - run)
    one, even, odd = unsigned(1), 0.0, 0.0
    while q + one < middle:  # two sums, so that neither waits for the other
        even += value[q] * eps[np.uint32(index[q])]
        odd += value[q + one] * eps[np.uint32(index[q + one])]
        q += unsigned(2)
    if q < middle:
        even += value[q] * eps[np.uint32(index[q])]
    if run:
        odd += _dense_dot(value[signed(middle) : signed(middle) + run], eps[len(eps) - run :])
    return even + odd


@pinned
@kernel
def add_row(
    factor: tuple, table: tuple, loading: Floats, action: int, context: Floats, features: Floats,
    scale: float, target: float, row: Floats, columns: Ints, is_retry: bool,
) -> float:  # fmt: skip
    """Multiply in ``exp(-scale² (target - aᵀeps)² / 2)``. ``row`` is zeros, and is left so.

    Returns the squared residual, or -1 if the pools must grow first.
    """
    heads, index, value, _ = factor
    size = _scatter(table, loading, action, context, features, row, columns)
    has_room = _make_way(factor, columns[:size], is_retry)
    for column in columns[:size]:
        row[column] *= scale if has_room else 0.0
    if not has_room:
        return -1.0
    j, target = signed(columns[0]) if size else -1, scale * target
    while j >= 0:
        head = heads[j]
        if row[j] != 0:
            norm = math.hypot(head.diagonal, row[j])
            cos, sin = head.diagonal / norm, row[j] / norm
            head.diagonal, row[j] = norm, 0.0
            head.solved, target = cos * head.solved + sin * target, cos * target - sin * head.solved
            _rotate(head, index, value, row, cos, sin)
        j = signed(index[head.start]) if head.size else -1
    return target * target


@reducing
def _subtract(head: Records, index: Ints, value: Floats, row: Floats, times: float) -> None:
    middle = head.start + head.size - head.run
    for q in range(unsigned(head.start), unsigned(middle)):
        row[np.uint32(index[q])] -= times * value[q]
    ours, theirs = value[middle : middle + head.run], row[len(row) - head.run :]
    for i in range(unsigned(head.run)):
        theirs[i] -= times * ours[i]


@kernel
def solve_transposed(factor: tuple, row: Floats) -> None:
    """Replace ``a`` by the ``q`` with ``Rᵀq = a``."""
    heads, index, value, _ = factor
    for j in range(len(heads)):
        if row[j] != 0:
            row[j] /= heads[j].diagonal
            _subtract(heads[j], index, value, row, row[j])


@inner
def _moments(
    factor: tuple, table: tuple, loading: Floats, action: int, context: Floats, features: Floats,
    row: Floats, columns: Ints,
) -> tuple[float, float]:  # fmt: skip
    """The mean ``qᵀsolved`` and variance ``|q|²`` of ``aᵀeps``, where ``Rᵀq = a``."""
    heads, index, value, _ = factor
    size = _scatter(table, loading, action, context, features, row, columns)
    mean = variance = 0.0
    while size:  # ``columns`` holds, in order, how far each chain has come
        j = signed(columns[0])
        head = heads[j]
        q, row[j] = row[j] / head.diagonal, 0.0
        mean, variance = mean + q * head.solved, variance + q * q
        _subtract(head, index, value, row, q)
        following, at = index[head.start] if head.size else -1, 1
        while at < size and columns[at] < following:
            columns[at - 1], at = columns[at], at + 1
        if following >= 0 and (at == size or columns[at] != following):
            columns[at - 1] = following
        else:
            for i in range(at, size):
                columns[i - 1] = columns[i]
            size -= 1
    return mean, variance


@pinned
@brief
def one_moments(
    factor: tuple, table: tuple, loading: Floats, action: int, context: Floats, features: Floats,
    row: Floats, columns: Ints,
) -> tuple[float, float]:  # fmt: skip
    return _moments(factor, table, loading, action, context, features, row, columns)


@kernel
def row_moments(
    factor: tuple, table: tuple, loading: Floats, action: Ints, context: Floats, features: Floats
) -> Floats:
    """The means and the variances of ``n`` rows, ``(2, n)``."""
    out, size = np.empty((2, len(action))), len(factor[0])
    row, columns = np.zeros(size), np.empty(size, np.int32)
    for i in range(len(action)):
        out[0, i], out[1, i] = _moments(
            factor, table, loading, action[i], context[i], features[i], row, columns
        )
    return out


@kernel
def adopt(
    factor: tuple, columns: Ints, first: Ints, index: Ints, value: Floats, diagonal: Floats,
    tail: Floats, solved: Floats,
) -> None:  # fmt: skip
    """Fill an empty factor, whose pools have room, from a `SparseBatch`'s."""
    heads, pool_index, pool_value, used = factor
    m, lead = len(columns), len(columns) - len(tail)
    for j in range(m):
        head, at = heads[columns[j]], used[0]
        head.start, head.diagonal, head.solved = at, diagonal[j], solved[j]
        if j < lead:
            for q in range(first[j], first[j + 1]):
                pool_index[at], pool_value[at], at = columns[index[q]], value[q], at + 1
        else:
            for i in range(j + 1, m):
                pool_index[at], pool_value[at], at = columns[i], tail[j - lead, i - lead], at + 1
        head.size = head.room = at - head.start
        used[0] = at
        _measure_run(head, pool_index, len(heads))
