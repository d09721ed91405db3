"""Draws of the columns by back-substitution, and the best actions under them.

A choice draws only the columns that its context and its actions read, and those that they hang on.
"""

from typing import Any

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints, Stream
from pgm_bandits.base.jit import Records, inner, kernel, pinned, unsigned
from pgm_bandits.gaussian.choice import worth_of
from pgm_bandits.gaussian.podium import ENTRY, drain, offer, reset
from pgm_bandits.gaussian.random import next_key, normal
from pgm_bandits.gaussian.sparse.contest import rank_all
from pgm_bandits.gaussian.sparse.lines import entries, first_line
from pgm_bandits.gaussian.sparse.rotations import dot
from pgm_bandits.gaussian.sparse.sums import add_own, line_sum, sum_shared

_STRIDE = 128  # columns that are passed over at once if none is needed


@kernel
def solve(factor: tuple, eps: Floats) -> None:
    """Turn standard normal noise, ``(n, E)``, into joint draws ``R⁻¹(solved + z)`` in place."""
    heads, index, value, _ = factor
    for draw in eps:
        for j in range(len(heads) - 1, -1, -1):
            head = heads[j]
            draw[j] = (head.solved + draw[j] - dot(head, index, value, draw)) / head.diagonal


@inner
def _draw(
    factor: tuple, needed: Ints, listed: Ints, temperature: float, key: np.uint64, eps: Floats
) -> int:
    """Draw the ``needed`` columns, and those they hang on. Lists them, and returns how many."""
    heads, index, value, _ = factor
    count = 0
    for start in range(0, len(heads), _STRIDE):
        stop, is_any = min(start + _STRIDE, len(heads)), np.uint8(0)
        for j in range(unsigned(start), unsigned(stop)):
            is_any = np.uint8(is_any | needed[j])
        for j in range(unsigned(start), unsigned(stop if is_any else start)):
            if needed[j]:
                listed[count], count = j, count + 1
                if heads[j].size:
                    needed[np.uint32(index[heads[j].start])] = 1
    for i in range(count - 1, -1, -1):
        column = np.uint32(listed[unsigned(i)])
        head = heads[column]
        rest = dot(head, index, value, eps)
        eps[column] = (head.solved + temperature * normal(key, column) - rest) / head.diagonal
    return count


@kernel
def scores(
    table: tuple, spans: Ints, steps: tuple, own: tuple, loading: Floats, context: Floats,
    x: Floats, eps: Floats, out: Floats,
) -> None:  # fmt: skip
    """Fill ``out``, ``(n, K)``, from ``(n, E)`` draws, at one context with features ``x``."""
    sums, listed = np.zeros(table[0][-1]), own[0].ravel()
    for i in range(len(eps)):
        sum_shared(table, spans, steps, loading, context, x, eps[i], sums, out[i])
        add_own(own, x, eps[i], listed, out[i])


@inner
def _mark_all(table: tuple, spans: Ints, always: Ints, context: Floats, needed: Ints) -> None:
    """``always`` marks the columns of the terms that read no category, less untouched own ones."""
    start, first, column = table[0], table[6], table[7]
    for j in range(unsigned(len(needed))):
        needed[j] = always[j]
    for t in range(len(spans)):
        if spans[t] > 1:
            for line in range(first_line(table, t, context), start[t + 1], spans[t]):
                for z in range(first[line], first[line + 1]):
                    needed[column[z]] = 1


@inner
def _mark_few(table: tuple, codes: Ints, context: Floats, needed: Ints) -> None:
    """The columns that these actions read."""
    for j in range(len(needed)):
        needed[j] = 0
    for i in range(len(codes)):
        for t in range(len(table[1])):
            low, high, _ = entries(table, t, codes[i], context)
            for z in range(low, high):
                needed[table[7][z]] = 1


@inner
def _rank_few(
    table: tuple, loading: Floats, context: Floats, x: Floats, eps: Floats, offset: Floats,
    codes: Ints, worth: Any, key: np.uint64, podium: Records,
) -> None:  # fmt: skip
    """Fill the podium from these actions, summing the terms of each."""
    bar = reset(podium)
    for i in range(len(codes)):
        a = codes[i]
        eta = offset[a if len(offset) > 1 else 0]
        for t in range(len(table[1])):
            low, high, gain = entries(table, t, a, context)
            eta += gain * line_sum(table, loading, low, high, x, eps)
        value = worth_of(worth, a, eta)
        if value >= bar:
            bar = offer(podium, value, a, key)


@kernel
def _top(
    factor: tuple, table: tuple, spans: Ints, steps: tuple, own: tuple, always: Ints,
    loading: Floats, contexts: Floats, xs: Floats, offsets: Floats, codes: Ints, keep: bool,
    temperature: float, worth: Any, scratch: tuple, stream: Stream, out: Ints,
) -> None:  # fmt: skip
    """Fill ``out``, ``(n, k)``, for ``n`` contexts, their features, and offsets ``(n, K or 1)``."""
    needed, listed, eps, sums, eta = scratch
    podium, is_few = np.empty(out.shape[1], ENTRY), keep and 8 * len(codes) <= len(eta)
    for request in range(len(out)):
        context, x, offset, key = contexts[request], xs[request], offsets[request], next_key(stream)
        if is_few:
            _mark_few(table, codes, context, needed)
        else:
            _mark_all(table, spans, always, context, needed)
        count = _draw(factor, needed, listed, temperature, key, eps)
        if is_few:
            _rank_few(table, loading, context, x, eps, offset, codes, worth, key, podium)
        else:
            sum_shared(table, spans, steps, loading, context, x, eps, sums, eta)
            add_own(own, x, eps, listed[:count], eta)
            for a in range(unsigned(len(eta) * (len(offset) > 1))):
                eta[a] += offset[a]
            common = offset[0] if len(offset) == 1 else 0.0
            rank_all(own, x, needed, temperature, eta, common, codes, keep, worth, key, podium)
        drain(podium, out, request)


top = pinned(_top), pinned(_top)  # indexed by whether there are values
