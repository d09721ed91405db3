"""The exact posterior of a tree of scalar nodes."""

import math
from typing import Any

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints, Stream
from pgm_bandits.base.jit import pinned, plain
from pgm_bandits.families.links import LOG
from pgm_bandits.gaussian.choice import Choice
from pgm_bandits.gaussian.layout import Layout, lay_out
from pgm_bandits.gaussian.planner import FULL, LAZY, PATHS, Planner, no_choice
from pgm_bandits.gaussian.protocol import Potentials, Solver
from pgm_bandits.gaussian.scalar import bounds, chances, messages
from pgm_bandits.gaussian.scalar.batch import ScalarBatch
from pgm_bandits.gaussian.scalar.lazy import STEP, lazy_pass, lazy_product_pass
from pgm_bandits.gaussian.scalar.passes import full_pass, path_pass, product_pass, subtree
from pgm_bandits.gaussian.trees import TreeGaussian
from pgm_bandits.gaussian.vector.columns import node_variances
from pgm_bandits.modelling.structure import GaussianTree, Structure

_update_path = pinned(messages.update_path)

_LONGEST_SLATE, _MOST_DRAWS = 24, 4096  # the draws are for all of a slate's places
_LONGEST_RUN = 1024  # draws for one place, during which other requests wait
_NO_NODES = np.empty(0, np.int32)


class ScalarSolver(Solver):
    """For a tree without context."""

    description = "the recursion of HierTS"
    replaces = True
    row_work = 60.0

    def __init__(self, structure: Structure) -> None:
        assert structure.tree is not None
        self._tree = tree = structure.tree
        self.size, self.work = len(tree.parent), 80_000 + 30.0 * len(tree.parent)
        # It is kept only where unknown scales have the tree built again and again.
        self._layout = lay_out(tree.parent, tree.leaf) if tree.scales else None

    def batch(self, action: Ints, context: Floats) -> ScalarBatch:
        return ScalarBatch(self._tree, action)

    def gaussian(self, factors: Floats, potentials: Potentials, batch: Any = None) -> "ScalarTree":
        gaussian = ScalarTree(self._tree, factors, self._layout)
        gaussian.add(potentials)
        return gaussian


