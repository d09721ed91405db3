"""Which pass makes a choice, and how a batch of choices is spread over the cores.

All passes give the same distribution, so only speed is at stake. The pass is picked before the
draw, from the work that earlier draws counted: giving up on a slow draw would bias the choice,
and a clock would make it unrepeatable.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from pgm_bandits.base.arrays import Arrays, Ints, Stream
from pgm_bandits.base.jit import plain
from pgm_bandits.gaussian.layout import Layout
from pgm_bandits.gaussian.random import new_stream, next_seed

FULL, LAZY, PATHS = range(3)

# (method, codes, keep, stream, out, request) -> the lazy pass's work, as a share of the full one's
Run = Callable[[int, Ints, bool, Stream, Ints, Any], float]

_NO_CODES = np.empty(0, np.int64)
_LEAST_ACTIONS, _MORE_PER_PLACE = 200, 20  # with fewer allowed, the lazy pass has nothing to gain
_PROBE_COST = 0.02  # the share of time spent retrying a lazy pass that has been losing
_PILOT = 4  # the draws of a batch that settle its method
_CHUNK_WORK = 200_000  # in node draws: enough to be worth a hand-over to a thread


class Planner:
    """Picks the pass for each choice from one tree."""

    def __init__(self, layout: Layout) -> None:
        self._n_nodes, self._n_actions = len(layout.nodes), len(layout.leaf)
        # By kind of request: the lazy pass's recent cost, and the full passes until its next try.
        self._records: dict[int, tuple[float, float]] = {}
        self._usual_plan = self._plan(1, None, None)

    def _plan(
        self, k: int, available: Ints | None, exclude: Ints | None
    ) -> tuple[int, int, Ints, bool]:
        """The best method that applies, the kind of request, and the podium's filter."""
        if available is not None:
            codes, keep, allowed = plain(available, np.int64), True, len(available)
            if 4 * allowed <= self._n_actions:
                return PATHS, 0, codes, keep
        elif exclude is not None:
            codes, keep, allowed = plain(exclude, np.int64), False, self._n_actions - len(exclude)
        else:
            codes, keep, allowed = _NO_CODES, False, self._n_actions
        if allowed >= _LEAST_ACTIONS + _MORE_PER_PLACE * k:
            return LAZY, 2 * k.bit_length() + (8 * allowed < 7 * self._n_actions), codes, keep
        return FULL, 0, codes, keep

    def top(
        self,
        run: Run,
        request: Any,
        k: int,
        stream: Stream,
        available: Ints | None,
        exclude: Ints | None,
        lazy: bool = True,
    ) -> Ints:
        """The best ``k ≥ 1`` actions under one draw, as ``(1, k)``. ``lazy`` allows that pass."""
        if k < 1:
            raise ValueError(f"k must be at least 1, not {k}.")
        out = np.empty((1, k), np.int64)
        if k == 1 and available is exclude is None:
            method, kind, codes, keep = self._usual_plan
        else:
            method, kind, codes, keep = self._plan(k, available, exclude)
        if method != LAZY:
            run(method, codes, keep, stream, out, request)
        elif not lazy:
            run(FULL, codes, keep, stream, out, request)
        else:
            cost, wait = self._records.get(kind, (0.0, 0.0))
            if wait:
                run(FULL, codes, keep, stream, out, request)
                self._records[kind] = cost, wait - 1
            else:
                latest = run(LAZY, codes, keep, stream, out, request)
                cost = 0.75 * cost + 0.25 * latest if cost else latest
                self._records[kind] = cost, (cost - 1) // _PROBE_COST if cost > 1 else 0.0
        if out.item(k - 1) < 0:
            raise _no_choice()
        return out

    def best_many(
        self,
        run: Run,
        requests: Callable[[slice], Any],
        n: int,
        stream: Stream,
        available: Ints | None,
        exclude: Ints | None,
        lazy: bool = True,
        node_cost: float = 1.0,
    ) -> Ints:
        """The best action under each of ``n`` draws. Changes nothing but ``stream``."""
        out = np.empty((n, 1), np.int64)
        method, _, codes, keep = self._plan(1, available, exclude)
        work = node_cost * (4 * len(codes) if method == PATHS else self._n_nodes)
        done = 0
        if method == LAZY and not lazy:
            method = FULL
        if method == LAZY and n:
            done = min(n, _PILOT)
            cost = run(LAZY, codes, keep, stream, out[:done], requests(slice(done))) / done
            method, work = (LAZY, work * cost) if cost < 1 else (FULL, work)

        # The chunks and their streams do not depend on the number of cores, so neither does `out`.
        size = max(1 + int(_CHUNK_WORK / work), n // 256)
        chunks = [slice(start, start + size) for start in range(done, n, size)]

        def answer(chunk: slice, own: Stream) -> None:
            run(method, codes, keep, own, out[chunk], requests(chunk))

        if len(chunks) == 1:
            answer(chunks[0], stream)
        elif chunks:
            seeds = [next_seed(stream) for _ in chunks]
            with ThreadPoolExecutor(min(len(chunks), _cores())) as pool:
                list(pool.map(lambda chunk, seed: answer(chunk, _apart(seed)), chunks, seeds))
        if n and out.min() < 0:
            raise _no_choice()
        return out[:, 0]

    def state(self) -> Arrays:
        rows = [(kind, *record) for kind, record in sorted(self._records.items())]
        return {"planner": np.array(rows, np.float64).reshape(-1, 3)}

    def restore(self, state: Arrays) -> None:
        self._records = {int(kind): (cost, wait) for kind, cost, wait in state["planner"].tolist()}


def _apart(seed: int) -> Stream:
    """A new stream in the middle of a buffer, so that no other thread writes to its cache line."""
    stream = np.empty(36, np.uint64)[16:20]
    stream[:] = new_stream(seed)
    return stream


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _no_choice() -> ValueError:
    return ValueError(
        "Too few allowed actions drew a finite value. Rescale the rewards, the context or the "
        "prior, whose sizes overflow float64."
    )
