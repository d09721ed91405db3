"""Every action's ``aᵀeps`` at one context, by the steps of a `Plan`."""

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.base.jit import inline, inner, unsigned
from pgm_bandits.gaussian.sparse.lines import first_line


@inline
def line_sum(table: tuple, loading: Floats, start: int, stop: int, x: Floats, eps: Floats) -> float:
    """``Σ loading[z] x[feature[z]] eps[column[z]]`` over one line's entries."""
    total = 0.0
    for z in range(start, stop):
        total += loading[z] * x[np.uint32(table[8][z])] * eps[np.uint32(table[7][z])]
    return total


@inner
def sum_shared(
    table: tuple, spans: Ints, steps: tuple, loading: Floats, context: Floats, x: Floats,
    eps: Floats, sums: Floats, out: Floats,
) -> None:  # fmt: skip
    """Set ``out``, ``(K,)``, to all but the own terms. ``sums``, by line, starts and ends 0."""
    start, group_of, gain_of, groups, gains, _, first, _, _ = table
    order, host, guests, guest = steps
    for a in range(len(out)):
        out[a] = 0.0
    for t in order:
        base, ours, span = first_line(table, t, context), sums[start[t] : start[t + 1]], spans[t]
        for at in range(unsigned(0), unsigned(len(ours)), unsigned(span)):
            line = unsigned(base) + at
            low, high = unsigned(first[line]), unsigned(first[line + unsigned(1)])
            ours[at] += line_sum(table, loading, low, high, x, eps)
        if host[t] >= 0:
            for c in range(guests[t + 1] - guests[t]):
                sums[start[host[t]] + c * spans[host[t]]] += ours[guest[guests[t] + c]]
        elif group_of[t] < 0:
            size = ours[0]
            for a in range(unsigned(len(out))):
                out[a] += size if gain_of[t] < 0 else size * gains[gain_of[t], a]
        else:
            group = groups[group_of[t]]
            if gain_of[t] < 0:
                for a in range(unsigned(len(out))):
                    out[a] += ours[np.uint32(group[a])]
            else:
                gain = gains[gain_of[t]]
                for a in range(unsigned(len(out))):
                    out[a] += gain[a] * ours[np.uint32(group[a])]
        for at in range(unsigned(0), unsigned(len(ours)), unsigned(span)):
            ours[at] = 0.0


@inner
def add_own(own: tuple, x: Floats, eps: Floats, listed: Ints, out: Floats) -> None:
    """Add to ``out``, ``(K,)``, the own columns among those ``listed``."""
    _, features, loadings, _, owner = own
    for at in range(len(listed)):
        column = np.uint32(listed[at])
        if owner[column] >= 0:
            i = owner[column] // len(out)
            a = owner[column] - i * len(out)
            out[a] += x[features[i]] * loadings[i, a] * eps[column]
