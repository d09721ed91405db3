"""Finding a category of a `Hierarchy` by its path, and the actions below it."""

import difflib
from collections.abc import Sequence

import numpy as np

from pgm_bandits.base.arrays import Ints, Label
from pgm_bandits.modelling.hierarchy import Hierarchy


def find_node(tree: Hierarchy, path: Sequence[Label]) -> int:
    """The node at a path. A named root may be left out of it."""
    nodes, node = tree.nodes, 0
    skipped = len(nodes[0]) if tuple(path[:1]) == nodes[0] else 0
    for name in path[skipped:]:
        children = range(*tree.parent.searchsorted(np.array([node, node + 1], np.int32)))
        names = [nodes[child][-1] for child in children]
        if name not in names:
            near = difflib.get_close_matches(str(name), list(map(str, names[:5000])), n=1)
            hint = f"did you mean {near[0]!r}?" if near else f"it has {names[:5]}"
            raise ValueError(
                f"under= takes the path of a category, from the top down, but {nodes[node]!r} has "
                f"no child {name!r}; {hint}"
            )
        node = children[names.index(name)]
    return node


def actions_below(tree: Hierarchy, node: int) -> Ints:
    """The sorted codes of the actions at or below a node."""
    is_below, span = np.zeros(len(tree.parent), bool), np.array([node, node + 1], np.int32)
    while span[0] < span[1]:  # the descendants at one depth are adjacent
        is_below[span[0] : span[1]] = True
        span = tree.parent.searchsorted(span).astype(np.int32)
    return np.flatnonzero(is_below[tree.leaves])


def ancestors(tree: Hierarchy, depth: int) -> Ints:
    """Each action's node at ``depth``, ``(K,)``. One that lies higher stands for itself."""
    node = tree.leaves.copy()
    while (is_deeper := tree.depth[node] > depth).any():
        node[is_deeper] = tree.parent[node[is_deeper]]
    return node
