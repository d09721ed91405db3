"""The frame of ``summary()``."""

import math

import numpy as np
import pandas as pd

from pgm_bandits.base.arrays import Floats, Ints, Label
from pgm_bandits.engines.protocol import Fit
from pgm_bandits.evidence.protocol import Evidence
from pgm_bandits.modelling.structure import GaussianTree
from pgm_bandits.modelling.topology import sum_below
from pgm_bandits.posterior.compiled import Compiled

Path = tuple[Label, ...]


def summarise(compiled: Compiled, evidence: Evidence, fit: Fit, context: Floats) -> pd.DataFrame:
    tree, hierarchy = compiled.structure.tree, compiled.hierarchy
    moments, n = fit.node_moments(context), evidence.counts()
    depth: Ints | list[int]
    if tree is not None and moments is not None:
        is_action = np.zeros(len(tree.parent), bool)
        is_action[tree.leaf] = True
        n = sum_below(tree, n)
        if hierarchy is not None and tree.follows_hierarchy:
            paths, depth = list(hierarchy.nodes), hierarchy.depth
        else:
            paths = _paths_by_site(compiled, tree)
            depth = [len(path) for path in paths]
    else:
        moments, is_action = fit.moments(context), np.ones(len(n), bool)
        if hierarchy is None:
            paths, depth = [(label,) for label in compiled.labels.values], [1] * len(n)
        else:
            nodes = list(hierarchy.nodes)
            paths = [nodes[leaf] for leaf in hierarchy.leaves]
            depth = hierarchy.depth[hierarchy.leaves]
    return pd.DataFrame(
        {
            "path": pd.Series(paths, dtype=object),
            "depth": np.array(depth, np.int64),
            "is_action": is_action,
            "n": n,
            "mean": moments[0],
            "std": moments[1],
        }
    )


def _paths_by_site(compiled: Compiled, tree: GaussianTree) -> list[Path]:
    """Where no hierarchy names the categories, each is called after its first site entry."""
    names: dict[int, Label] = dict(zip(tree.leaf.tolist(), compiled.labels.values, strict=True))
    nodes, first_columns = np.unique(tree.column_node, return_index=True)
    starts = np.cumsum([0, *(math.prod(shape) for _, shape in tree.column_sites)])
    for node, column in zip(nodes.tolist(), first_columns, strict=True):
        if node > 0 and node not in names:
            site = int(starts.searchsorted(column, "right")) - 1
            name, shape = tree.column_sites[site]
            index = ",".join(map(str, np.unravel_index(column - starts[site], shape)))
            names[node] = f"{name}[{index}]" if shape else name
    paths: list[Path] = [(names[0],) if 0 in names else ()]
    for node, parent in enumerate(tree.parent[1:].tolist(), start=1):
        paths.append((*paths[parent], names.get(node, f"node {node}")))
    return paths
