"""The frame of ``summary()``."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from pgm_bandits.base.arrays import Floats, Ints, Label
from pgm_bandits.modelling.structure import GaussianTree
from pgm_bandits.modelling.topology import sum_below
from pgm_bandits.posterior.compiled import Compiled
from pgm_bandits.posterior.inference import Inference
from pgm_bandits.posterior.questions.categories import Path, node_labels

_DRAWN_VALUES, _FEWEST_DRAWS, _MOST_DRAWS = 2e6, 100, 2_000  # behind the sd of a category's average


class _Outline(NamedTuple):
    """The rows of the table, as a tree whose leaves are the actions."""

    parent: Ints
    leaf: Ints

    def sums(self, values: Any) -> Floats:
        return sum_below(cast(GaussianTree, self), values)


def summarise(inference: Inference, given: Any, context: Floats) -> pd.DataFrame:
    """The frame of `Posterior.summary`. ``given`` is the context as the user wrote it."""
    compiled, fit = inference.compiled, inference.fit
    tree, hierarchy, labels = compiled.structure.tree, compiled.hierarchy, compiled.labels.values
    latent = fit.node_moments(context)
    depth: Any
    if tree is not None and latent is not None:
        outline, moments = _Outline(tree.parent, tree.leaf), [x[tree.leaf] for x in latent]
        is_named = hierarchy is not None and tree.follows_hierarchy
        paths = list(hierarchy.nodes) if hierarchy and is_named else _paths_by_site(compiled, tree)
        depth = hierarchy.depth if hierarchy and is_named else [len(path) for path in paths]
    else:
        moments = list(fit.moments(context))
        if hierarchy is not None:
            outline, depth = _Outline(hierarchy.parent, hierarchy.leaves), hierarchy.depth
            paths = list(hierarchy.nodes)
        else:
            leaf = np.arange(1, len(labels) + 1, dtype=np.int32)
            outline = _Outline(np.append(-1, 0 * leaf).astype(np.int32), leaf)
            paths, depth = [(), *((label,) for label in labels)], [0] + [1] * len(labels)
    # With no Gaussian part, or no categories to name, the actions alone are shown.
    has_categories = latent is not None or (hierarchy and not compiled.engine.runs_model)
    is_action = np.zeros(len(paths), bool)
    is_action[outline.leaf] = True
    size, rows = outline.sums(np.ones(len(labels))), inference.evidence.rows()
    for j, category in enumerate(compiled.structure.context.categories):
        if category and not (isinstance(given, Mapping) and given[category.name] is None):
            rows = rows.take(rows.context[:, j] == context[j])
    n = outline.sums(np.bincount(rows.action, rows.weight * rows.trials, len(labels)))
    total = outline.sums(np.bincount(rows.action, rows.weight * rows.reward, len(labels)))
    average, spread = outline.sums(moments[0]) / size, np.zeros(len(size))
    if has_categories:
        spread = _spread(inference, outline, moments[0], context) / size
    spread = np.where(size == 1, outline.sums(moments[1]), spread)
    table = pd.DataFrame(
        {
            "path": pd.Series(paths, dtype=object),
            "depth": np.array(depth, np.int64),
            "is_action": is_action,
            "n": n,
            "mean": average if latent is None else latent[0],
            "std": spread if latent is None else latent[1],
            "average": average,
            "average_std": spread,
            "observed": total / np.where(n > 0, n, np.nan),
            "label": pd.Series(node_labels(paths, outline.leaf, labels), dtype=object),
        }
    )
    for name, values in fit.factors(context).items():
        table[name] = outline.sums(values) / size
    return table if has_categories else table.iloc[outline.leaf].reset_index(drop=True)


def _spread(inference: Inference, outline: _Outline, mean: Floats, context: Floats) -> Floats:
    """The sd of each node's sum of expected rewards, from joint draws."""
    fit, rng = inference.fit, np.random.default_rng(inference.compiled.options.seed)
    squares, n = np.zeros(len(outline.parent)), 0
    parts = fit.parts(min(fit.affordable(_DRAWN_VALUES, _FEWEST_DRAWS), _MOST_DRAWS), context, rng)
    with np.errstate(all="ignore"):  # a very wide prior's moments are infinite
        for block in (block for part in parts for block in part.blocks):
            squares, n = squares + sum(outline.sums(x) ** 2 for x in block - mean), n + len(block)
    return np.sqrt(squares / n)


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
