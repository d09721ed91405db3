"""The tree as the kernels store it.

*Branches* come first, in breadth-first order, and then the leaves, grouped by parent. Two kinds
of *padding* branch, which have no variance and so change no distribution, are added: node 0, above
the root and always at θ = 0, and groups within any family of more than `FAN_OUT` children, so
that recomputing or opening a branch is cheap however wide the tree is.
"""

import math
from typing import NamedTuple

import numpy as np

from pgm_bandits.base.arrays import Ints
from pgm_bandits.base.jit import Records, kernel, plain

FAN_OUT = 16

# Given its parent's θ and the data, a node is slope θ + shift + sd z. For a leaf, that is its
# action's value, with the gain and the offset folded in.
NODE = np.dtype(
    [("parent", "i4"), ("action", "i4"), ("slope", "f8"), ("shift", "f8"), ("sd", "f8")], align=True
)
BRANCH = np.dtype(
    [
        # Its children: a range of branches and a range of leaves.
        ("first_branch", "i4"),
        ("end_branch", "i4"),
        ("first_leaf", "i4"),
        ("end_leaf", "i4"),
        ("levels", "i4"),  # its height, not counting padding
        ("count", "i4"),  # of the actions below it
        # The J and J m that it hears beside its children's messages: see clock/present.py.
        ("heard", "f8"),
        ("heard_sum", "f8"),
        # Its bound: see bounds.py.
        ("typical", "f8"),
        ("centre", "f8"),
        ("top", "f8"),
        ("peak", "f8"),
        ("low_slope", "f8"),
        ("high_slope", "f8"),
        ("low_sd", "f8"),
        ("high_sd", "f8"),
    ],
    align=True,
)


class Layout(NamedTuple):
    """A padded tree of ``N`` nodes, ``B`` of them branches."""

    nodes: Records  # (N,) of NODE
    branches: Records  # (B,) of BRANCH
    place: Ints  # (M,): where each of the model's nodes is
    leaf: Ints  # (K,): where each action's leaf is
    depth: int  # the most nodes on a path

    def copy(self) -> "Layout":
        """For another tree of the same shape. Records are far quicker to copy as plain bytes."""
        nodes, branches = (
            x.view(np.uint8).copy().view(x.dtype) for x in (self.nodes, self.branches)
        )
        return self._replace(nodes=nodes, branches=branches)


def lay_out(parent: Ints, leaf: Ints) -> Layout:
    """Pad and renumber a breadth-first tree: ``parent`` is ``(M,)`` and ``leaf`` is ``(K,)``."""
    size, n_actions = len(parent), len(leaf)
    # The children of node i are first[i + 1] up to first[i + 2]; node -1 is above the root.
    family = np.bincount(np.asarray(parent) + 1, minlength=size + 1)
    first = np.concatenate([[0], np.cumsum(family)])
    action = np.full(size, -1, np.int32)
    action[leaf] = np.arange(n_actions, dtype=np.int32)
    if np.any(parent[1:] < parent[:-1]) or family[0] != 1 or family[1:][leaf].any():
        raise ValueError("The tree must be in breadth-first order, with its actions at leaves.")

    # Every group has two children or more, and pages that are never written cost nothing.
    room = 1 + size - n_actions + int(family[family > FAN_OUT].sum())
    branches = np.zeros(room, BRANCH)
    above, leaves = np.zeros(room, np.int32), np.zeros(n_actions, np.int32)
    place = np.empty(size, np.int32)
    n_branches = _spread(first, action, branches, above, leaves, place)
    branches = branches[:n_branches].copy()
    branches["first_leaf"] += n_branches
    branches["end_leaf"] += n_branches
    leaf_place = plain(place[leaf] + n_branches, np.int32)
    place[leaf] = leaf_place

    nodes = np.zeros(n_branches + n_actions, NODE)
    nodes["parent"][:n_branches] = above[:n_branches]
    nodes["parent"][n_branches:] = leaves
    nodes["action"][place] = action
    depth, node = 2, n_branches - 1  # the last branch is a deepest one
    while node:
        depth, node = depth + 1, above.item(node)
    return Layout(nodes, branches, place, leaf_place, depth)


@kernel
def _spread(
    first: Ints, action: Ints, branches: Records, above: Ints, leaves: Ints, place: Ints
) -> int:
    """Number branches and leaves, each from 0, and write their parents to ``above`` and ``leaves``.

    A branch that waits in the queue holds, as its leaves, a range of the model's nodes.
    """
    is_padding = np.empty(len(branches), np.bool_)
    branches[0].end_leaf = 1
    here, n_branches, n_leaves = 0, 1, 0
    while here < n_branches:
        branch = branches[here]
        start, size = branch.first_leaf, branch.end_leaf - branch.first_leaf
        branch.first_branch, branch.first_leaf = n_branches, n_leaves
        if size > FAN_OUT:
            layers = math.ceil(math.log(size) / math.log(FAN_OUT) - 1e-9)
            groups = min(FAN_OUT, math.ceil(math.exp(math.log(size) / layers) - 1e-9))
            for group in range(groups):
                child = branches[n_branches]
                child.first_leaf = start + size * group // groups
                child.end_leaf = start + size * (group + 1) // groups
                is_padding[n_branches], above[n_branches] = True, here
                n_branches += 1
        else:
            for node in range(start, start + size):
                if action[node] >= 0:
                    place[node], leaves[n_leaves] = n_leaves, here
                    n_leaves += 1
                else:
                    child = branches[n_branches]
                    child.first_leaf, child.end_leaf = first[node + 1], first[node + 2]
                    place[node], is_padding[n_branches], above[n_branches] = n_branches, False, here
                    n_branches += 1
        branch.end_branch, branch.end_leaf, branch.levels = n_branches, n_leaves, 1
        branch.count = n_leaves - branch.first_leaf
        here += 1
    for node in range(n_branches - 1, 0, -1):
        child, branch = branches[node], branches[above[node]]
        branch.levels = max(branch.levels, child.levels + (0 if is_padding[node] else 1))
        branch.count += child.count
    return n_branches
