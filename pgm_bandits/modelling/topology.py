"""Walks over the canonical tree, and the baselines' flat trees that are derived from it."""

from dataclasses import replace

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.base.jit import kernel
from pgm_bandits.modelling.structure import GaussianTree, PlainDesign


def sum_below(tree: GaussianTree, values: Floats) -> Floats:
    """For each node, the sum of ``values``, ``(K,)``, over its actions."""
    totals = np.zeros(len(tree.parent))
    totals[tree.leaf] = values
    _add_upwards(tree.parent, totals)
    return totals


def average_below(tree: GaussianTree, values: Floats) -> Floats:
    """For each node, the average of ``values`` over its actions. One shared value stays one."""
    if len(values) == 1:
        return values
    return sum_below(tree, values) / sum_below(tree, np.ones(len(values)))


@kernel
def _add_upwards(parent: Ints, totals: Floats) -> None:
    """Make each of the ``(M,)`` totals the sum over its node's subtree. Parents come first."""
    for node in range(len(parent) - 1, 0, -1):
        totals[parent[node]] += totals[node]


def scalar_tree(like: GaussianTree, variance: Floats) -> GaussianTree:
    """The same nodes and gains, with no context, no offset, and these ``(M,)`` variances."""
    return replace(
        like,
        column_node=np.arange(len(variance), dtype=np.int32),
        loading=np.sqrt(variance)[:, None],
        design=PlainDesign(np.ones((1, 1)), np.zeros((1, 1)), np.ones(1)),
        scales=None,
    )


def flatten(tree: GaussianTree, *, share_root: bool) -> GaussianTree:
    """Hang every action straight from the root, with its marginal prior unchanged.

    Each action gets a private copy of every column on its path, less the root's if that is shared.
    """
    by_node = np.argsort(tree.column_node, kind="stable")
    first = np.searchsorted(tree.column_node[by_node], np.arange(len(tree.parent) + 1))
    shared = by_node[first[0] : first[1]] if share_root else by_node[:0]
    sources, owners = [shared], [np.zeros(len(shared), np.int64)]
    node, action = tree.leaf, np.arange(len(tree.leaf))
    while (is_private := node >= int(share_root)).any():
        node, action = node[is_private], action[is_private]
        sizes = first[node + 1] - first[node]
        within = np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        sources.append(by_node[np.repeat(first[node], sizes) + within])
        owners.append(np.repeat(action + 1, sizes))
        node = tree.parent[node]
    source, scales = np.concatenate(sources), tree.scales
    if scales is not None:
        scales = replace(scales, kind=scales.kind[source])
    return replace(
        tree,
        parent=np.append(-1, np.zeros(len(tree.leaf))).astype(np.int32),
        leaf=np.arange(1, len(tree.leaf) + 1, dtype=np.int32),
        column_node=np.concatenate(owners).astype(np.int32),
        loading=tree.loading[source],
        column_sites=(),
        follows_hierarchy=False,
        scales=scales,
        site_values=None,
    )
