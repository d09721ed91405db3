"""The exact posterior of a tree of vector nodes."""

import numpy as np

from pgm_bandits.base.arrays import Arrays, Floats, Ints, Stream
from pgm_bandits.base.jit import plain
from pgm_bandits.gaussian.choice import Choice
from pgm_bandits.gaussian.layout import Layout
from pgm_bandits.gaussian.planner import LAZY, PATHS, Planner
from pgm_bandits.gaussian.scalar.tree import ScalarTree
from pgm_bandits.gaussian.vector import contextual, givens, marginals, steps


class VectorTree:
    """A zero-mean Gaussian tree of ``d``-vectors, conditioned on whitened rows.

    At features ``x``, action ``a`` is worth ``offset[a] + gain[a] x·θ_leaf[a]``. A row multiplies
    in ``exp(-(target - gain[a] features·θ_leaf[a])² / 2)``. Only nodes with data below them hold a
    matrix. Threads and ties are as for `ScalarTree`.

    Parameters
    ----------
    parent : (M,) ints
        In breadth-first order, with -1 at the root.
    leaf : (K,) ints
        Each action's node.
    factor : (M, d, d) floats
        ``L``, where ``L Lᵀ`` is a node's covariance around its parent. May be singular.
    gain : (K,) or (1,) floats
    layout
        As for `ScalarTree`.
    """

    def __init__(
        self, parent: Ints, leaf: Ints, factor: Floats, gain: Floats, layout: Layout | None = None
    ) -> None:
        self._parent, self._d = plain(parent, np.int32), factor.shape[1]
        self._gain = np.broadcast_to(plain(gain), len(leaf))
        distinct, which = _distinct(factor)
        # It has no variance and no data. It lends its layout, and its gains as slopes and bounds.
        self._gains = ScalarTree(parent, leaf, np.zeros(len(parent)), np.zeros(1), gain, layout)
        self._gains.bound()
        self._nodes, self._branches, self._place, self._leaf, self._depth = self._gains.layout
        self._planner = Planner(self._gains.layout)

        # Nodes of one kind share a factor and a level. Padding has the zero factor, the last one.
        key = np.full(len(self._nodes), len(distinct) - 1, np.int64)
        key[self._place] = which
        width = int(self._branches["levels"][0]) + 1
        key *= width
        key[: len(self._branches)] += self._branches["levels"]
        keys, kind = np.unique(key, return_inverse=True)
        self._kind, self._kind_level = plain(kind, np.int32), keys % width
        self._factors = distinct[keys // width]
        self._slot = np.empty(len(self._nodes), np.int32)
        self._pool = np.empty((1, self._d, 2 * self._d + 1))
        self._slot[:] = -1
        self._slot[0] = 0
        self._used, self._misfit = 0, 0.0
        self._steps: tuple[Floats, Floats] | None = None  # built for a choice, and then kept fresh
        self._grow(1)

    def _grow(self, used: int) -> None:
        if used > len(self._pool):
            pool = np.empty((min(2 * used, len(self._nodes)), *self._pool.shape[1:]))
            pool[: self._used] = self._pool[: self._used]
            self._pool, self._steps = pool, None
        self._pool[self._used : used] = np.eye(*self._pool.shape[1:])
        self._used = used

    @property
    def _tree(self) -> tuple:
        return self._nodes, self._kind, self._factors, self._slot, self._pool[: self._used]

    def add_row(self, action: int, features: Floats, target: float) -> None:
        """Multiply in one row, touching only its path. ``features`` is ``(d,)``."""
        features = self._gain.item(action) * self._one(features)
        if not np.count_nonzero(features):
            self._misfit += target * target
            return
        leaves = self._leaf[action : action + 1]
        if self._slot.item(leaves.item()) < 0:
            self._grow(givens.claim(self._nodes, self._slot, leaves, self._used))
        self._absorb(leaves, features, np.array([target], np.float64))

    def add_rows(self, actions: Ints, features: Floats, targets: Floats) -> None:
        """Multiply in ``n`` rows. ``features`` is ``(n, d)``."""
        features, targets = self._scaled(actions, features), plain(targets).reshape(len(actions))
        leaves, informs = self._leaf[actions], features.any(axis=1)
        if not informs.all():  # such rows claim no slot, so they cannot change a stream's choices
            self._misfit += float(np.square(targets[~informs]).sum())
            leaves, features, targets = leaves[informs], features[informs], targets[informs]
        self._grow(givens.claim(self._nodes, self._slot, leaves, self._used))
        if len(leaves) * self._depth <= len(self._branches) + self._used:
            self._absorb(leaves, features, targets)
        else:
            self._steps = None
            waiting = np.zeros((self._used, self._d, self._d + 1))
            self._misfit += givens.absorb_batch(
                self._tree, leaves, features, targets, len(self._branches), waiting
            )

    def _absorb(self, leaves: Ints, features: Floats, targets: Floats) -> None:
        tree = self._tree
        self._misfit += givens.absorb(tree, leaves, features, targets)
        if self._steps is not None:
            steps.refresh(tree, *self._steps, leaves, True)

    def _ready_steps(self) -> tuple[Floats, Floats]:
        if self._steps is None:
            room, d = len(self._pool), self._d
            tables = np.empty((room, d, d + 1)), np.empty((room, d, d))
            observed = plain(np.flatnonzero(self._slot >= 0), np.int32)
            steps.refresh(self._tree, *tables, observed, False)
            self._steps = tables
        return self._steps

    def _one(self, x: Floats) -> Floats:
        return plain(x).reshape(1, self._d)

    def _scaled(self, actions: Ints, features: Floats) -> Floats:
        return self._gain[actions][:, None] * plain(features).reshape(len(actions), self._d)

    def leaf_moments(self, action: int, x: Floats) -> tuple[float, float]:
        """The mean and variance of ``gain x·θ_leaf``, from the action's path alone."""
        mean, variance, gain = np.empty(1), np.empty(1), self._gain.item(action)
        leaves = self._leaf[action : action + 1]
        marginals.path_moments(self._tree, leaves, self._one(x), mean, variance)
        return gain * mean.item(), gain * gain * variance.item()

    def row_moments(self, actions: Ints, features: Floats) -> tuple[Floats, Floats]:
        """`leaf_moments` for ``n`` rows, as two ``(n,)`` arrays."""
        mean, variance = np.empty(len(actions)), np.empty(len(actions))
        features = self._scaled(actions, features)
        marginals.path_moments(self._tree, self._leaf[actions], features, mean, variance)
        return mean, variance

    def node_moments(self, x: Floats) -> tuple[Floats, Floats]:
        """The mean and variance of every ``x·θ``, both ``(M,)``."""
        mean, variance = np.empty(len(self._nodes)), np.empty(len(self._nodes))
        marginals.all_moments(self._tree, len(self._branches), self._one(x), mean, variance)
        return mean[self._place], variance[self._place]

    def log_evidence(self) -> float:
        """The log of the prior expectation of the rows' product: ``-Σ y'²/2 - Σ log det T``."""
        diagonals = np.diagonal(self._pool[: self._used], axis1=1, axis2=2)
        return 0.0 - 0.5 * self._misfit - float(np.log(diagonals).sum())

    def draw(self, noise: Floats) -> Floats:
        """Joint draws of θ, affine in the standard normal ``noise``. Both are ``(n, M, d)``."""
        noise = plain(noise).reshape(len(noise), len(self._parent), self._d)
        theta = np.zeros((len(noise), len(self._parent) + 1, self._d))
        marginals.draw_nodes(self._tree, self._parent, self._place, noise, theta)
        return theta[:, 1:]

    def top(self, k: int, x: Floats, offset: Floats, choice: Choice, stream: Stream) -> Ints:
        """The best ``k`` under one draw, as ``(1, k)``. ``offset`` is ``(K,)`` or ``(1,)``."""
        shared = len(offset) == 1
        request = self._one(x), plain(offset).reshape(1, 1 if shared else len(self._leaf))
        return self._planner.top(self._run, request, k, choice, stream, _is_lazy(shared, choice))

    def top_many(self, k: int, xs: Floats, offsets: Floats, choice: Choice, stream: Stream) -> Ints:
        """The same for each of ``(n, d)`` features, independently and on all cores.

        ``offsets`` is ``(n, K)`` or ``(n, 1)``.
        """
        n, shared = len(xs), offsets.shape[1] == 1
        xs, width = plain(xs).reshape(n, self._d), 1 if shared else len(self._leaf)

        def requests(chunk: slice) -> tuple[Floats, Floats]:
            return xs[chunk], plain(offsets[chunk]).reshape(len(xs[chunk]), width)

        self._ready_steps()  # before the threads start
        node_cost = 1 + self._d**2 * self._used / (10 * len(self._nodes))
        return self._planner.top_many(
            self._run, requests, (n, k), choice, stream, _is_lazy(shared, choice), node_cost
        )

    def _run(
        self, method: int, choice: Choice, stream: Stream, out: Ints, request: tuple[Floats, Floats]
    ) -> float:
        (xs, offsets), (codes, keep) = request, choice.filter()
        tree = self._nodes, self._kind, self._factors, self._slot, *self._ready_steps()
        if method == LAZY:
            return contextual.lazy_pass(
                tree, self._branches, self._depth, self._kind_level,
                xs, codes, keep, choice.temperature, stream, out,
            ) / len(self._nodes)  # fmt: skip
        contextual.plain_pass(
            tree, self._leaf, self._depth, method == PATHS,
            xs, offsets, codes, keep, choice.temperature, choice.worth(), stream, out,
        )  # fmt: skip
        return 1.0

    @property
    def size(self) -> int:
        """The numbers that it holds for the nodes with data."""
        return self._pool[: self._used].size

    def state(self) -> Arrays:
        """What a tree with the same rows needs, to make the same choices from a stream."""
        return self._planner.state()

    def restore(self, state: Arrays) -> None:
        """Take up another tree's `state`."""
        self._planner.restore(state)


def _is_lazy(shares_offset: bool, choice: Choice) -> bool:
    """Whether the lazy pass applies: it searches the whole tree, for the highest ``x·θ``."""
    return shares_offset and choice.values is None and not choice.under


def _distinct(factor: Floats) -> tuple[Floats, Ints]:
    """The distinct matrices of ``(M, d, d)``, then a zero one, and each node's place among them."""
    starts = np.flatnonzero(np.r_[True, (factor[1:] != factor[:-1]).any(axis=(1, 2))])
    seen: dict[bytes, int] = {}
    runs = np.array([seen.setdefault(factor[start].tobytes(), len(seen)) for start in starts])
    distinct = np.zeros((len(seen) + 1, *factor.shape[1:]))
    distinct[runs] = factor[starts]
    return distinct, np.repeat(runs, np.diff(starts, append=len(factor)))
