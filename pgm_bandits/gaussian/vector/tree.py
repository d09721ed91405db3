"""The exact posterior of a tree of vector nodes."""

from functools import partial
from typing import Any

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints, Stream
from pgm_bandits.base.jit import plain
from pgm_bandits.gaussian.choice import Choice
from pgm_bandits.gaussian.layout import Layout, lay_out
from pgm_bandits.gaussian.planner import LAZY, PATHS, Planner
from pgm_bandits.gaussian.protocol import CALL_WORK, Potentials, Solver, requests
from pgm_bandits.gaussian.scalar.tree import ScalarTree
from pgm_bandits.gaussian.trees import TreeGaussian
from pgm_bandits.gaussian.vector import contextual, givens, marginals, steps
from pgm_bandits.gaussian.vector.batch import VectorBatch
from pgm_bandits.gaussian.vector.columns import node_factors
from pgm_bandits.modelling.structure import GaussianTree, Structure
from pgm_bandits.modelling.topology import scalar_tree


class VectorSolver(Solver):
    """For a tree whose rewards are linear in features of the context."""

    description = "the recursion of HierTS on vectors, in square-root form"

    def __init__(self, structure: Structure) -> None:
        assert structure.tree is not None
        self._tree, d = (tree := structure.tree), tree.loading.shape[1]
        self.size, self.row_work = len(tree.parent) * d, 500.0 + 15 * d**2
        self.work = 400_000 + self.size * (100.0 + 10 * d)
        self._layout = lay_out(tree.parent, tree.leaf) if tree.scales else None

    def batch(self, action: Ints, context: Floats) -> VectorBatch:
        return VectorBatch(self._tree, action, context)

    def gaussian(self, factors: Floats, potentials: Potentials, batch: Any = None) -> "VectorTree":
        gaussian = VectorTree(self._tree, factors, self._layout)
        gaussian.add(potentials)
        return gaussian


