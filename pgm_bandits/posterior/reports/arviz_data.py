"""The draws of ``to_arviz()``, with labelled coordinates, for ArviZ 0.x and 1.x."""

import math
from typing import Any

import arviz as az
import numpy as np

from pgm_bandits.engines.protocol import Chains, Fit
from pgm_bandits.modelling.structure import GaussianTree
from pgm_bandits.posterior.compiled import Compiled

EXPECTED = "expected_reward"


def export(compiled: Compiled, fit: Fit, rng: np.random.Generator) -> Any:
    chains = fit.chains(rng)
    draws, dims = dict(chains.sites), _dimensions(compiled, chains)
    if chains.expected is not None and EXPECTED not in draws:
        draws[EXPECTED], dims[EXPECTED] = chains.expected, ["action"]

    labels = compiled.labels.values
    is_mixed = len(set(map(type, labels))) > 1
    coords: dict[str, Any] = {"action": np.array(labels, object) if is_mixed else list(labels)}
    if compiled.hierarchy is not None and any("node" in names for names in dims.values()):
        paths = compiled.hierarchy.nodes
        coords["node"] = [" > ".join(map(str, path)) or "(root)" for path in paths]

    groups = {"posterior": draws} | ({"sample_stats": chains.stats} if chains.stats else {})
    from_dict: Any = az.from_dict  # the two major versions take the groups differently
    if int(az.__version__.partition(".")[0]) >= 1:
        data = from_dict(groups, coords=coords, dims=dims)
    else:
        data = from_dict(**groups, coords=coords, dims=dims)
    data.posterior.attrs.update(
        method=compiled.engine.name,
        problems=" ".join(fit.diagnostics.problems),
        **fit.diagnostics.figures,
    )
    return data


def _dimensions(compiled: Compiled, chains: Chains) -> dict[str, list[str]]:
    """Name the axes known to run over the actions or the nodes. A matching length is no proof."""
    sites, n_actions = chains.sites, len(compiled.labels)
    axes = dict.fromkeys(_leaf_sites(compiled.structure.tree) & sites.keys(), "action")
    for name, draws in sites.items():
        if draws.shape[2:3] != (n_actions,):
            continue
        if (nodes := sites.get(f"{name}_nodes")) is not None:  # the sites of a tree_normal
            axes[name] = "action"
            if compiled.hierarchy and nodes.shape[2:3] == compiled.hierarchy.parent.shape:
                axes[f"{name}_nodes"] = "node"
        elif chains.expected is not None and _moves_with(draws, chains.expected):
            axes[name] = "action"
    return {
        name: [axis, *(f"{name}_dim_{i}" for i in range(1, sites[name].ndim - 2))]
        for name, axis in axes.items()
    }


def _leaf_sites(tree: GaussianTree | None) -> set[str]:
    """The Gaussian sites whose entry ``a`` belongs to action ``a``'s leaf."""
    if tree is None:
        return set()
    names, start = set(), 0
    for name, shape in tree.column_sites:
        node = tree.column_node[start : start + math.prod(shape)].reshape(shape)
        start += node.size
        if shape[:1] == tree.leaf.shape and (tree.leaf == node.T).all():
            names.add(name)
    return names


def _moves_with(site: np.ndarray, expected: np.ndarray) -> bool:
    """Whether each action's expected reward is an increasing function of the site's entry."""
    if site.shape != expected.shape:
        return False
    steps = np.sign(np.diff(site[0, :100], axis=0))
    return bool(steps.any() and (steps == np.sign(np.diff(expected[0, :100], axis=0))).all())
