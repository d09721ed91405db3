"""Draws of the columns by back-substitution, and the best actions under them.

A choice draws only the columns that its context and its actions read, and those that they hang on.
"""

from typing import Any

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints, Stream
from pgm_bandits.base.jit import inline, inner, kernel, pinned, signed, unsigned
from pgm_bandits.gaussian.choice import worth_of
from pgm_bandits.gaussian.podium import ENTRY, drain, is_allowed, offer, reset
from pgm_bandits.gaussian.random import next_key, normal
from pgm_bandits.gaussian.sparse.lines import entries, first_line
from pgm_bandits.gaussian.sparse.rotations import dot


@kernel
def solve(factor: tuple, eps: Floats) -> None:
    """Turn standard normal noise, ``(n, E)``, into joint draws ``R⁻¹(solved + z)`` in place."""
    heads, index, value, _ = factor
    for draw in eps:
        for j in range(len(heads) - 1, -1, -1):
            head = heads[j]
            draw[j] = (head.solved + draw[j] - dot(head, index, value, draw)) / head.diagonal


@inner
def _draw(factor: tuple, needed: Ints, temperature: float, key: np.uint64, eps: Floats) -> None:
    """Draw the ``needed`` columns. Each has its own random number, whichever others are drawn."""
    heads, index, value, _ = factor
    for j in range(unsigned(len(heads))):
        if needed[j] and heads[j].size:
            needed[np.uint32(index[heads[j].start])] = 1
    for j in range(len(heads) - 1, -1, -1):
        if needed[unsigned(j)]:
            head = heads[unsigned(j)]
            rest = dot(head, index, value, eps) if head.size else 0.0
            eps[unsigned(j)] = (head.solved + temperature * normal(key, j) - rest) / head.diagonal


@inline
def _sum(table: tuple, loading: Floats, start: int, stop: int, x: Floats, eps: Floats) -> float:
    total = 0.0
    for z in range(start, stop):
        total += loading[z] * x[np.uint32(table[8][z])] * eps[np.uint32(table[7][z])]
    return total


@inner
def _score_all(
    table: tuple, spans: Ints, loading: Floats, context: Floats, x: Floats, eps: Floats,
    lines: Floats, out: Floats,
) -> None:  # fmt: skip
    """Fill ``out`` with every action's ``aᵀeps``. A term is summed once for each of its classes."""
    start, group_of, gain_of, groups, gains, _, first, _, _ = table
    shared = 0.0
    for a in range(len(out)):
        out[a] = 0.0
    for t in range(len(spans)):
        base = first_line(table, t, context)
        for at in range(unsigned(0), unsigned(start[t + 1] - start[t]), unsigned(spans[t])):
            line = unsigned(base) + at
            low, high = unsigned(first[line]), unsigned(first[line + unsigned(1)])
            lines[at] = _sum(table, loading, low, high, x, eps)
        if group_of[t] < 0 and gain_of[t] < 0:
            shared += lines[0]
        elif gain_of[t] < 0:
            group = groups[group_of[t]]
            for a in range(unsigned(len(out))):
                out[a] += lines[np.uint32(group[a])]
        elif group_of[t] < 0:
            gain, size = gains[gain_of[t]], lines[0]
            for a in range(unsigned(len(out))):
                out[a] += gain[a] * size
        else:
            group, gain = groups[group_of[t]], gains[gain_of[t]]
            for a in range(unsigned(len(out))):
                out[a] += gain[a] * lines[np.uint32(group[a])]
    for a in range(len(out)):
        out[a] += shared


@kernel
def scores(
    table: tuple, spans: Ints, loading: Floats, context: Floats, x: Floats, eps: Floats, out: Floats
) -> None:
    """Fill ``out``, ``(n, K)``, from ``(n, E)`` draws, at one context with features ``x``."""
    lines = np.empty(table[0][-1])
    for i in range(len(eps)):
        _score_all(table, spans, loading, context, x, eps[i], lines, out[i])


@inner
def _mark_all(table: tuple, spans: Ints, always: Ints, context: Floats, needed: Ints) -> None:
    """``always`` marks the columns of the terms that read no category."""
    start, first, column = table[0], table[6], table[7]
    for j in range(len(needed)):
        needed[j] = always[j]
    for t in range(len(spans)):
        if spans[t] > 1:
            for line in range(first_line(table, t, context), start[t + 1], spans[t]):
                for z in range(first[line], first[line + 1]):
                    needed[column[z]] = 1


@kernel
def _top(
    factor: tuple, table: tuple, spans: Ints, always: Ints, loading: Floats, contexts: Floats,
    xs: Floats, offsets: Floats, codes: Ints, keep: bool, temperature: float, worth: Any,
    scratch: tuple, stream: Stream, out: Ints,
) -> None:  # fmt: skip
    """Fill ``out``, ``(n, k)``, for ``n`` contexts, their features, and offsets ``(n, K or 1)``."""
    needed, eps, lines, eta = scratch
    podium, is_few = np.empty(out.shape[1], ENTRY), keep and 8 * len(codes) <= len(eta)
    for request in range(len(out)):
        context, x, bar, key = contexts[request], xs[request], reset(podium), next_key(stream)
        if is_few:
            for j in range(len(needed)):
                needed[j] = 0
            for a in codes:
                for t in range(len(spans)):
                    low, high, _ = entries(table, t, a, context)
                    for z in range(low, high):
                        needed[table[7][z]] = 1
        else:
            _mark_all(table, spans, always, context, needed)
        _draw(factor, needed, temperature, key, eps)
        if not is_few:
            _score_all(table, spans, loading, context, x, eps, lines, eta)
        step = signed(offsets.shape[1] > 1)
        for i in range(len(codes) if keep else len(eta)):
            a = codes[i] if keep else i
            if is_few:
                eta[a] = 0.0
                for t in range(len(spans)):
                    low, high, gain = entries(table, t, a, context)
                    eta[a] += gain * _sum(table, loading, low, high, x, eps)
            value = worth_of(worth, a, eta[unsigned(a)] + offsets[request, unsigned(step * a)])
            if value >= bar and (keep or is_allowed(a, codes, keep)):
                bar = offer(podium, value, a, key)
        drain(podium, out, request)


top = pinned(_top), pinned(_top)  # indexed by whether there are values