class VectorTree(TreeGaussian):
    """``d`` coefficients at each node. A new potential is one more row for its action.

    At features ``x``, action ``a`` is worth ``offset[a] + gain[a] x·θ_leaf[a]``. A node's
    covariance around its parent may be singular. Only nodes with data below them hold a matrix.
    """

    def __init__(self, tree: GaussianTree, factors: Floats, layout: Layout | None = None) -> None:
        super().__init__(tree, factors)
        factor = node_factors(tree.column_node, tree.loading_at(factors), len(tree.parent))
        self._parent, self._d = plain(tree.parent, np.int32), factor.shape[1]
        self._design, self._gain = tree.design, np.broadcast_to(plain(tree.gain), len(tree.leaf))
        distinct, which = _distinct(factor)

        # It has no variance and no data. It lends its layout, and its gains as slopes and bounds.
        self._gains = ScalarTree(scalar_tree(tree, np.zeros(len(tree.parent))), np.ones(1), layout)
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

    def add_one(
        self, action: int, context: Floats, x: Floats, precision: float, target: float
    ) -> None:
        scale = precision**0.5  # the kernels take whitened rows
        features, target = self._gain.item(action) * scale * self._one(x), target * scale
        if not np.count_nonzero(features):
            self._misfit += target * target
            return
        leaves = self._leaf[action : action + 1]
        if self._slot.item(leaves.item()) < 0:
            self._grow(givens.claim(self._nodes, self._slot, leaves, self._used))
        self._absorb(leaves, features, np.array([target], np.float64))

    def add(self, potentials: Potentials) -> None:
        actions, context, precision, target = potentials
        if not len(actions):
            return
        scale = np.sqrt(precision)
        features, targets = self._scaled(actions, context) * scale[:, None], plain(target * scale)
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

    def _scaled(self, actions: Ints, context: Floats) -> Floats:
        return plain(self._gain[actions][:, None] * self._design.features(context))

    def moments_one(self, action: int, context: Floats, x: Floats) -> tuple[float, float]:
        mean, variance, gain = np.empty(1), np.empty(1), self._gain.item(action)
        leaves = self._leaf[action : action + 1]
        marginals.path_moments(self._tree, leaves, self._one(x), mean, variance)
        return gain * mean.item(), gain * gain * variance.item()

    def row_moments(self, action: Ints, context: Floats) -> tuple[Floats, Floats]:
        mean, variance = np.empty(len(action)), np.empty(len(action))
        features = self._scaled(action, context)
        marginals.path_moments(self._tree, self._leaf[action], features, mean, variance)
        return mean, variance

    def node_moments(self, context: Floats) -> tuple[Floats, Floats]:
        mean, variance = np.empty(len(self._nodes)), np.empty(len(self._nodes))
        x = self._design.features(context[None])
        marginals.all_moments(self._tree, len(self._branches), self._one(x), mean, variance)
        return mean[self._place], variance[self._place]

    def log_evidence(self) -> float:
        """The log of the prior expectation of the rows' product: ``-Σ y'²/2 - Σ log det T``."""
        diagonals = np.diagonal(self._pool[: self._used], axis1=1, axis2=2)
        return 0.0 - 0.5 * self._misfit - float(np.log(diagonals).sum())

    def draw(self, noise: Floats) -> Floats:
        noise = plain(noise).reshape(len(noise), len(self._parent), self._d)
        theta = np.zeros((len(noise), len(self._parent) + 1, self._d))
        marginals.draw_nodes(self._tree, self._parent, self._place, noise, theta)
        return theta[:, 1:]

    def loadings(self, action: Ints, weight: Floats, context: Floats) -> Floats:
        """Those of ``Σ weight η[action]`` on the noise of a `draw`, found up the actions' paths."""
        rows = weight[:, None] * self._scaled(action, context[None])
        (means, noises), here = self._ready_steps(), self._leaf[action]
        found = np.zeros((len(self._nodes), self._d))
        while here.any():  # node 0, above the root, has no noise
            slot = self._slot[here]
            has_data = ((slot >= 0) & (here > 0))[:, None, None]
            root = np.where(has_data, noises[slot], self._factors[self._kind[here]])
            np.add.at(found, here, np.einsum("ni,nij->nj", rows, root))
            slope = np.where(has_data, means[slot, :, :-1], np.eye(self._d))
            rows, here = np.einsum("ni,nij->nj", rows, slope), self._nodes["parent"][here].clip(0)
        return found[self._place]

    def top(self, k: int, context: Floats, choice: Choice, stream: Stream) -> Ints:
        """Algorithm 1, as in `ScalarTree.top`."""
        x, offsets = self._design.features(context[None]), self._design.offsets(context)[None]
        request, lazy = (plain(x), plain(offsets)), _is_lazy(offsets, choice)
        return self._planner.top(self._run, request, k, choice, stream, lazy)

    def top_many(self, k: int, contexts: Floats, choice: Choice, stream: Stream) -> Ints:
        batches = requests(self._design, contexts)
        return np.concatenate([self.best(k, *each, choice, stream) for each in batches])

    def best(
        self, k: int, contexts: Floats, xs: Floats, offsets: Floats, choice: Choice, stream: Stream
    ) -> Ints:
        """The best ``k`` actions for each of ``n`` requests, ``(n, k)``."""
        self._ready_steps()  # before the threads start
        node_cost = 1 + self._d**2 * self._used / (10 * len(self._nodes))
        asked = (len(xs), k), choice, stream, _is_lazy(offsets, choice), node_cost
        return self._planner.top_many(self._run, partial(_chunk, xs, offsets), *asked)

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
    def round_work(self) -> float:  # type: ignore[override]
        return 3 * CALL_WORK + self._pool[: self._used].size / 3


def _chunk(xs: Floats, offsets: Floats, chunk: slice) -> tuple[Floats, Floats]:
    return plain(xs[chunk]), plain(offsets[chunk])


def _is_lazy(offsets: Floats, choice: Choice) -> bool:
    """Whether the lazy pass applies: it searches the whole tree, for the highest ``x·θ``."""
    return offsets.shape[1] == 1 and choice.values is None and not choice.under


def _distinct(factor: Floats) -> tuple[Floats, Ints]:
    """The distinct matrices of ``(M, d, d)``, then a zero one, and each node's place among them."""
    starts = np.flatnonzero(np.r_[True, (factor[1:] != factor[:-1]).any(axis=(1, 2))])
    seen: dict[bytes, int] = {}
    runs = np.array([seen.setdefault(factor[start].tobytes(), len(seen)) for start in starts])
    distinct = np.zeros((len(seen) + 1, *factor.shape[1:]))
    distinct[runs] = factor[starts]
    return distinct, np.repeat(runs, np.diff(starts, append=len(factor)))
