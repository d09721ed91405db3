"""The exact posterior of a tree of scalar nodes."""

from typing import Any

import numpy as np

from pgm_bandits.base.arrays import Arrays, Floats, Ints, Stream
from pgm_bandits.base.jit import pinned, plain
from pgm_bandits.gaussian.choice import Choice
from pgm_bandits.gaussian.layout import Layout, lay_out
from pgm_bandits.gaussian.planner import FULL, PATHS, Planner
from pgm_bandits.gaussian.scalar import bounds, messages
from pgm_bandits.gaussian.scalar.lazy import lazy_pass
from pgm_bandits.gaussian.scalar.passes import full_pass, path_pass

_update_path = pinned(messages.update_path)


class ScalarTree:
    """A zero-mean Gaussian tree, with one replaceable Gaussian potential for each action.

    Action ``a`` is worth ``offset[a] + gain[a] θ_leaf[a]``, and its potential is
    ``exp(-precision (target - gain[a] θ_leaf[a])² / 2)``. The moments, `draw` and `log_evidence`
    only read, so threads may share them. In a choice, ties are broken uniformly at random.

    Parameters
    ----------
    parent : (M,) ints
        In breadth-first order, with -1 at the root.
    leaf : (K,) ints
        Each action's node.
    variance : (M,) floats
        Of each node around its parent. May be zero.
    offset, gain : (K,) or (1,) floats
        Gains may be zero or negative.
    layout
        `lay_out` of the tree, if that is at hand. It is copied.
    """

    def __init__(
        self,
        parent: Ints,
        leaf: Ints,
        variance: Floats,
        offset: Floats,
        gain: Floats,
        layout: Layout | None = None,
    ) -> None:
        self.layout = layout = lay_out(parent, leaf) if layout is None else layout.copy()
        self._nodes, self._branches, self._place, self._leaf, self._depth = layout
        self._parent, self._offset, self._gain = plain(parent, np.int32), plain(offset), plain(gain)
        if not {self._offset.shape, self._gain.shape} <= {(1,), (len(leaf),)}:
            raise ValueError("offset and gain need one value, or one for each action.")
        self._beliefs = np.zeros(len(self._nodes), messages.BELIEF)
        variance = plain(np.broadcast_to(variance, len(parent)))
        messages.start(
            self._nodes, len(leaf), self._beliefs, self._place, variance, self._offset, self._gain
        )
        self._is_bounded = False
        self._planner = Planner(layout)

    def set_leaf(self, action: int, precision: float, target: float) -> None:
        """Replace one action's potential, touching only its path."""
        _update_path(
            self._nodes, self._branches, self._beliefs, self._is_bounded, self._offset, self._gain,
            self._leaf.item(action), float(precision), float(target),
        )  # fmt: skip

    def set_leaves(self, actions: Ints, precision: Floats, target: Floats) -> None:
        """Replace ``(n,)`` potentials. The result is that of `set_leaf`, bit for bit."""
        leaves, precision, target = self._leaf[actions], plain(precision), plain(target)
        if not leaves.shape == precision.shape == target.shape:
            raise ValueError("Each action needs one precision and one target.")
        rebuild = len(leaves) * self._depth > len(self._branches)
        messages.update_many(
            self._nodes, self._branches, self._beliefs, self._is_bounded, self._offset, self._gain,
            leaves, precision, target, rebuild,
        )  # fmt: skip

    def leaf_moments(self, action: int) -> tuple[float, float]:
        """The mean and variance of ``gain θ_leaf``, from the action's path alone."""
        mean, variance = messages.path_moments(self._nodes, self._beliefs, self._leaf.item(action))
        gain = self._gain.item(action if len(self._gain) > 1 else 0)
        return gain * mean, gain * gain * variance

    def node_moments(self) -> tuple[Floats, Floats]:
        """The mean and variance of every θ, both ``(M,)``."""
        mean, variance = np.empty(len(self._parent)), np.empty(len(self._parent))
        messages.all_moments(self._parent, self._place, self._beliefs, mean, variance)
        return mean, variance

    def log_evidence(self) -> float:
        """The log of the prior expectation of the product of the potentials."""
        return messages.log_evidence(self._nodes, self._beliefs)

    def draw(self, noise: Floats) -> Floats:
        """Joint draws of θ, affine in the standard normal ``noise``. Both are ``(n, M)``."""
        theta = np.empty((len(noise), len(self._parent)))
        noise = plain(noise).reshape(theta.shape)
        messages.draw_nodes(self._parent, self._place, self._beliefs, noise, theta)
        return theta

    def top(self, k: int, choice: Choice, stream: Stream) -> Ints:
        """The best ``k`` actions under one draw, best first, as ``(1, k)``."""
        lazy = choice.values is None or choice.values.is_monotone
        return self._planner.top(self._run, None, k, choice, stream, lazy)

    def top_many(self, n: int, k: int, choice: Choice, stream: Stream) -> Ints:
        """The same for ``n`` independent draws, on all cores."""
        lazy = choice.values is None or choice.values.is_monotone
        return self._planner.top_many(self._run, lambda _: None, (n, k), choice, stream, lazy)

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
        if not self._is_bounded:
            self.bound()
        if values is not None:
            if values.by_branch is None:
                values.by_branch = bounds.value_ranges(nodes, len(branches), values.by_action)
            worth = (*worth, values.by_branch)
        start = under and self._place.item(under)
        return lazy_pass[valued](
            nodes, branches, self._depth, start, codes, keep, temperature, worth, stream, out
        ) / len(nodes)

    def bound(self) -> None:
        """Build the lazy pass's bounds. From then on, updates keep them fresh."""
        bounds.build(self._nodes, self._branches, self._beliefs)
        self._is_bounded = True

    def state(self) -> Arrays:
        """What a tree with the same potentials needs, to make the same choices from a stream."""
        return self._planner.state()

    def restore(self, state: Arrays) -> None:
        """Take up another tree's `state`."""
        self._planner.restore(state)
