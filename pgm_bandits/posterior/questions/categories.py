"""A hierarchy's nodes as people name them, and the actions that each stands for."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from pgm_bandits.base.arrays import Ints, Label
from pgm_bandits.evidence.numbers import is_scalar
from pgm_bandits.modelling.categories import find_node
from pgm_bandits.modelling.hierarchy import Hierarchy, Path
from pgm_bandits.posterior.compiled import Compiled


def hierarchy_of(compiled: Compiled, asker: str) -> Hierarchy:
    if compiled.hierarchy is None:
        raise ValueError(f"{asker} needs a prior that was compiled with a Hierarchy as actions=")
    return compiled.hierarchy


def node_labels(paths: Sequence[Path], leaves: Ints, actions: Sequence[Label]) -> list[Label]:
    """An action's label; a category's name, or its path as text if another node has that name."""
    labels = [path[-1] if path else "(all)" for path in paths]
    for leaf, label in zip(leaves.tolist(), actions, strict=True):
        labels[leaf] = label
    uses = Counter(labels)
    for node in np.setdiff1d(np.arange(len(paths)), leaves).tolist():
        if uses[labels[node]] > 1:
            labels[node] = " > ".join(map(str, paths[node]))
    return labels


def node_named(tree: Hierarchy, name: Any) -> int:
    """The node with this path, or with this label of `node_labels`."""
    if not is_scalar(name):
        return find_node(tree, tuple(name))
    labels = node_labels(list(tree.nodes), tree.leaves, tree.actions)
    return labels.index(name) if name in labels else find_node(tree, (name,))
