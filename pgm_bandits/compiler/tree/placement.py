"""Placing the columns on the nodes of the user's own hierarchy, so that summaries can name them."""

import itertools
import math

import numpy as np

from pgm_bandits.base.arrays import Ints
from pgm_bandits.compiler.graph.evaluate import Shapes
from pgm_bandits.compiler.tree.nesting import Supports, entry_rows
from pgm_bandits.modelling.hierarchy import Hierarchy


def place_columns(supports: Supports, sites: Shapes, hierarchy: Hierarchy) -> Ints | None:
    """Each column's node, or None unless every support is the set of actions below some node."""
    start, size = _spans(hierarchy)
    pattern, used = supports.pattern, np.flatnonzero(supports.size)
    place = start[hierarchy.leaves].astype(np.int32)[entry_rows(pattern)]
    low, high = np.full(pattern.shape[1], pattern.shape[0], np.int32), np.zeros_like(supports.first)
    np.minimum.at(low, pattern.indices, place)
    np.maximum.at(high, pattern.indices, place)

    # Nodes with equal spans form a chain, and the stable sort lists each from the top down.
    keys = start * (size[0] + 1) + size
    by_key = np.argsort(keys, kind="stable")
    keys, wanted = keys[by_key], (low * np.int64(size[0] + 1) + supports.size)[used]
    chain = np.searchsorted(keys, wanted)
    length = np.searchsorted(keys, wanted, "right") - chain
    if not length.all() or ((high - low + 1) != supports.size)[used].any():
        return None
    step = _steps_down(used, chain, length, by_key, sites, hierarchy) if (length > 1).any() else 0
    column_node = np.full(pattern.shape[1], -1, np.int32)
    column_node[used] = by_key[chain + step]
    return column_node


def _spans(hierarchy: Hierarchy) -> tuple[Ints, Ints]:
    """The actions below each node, as a start and a size in depth-first order."""
    parent, depth = hierarchy.parent, hierarchy.depth
    levels = list(itertools.pairwise(np.searchsorted(depth, np.arange(1, depth[-1] + 2))))
    size, start = np.zeros((2, len(parent)), np.int64)
    size[hierarchy.leaves] = 1
    for a, b in reversed(levels):
        np.add.at(size, parent[a:b], size[a:b])
    before = size.cumsum() - size
    eldest = np.searchsorted(parent, parent)
    for a, b in levels:
        start[a:b] = start[parent[a:b]] + before[a:b] - before[eldest[a:b]]
    return start, size


def _steps_down(
    used: Ints,
    chain: Ints,
    length: Ints,
    by_key: Ints,
    sites: Shapes,
    hierarchy: Hierarchy,
) -> Ints:
    """How far down its chain of one-child nodes each column lies. The actions cannot tell."""
    depth, n_nodes = hierarchy.depth, len(hierarchy.parent)
    top = depth[by_key[chain]]
    edges = np.cumsum([0, *map(math.prod, sites.values())])
    site = np.searchsorted(edges, used, "right") - 1

    # By default, the sites that meet in a chain are spread down it in order of declaration.
    pairs, pair = np.unique(chain * len(sites) + site, return_inverse=True)
    first = np.searchsorted(pairs // len(sites), chain)
    rivals = np.searchsorted(pairs // len(sites), chain, "right") - first
    step = (pair - first) * length // np.maximum(rivals, length)

    bounds = itertools.pairwise(np.searchsorted(used, edges))
    for shape, edge, (a, b) in zip(sites.values(), edges, bounds, strict=False):
        ours, room = step[a:b], length[a:b]
        # Better, a site keeps to the depth of its unambiguous columns.
        if len(depths := np.unique(top[a:b][room == 1])) == 1:
            guess = depths[0] - top[a:b]
            np.copyto(ours, guess, where=(guess >= 0) & (guess < room))
        # Best, a site with a row for each node says where its columns belong.
        if shape[:1] == (n_nodes,):
            node = (used[a:b] - edge) // math.prod(shape[1:])
            guess = np.clip(depth[node] - top[a:b], 0, room - 1)
            np.copyto(ours, guess, where=by_key[chain[a:b] + guess] == node)
    return step  # type: ignore[no-any-return]
