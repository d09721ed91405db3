"""An action that is not in the catalogue yet.

It is like one of the actions in its category, picked at random, with all that lies below the
category drawn afresh from the prior. So on a tree it is a new leaf, and elsewhere it also takes the
brands and prices that the category has.
"""

import itertools
import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, cast

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.gaussian.protocol import Gaussian
from pgm_bandits.gaussian.trees import TreeGaussian
from pgm_bandits.modelling.categories import actions_below, ancestors
from pgm_bandits.modelling.hierarchy import Hierarchy
from pgm_bandits.modelling.structure import GaussianTerms, GaussianTree, by_action

if TYPE_CHECKING:
    from pgm_bandits.gaussian.sparse.graph import SparseGraph

_MOST_EXAMPLES = 200
Mask = np.ndarray
# A Gaussian, and the factors for what is drawn afresh -> the mean and variance of η less its
# offset, (contexts, examples).
ReadMoments = Callable[[Gaussian, Floats], tuple[Floats, Floats]]


class Newcomer:
    """A new action under ``node``. Its ``examples`` are the node's own actions, if it has any."""

    def __init__(self, tree: Hierarchy, node: int) -> None:
        self.tree, self.node, self.members = tree, node, actions_below(tree, node)
        if node in tree.leaves:
            raise ValueError(f"under= takes a category, but {tree.nodes[node]!r} is an action")
        direct = self.members[tree.parent[tree.leaves[self.members]] == node]
        examples = direct if len(direct) else self.members
        self.examples = np.random.default_rng(0).permutation(examples)[:_MOST_EXAMPLES]

    def rows(self, context: Floats) -> tuple[Ints, Floats]:
        """Every example at each context."""
        return np.tile(self.examples, len(context)), np.repeat(context, len(self.examples), axis=0)

    def averaged(self, mean: Floats, sd: Floats) -> tuple[Floats, Floats]:
        """The new action's mean and sd at each context, from those of `rows`."""
        mean, sd = (x.reshape(-1, len(self.examples)) for x in (mean, sd))
        return mean.mean(axis=1), np.sqrt((sd**2).mean(axis=1) + mean.var(axis=1))

    def fresh(self, reach: Callable[[Mask], Mask], sites: Iterable[tuple[int, ...]]) -> Mask:
        """Which latent values are drawn afresh: those that reach only one of the node's children.

        ``reach`` gives the values that some actions depend on, and ``sites`` are their shapes.
        """
        tree, depth = self.tree, self.tree.depth[self.node]
        child = np.unique(ancestors(tree, depth + 1), return_inverse=True)[1]
        is_reached = reach(child >= 0)  # unlike a value that only sets the prior of others
        is_own = np.ones_like(is_reached)
        for bit in range(int(child.max()).bit_length()):  # two children differ in some bit
            side = (child >> bit) % 2 == 1
            is_own &= ~(reach(side) & reach(~side))
        if np.ptp(child[self.members]):
            return is_own & is_reached
        # An only child has the same reach as its category, so go by the rest of each site.
        start = 0
        for shape in sites:
            site = is_own[start : start + math.prod(shape)]
            start += len(site)
            if shape[:1] == tree.parent.shape:  # a tree_normal's
                site &= np.repeat(tree.depth > depth, math.prod(shape[1:]))
            else:
                site &= site.all() and len(site) > 1
        return is_own & is_reached


def on_tree(newcomer: Newcomer, tree: GaussianTree, context: Floats) -> ReadMoments:
    """Those of the node that it hangs from, plus the prior variance of an example's way down."""
    node = newcomer.node
    if not tree.follows_hierarchy:
        ends = tree.leaf[newcomer.members]
        while np.ptp(ends):  # parents come first, so lift the later nodes until all meet
            ends = np.unique(np.where(ends > ends.min(), tree.parent[ends], ends))
        node = ends[0] if len(newcomer.members) > 1 else tree.parent[ends[0]].clip(0)
    paths, here = [], tree.leaf[newcomer.examples]
    while (here != node).any():
        paths.append(np.where(here != node, here, -2))
        here = np.where(here != node, tree.parent[here], node)
    columns = np.flatnonzero(np.isin(tree.column_node, paths))
    is_on_path = (np.reshape(paths, (-1, len(here), 1)) == tree.column_node[columns]).any(axis=0)
    features, gain = tree.design.features(context), by_action(tree.gain, newcomer.examples)

    def moments(gaussian: Gaussian, factors: Floats) -> tuple[Floats, Floats]:
        assert isinstance(gaussian, TreeGaussian)
        mean, variance = np.array([[x[node] for x in gaussian.node_moments(c)] for c in context]).T
        below = (features @ tree.loading_at(factors)[columns].T) ** 2 @ is_on_path.T
        return gain * mean[:, None], gain**2 * (variance[:, None] + below)

    return moments


def on_terms(newcomer: Newcomer, terms: GaussianTerms, context: Floats) -> ReadMoments:
    """The examples' moments, with the fresh columns at their prior."""
    fresh = newcomer.fresh(partial(_columns_of, terms), (shape for _, shape in terms.column_sites))
    rows, shape = newcomer.rows(context), (len(context), -1)

    def moments(gaussian: Gaussian, factors: Floats) -> tuple[Floats, Floats]:
        mean, variance = cast("SparseGraph", gaussian).renewed_moments(*rows, fresh, factors)
        return mean.reshape(shape), variance.reshape(shape)

    return moments


def _columns_of(terms: GaussianTerms, actions: Mask) -> Mask:
    """The columns that some of these actions depend on, at some context."""
    is_read = np.zeros(terms.start[-1], bool)
    for t, (start, end) in enumerate(itertools.pairwise(terms.start)):
        chosen = actions & (terms.gain_of[t] < 0 or terms.gains[terms.gain_of[t]] != 0)
        first = terms.groups[terms.group_of[t]] if terms.group_of[t] >= 0 else 0 * chosen
        span = (end - start) // len(np.unique(first))  # lines for each class of actions
        is_read[start:end].reshape(-1, span)[first[chosen] // span] = True
    read = terms.column[np.repeat(is_read, np.diff(terms.first)) & (terms.loading != 0)]
    return np.bincount(read, minlength=terms.n_columns) > 0
