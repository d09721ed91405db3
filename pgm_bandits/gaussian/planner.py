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
from pgm_bandits.gaussian.choice import ANY, Choice
from pgm_bandits.gaussian.layout import Layout
from pgm_bandits.gaussian.random import new_stream, next_seed

FULL, LAZY, PATHS = range(3)

# (method, choice, stream, out, request) -> the lazy pass's work, as a share of the full one's
Run = Callable[[int, Choice, Stream, Ints, Any], float]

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
        self._usual_plan = self._plan(1, ANY)

    def _plan(self, k: int, choice: Choice) -> tuple[int, int, int]:
        """The best method that applies, the best but for the lazy one, and the kind of request."""
        if k < 1:
            raise ValueError(f"k must be at least 1, not {k}.")
        allowed = choice.count(self._n_actions)
        is_few = choice.available is not None and 4 * allowed <= self._n_actions
        eager = PATHS if is_few else FULL
        if (is_few and not choice.under) or allowed < _LEAST_ACTIONS + _MORE_PER_PLACE * k:
            return eager, eager, 0
        kind = 2 * k.bit_length() + (8 * allowed < 7 * self._n_actions)
        return LAZY, eager, kind + 128 * bool(choice.under) + 256 * bool(choice.values)

    def may_be_lazy(self, k: int, choice: Choice) -> bool:
        """Whether enough actions are allowed for the lazy pass to gain."""
        return self._plan(k, choice)[0] == LAZY

    def top(
        self, run: Run, request: Any, k: int, choice: Choice, stream: Stream, lazy: bool
    ) -> Ints:
        """The best ``k ≥ 1`` actions under one draw, ``(1, k)``. ``lazy`` allows that pass."""
        out = np.empty((1, k), np.int64)
        method, eager, kind = (
            self._usual_plan if k == 1 and choice is ANY else self._plan(k, choice)
        )
        cost, wait = self._records.get(kind, (0.0, 0.0))
        if method != LAZY or not lazy:
            run(eager, choice, stream, out, request)
        elif wait:
            self._records[kind] = cost, wait - 1
            run(eager, choice, stream, out, request)
        else:
            latest = run(LAZY, choice, stream, out, request)
            cost = 0.75 * cost + 0.25 * latest if cost else latest
            self._records[kind] = cost, (cost - 1) // _PROBE_COST if cost > 1 else 0.0
        if out.item(k - 1) < 0:
            raise no_choice()
        return out

    def top_many(
        self,
        run: Run,
        requests: Callable[[slice], Any],
        shape: tuple[int, int],
        choice: Choice,
        stream: Stream,
        lazy: bool = True,
        node_cost: float = 1.0,
    ) -> Ints:
        """The best ``k`` actions under each of ``n`` draws, ``(n, k)``. Changes only ``stream``."""
        out, (n, k) = np.empty(shape, np.int64), shape
        method, eager, _ = self._plan(k, choice)
        work = node_cost * (4 * choice.count(0) if eager == PATHS else self._n_nodes)
        done = min(n, _PILOT) if method == LAZY and lazy else 0
        if done:
            cost = run(LAZY, choice, stream, out[:done], requests(slice(done))) / done
            eager, work = (LAZY, node_cost * self._n_nodes * cost) if cost < 1 else (eager, work)
        in_chunks(
            lambda chunk, own: run(eager, choice, own, out[chunk], requests(chunk)),
            range(done, n), work, stream,
        )  # fmt: skip
        if n and out.min() < 0:
            raise no_choice()
        return out

    def state(self) -> Arrays:
        rows = [(kind, *record) for kind, record in sorted(self._records.items())]
        return {"planner": np.array(rows, np.float64).reshape(-1, 3)}

    def restore(self, state: Arrays) -> None:
        self._records = {int(kind): (cost, wait) for kind, cost, wait in state["planner"].tolist()}


def in_chunks(
    answer: Callable[[slice, Stream], object], draws: range, work: float, stream: Stream
) -> None:
    """Spread draws that each take ``work`` over the cores.

    The chunks and their streams do not depend on the number of cores, so neither does the result.
    """
    size = max(1 + int(_CHUNK_WORK / work), draws.stop // 256)
    chunks = [slice(start, start + size) for start in draws[::size]]
    if len(chunks) == 1:
        answer(chunks[0], stream)
    elif chunks:
        seeds = [next_seed(stream) for _ in chunks]
        with ThreadPoolExecutor(min(len(chunks), _cores())) as pool:
            list(pool.map(lambda chunk, seed: answer(chunk, _apart(seed)), chunks, seeds))


def _apart(seed: int) -> Stream:
    """A new stream in the middle of a buffer, so that no other thread writes to its cache line."""
    stream = np.empty(36, np.uint64)[16:20]
    stream[:] = new_stream(seed)
    return stream


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def no_choice() -> ValueError:
    return ValueError(
        "Too few allowed actions drew a finite value. Rescale the rewards, the context or the "
        "prior, whose sizes overflow float64."
    )