class ScalarTree(TreeGaussian):
    """One number at each node: `top` is the paper's Algorithm 1, and `set_leaf` its Algorithm 2.

    Action ``a`` is worth ``offset[a] + gain[a] θ_leaf[a]``. It has one potential, which a new one
    replaces. Variances and gains may be zero. ``layout`` is the tree's, if that is at hand.
    """

    replaces = True

    def __init__(self, tree: GaussianTree, factors: Floats, layout: Layout | None = None) -> None:
        super().__init__(tree, factors)
        self.layout = layout = lay_out(tree.parent, tree.leaf) if layout is None else layout.copy()
        self._nodes, self._branches, self._place, self._leaf, self._depth = layout
        self._parent, self._gain = plain(tree.parent, np.int32), plain(tree.gain)
        self._offset = plain(tree.design.offsets(np.empty(0)))
        if not {self._offset.shape, self._gain.shape} <= {(1,), tree.leaf.shape}:
            raise ValueError("offset and gain need one value, or one for each action.")
        self._beliefs = np.zeros(len(self._nodes), messages.BELIEF)
        messages.start(
            self._nodes, len(tree.leaf), self._beliefs, self._place, self.variances(),
            self._offset, self._gain,
        )  # fmt: skip
        self._is_bounded = False
        self._planner = Planner(layout)

    def variances(self) -> Floats:
        """Each node's prior variance around its parent."""
        tree = self.tree
        return node_variances(tree.column_node, tree.loading_at(self.factors), len(tree.parent))

    def set_leaf(self, action: int, precision: float, target: float) -> None:
        """Replace one action's potential, touching only its path."""
        _update_path(
            self._nodes, self._branches, self._beliefs, self._is_bounded, self._offset, self._gain,
            self._leaf.item(action), float(precision), float(target),
        )  # fmt: skip

    def add_one(
        self, action: int, context: Floats, x: Floats, precision: float, target: float
    ) -> None:
        self.set_leaf(action, precision, target)

    def add(self, potentials: Potentials) -> None:
        """The result is that of `set_leaf`, bit for bit."""
        leaves, (precision, target) = self._leaf[potentials.action], map(plain, potentials[2:])
        if not leaves.shape == precision.shape == target.shape:
            raise ValueError("Each action needs one precision and one target.")
        rebuild = len(leaves) * self._depth > len(self._branches)
        messages.update_many(
            self._nodes, self._branches, self._beliefs, self._is_bounded, self._offset, self._gain,
            leaves, precision, target, rebuild,
        )  # fmt: skip

    def moments_one(self, action: int, context: Any = None, x: Any = None) -> tuple[float, float]:
        mean, variance = messages.path_moments(self._nodes, self._beliefs, self._leaf.item(action))
        gain = self._gain.item(action if len(self._gain) > 1 else 0)
        return gain * mean, gain * gain * variance

    def row_moments(self, action: Ints, context: Floats) -> tuple[Floats, Floats]:
        mean, variance = self.moments(np.empty(0))
        return mean[action], variance[action]

    def node_moments(self, context: Any = None) -> tuple[Floats, Floats]:
        mean, variance = np.empty(len(self._parent)), np.empty(len(self._parent))
        messages.all_moments(self._parent, self._place, self._beliefs, mean, variance)
        return mean, variance

    def log_evidence(self) -> float:
        return messages.log_evidence(self._nodes, self._beliefs)

    def draw(self, noise: Floats) -> Floats:
        theta = np.empty((len(noise), len(self._parent)))
        flat = plain(noise).reshape(theta.shape)
        messages.draw_nodes(self._parent, self._place, self._beliefs, flat, theta)
        return theta.reshape(noise.shape)

    def top(self, k: int, context: Any, choice: Choice, stream: Stream) -> Ints:
        """Algorithm 1: draw each node given its parent, from the root down, and take the best.

        `full_pass` does just that. The other passes give the same law, and skip what cannot win.
        """
        lazy = choice.values is None or choice.values.is_monotone
        return self._planner.top(self._run, None, k, choice, stream, lazy)

    def top_many(self, k: int, contexts: Floats, choice: Choice, stream: Stream) -> Ints:
        shape, lazy = (len(contexts), k), choice.values is None or choice.values.is_monotone
        return self._planner.top_many(self._run, lambda _: None, shape, choice, stream, lazy)

    def top_of_product(
        self, sizes: "ScalarTree", n: int, k: int, choice: Choice, stream: Stream
    ) -> Ints:
        """`top_many`, where our values are logits, and each rate is times the other tree's exp."""
        run, lazy = self._run_product, choice.values is None or choice.values.is_monotone
        if n == 1:
            return self._planner.top(run, sizes, k, choice, stream, lazy)
        return self._planner.top_many(run, lambda _: sizes, (n, k), choice, stream, lazy, 2.0)

    def _run_product(
        self, method: int, choice: Choice, stream: Stream, out: Ints, sizes: "ScalarTree"
    ) -> float:
        nodes, branches, valued = self._nodes, self._branches, choice.values is not None
        asked, theirs = (*choice.filter(), choice.temperature), sizes.layout
        if method != LAZY:
            trees = nodes, theirs.nodes, len(branches)
            product_pass[valued](*trees, *asked, choice.worth(), stream, out)
            return 1.0
        worth, start = self._lazy_worth(choice), choice.under and self._place.item(choice.under)
        sizes.bound()
        logit = min(max(branches["peak"].item(0), -30.0), 30.0)  # at which the tangent touches
        weight = 1 / (1 + math.exp(logit))
        tangent = -math.log1p(math.exp(-logit)) - weight * logit, weight
        pair = theirs.nodes, theirs.branches, np.empty(self._depth, STEP), *tangent
        return lazy_product_pass[valued](
            nodes, branches, self._depth, start, *asked, worth and (LOG, *worth[1:]), pair,
            stream, out,
        ) / len(nodes)  # fmt: skip

    def _run(self, method: int, choice: Choice, stream: Stream, out: Ints, _: None) -> float:
        nodes, branches, (codes, keep) = self._nodes, self._branches, choice.filter()
        temperature, values, under = choice.temperature, choice.values, choice.under
        valued = values is not None
        worth: Any = choice.worth() if valued else None
        if method == FULL:
            full_pass[valued](nodes, len(branches), codes, keep, temperature, worth, stream, out)
            return 1.0
        if method == PATHS:
            path_pass[valued](
                nodes, self._leaf, self._depth, codes, temperature, worth, stream, out
            )
            return 1.0
        worth, start = self._lazy_worth(choice), under and self._place.item(under)
        return lazy_pass[valued](
            nodes, branches, self._depth, start, codes, keep, temperature, worth, None, stream, out
        ) / len(nodes)

    def _lazy_worth(self, choice: Choice) -> Any:
        """The values as a lazy draw takes them, with all the bounds that it reads made ready."""
        self.bound()
        if (values := choice.values) is None:
            return None
        if values.by_branch is None:
            n_branches = len(self._branches)
            values.by_branch = bounds.value_ranges(self._nodes, n_branches, values.by_action)
        return values.link, values.by_action, values.by_branch

    def decide(
        self, k: int, slate: Ints | None, choice: Choice, stream: Stream
    ) -> tuple[Ints, Floats] | None:
        """A ``slate``, or else a new one, and its ``(k,)`` chances. None for a long slate.

        Each place takes draws of its own, so a long slate is cheaper to count.
        """
        top, values = self._place.item(choice.under), choice.values
        if k > _LONGEST_SLATE or top >= len(self._branches):
            return None
        members = above = _NO_NODES
        if not self._planner.may_be_lazy(k, choice) or (values and not values.is_monotone):
            codes = plain(choice.codes(len(self._leaf)), np.int64)
            members, above = subtree(self._nodes, self._leaf, codes, self._depth)
        is_served, out = slate is None, np.empty(k)
        slate = np.empty(k, np.int64) if slate is None else plain(slate, np.int64)
        tree = self._nodes, self._branches, members, above
        asked = *choice.filter(), float(choice.temperature)
        chances.decide[values is not None](
            tree, self._leaf, self._depth, top, asked, self._lazy_worth(choice),
            min(_MOST_DRAWS // k, _LONGEST_RUN), is_served, stream, slate, out,
        )  # fmt: skip
        if slate.item(-1) < 0:
            raise no_choice()
        return slate, out

    def bound(self) -> None:
        """Build the lazy pass's bounds. From then on, updates keep them fresh."""
        if not self._is_bounded:
            bounds.build(self._nodes, self._branches, self._beliefs)
            self._is_bounded = True
