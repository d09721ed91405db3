"""The draws of ``to_arviz()``, with labelled coordinates, for ArviZ 0.x and 1.x."""

import math
from collections.abc import Collection
from typing import Any

import arviz as az
import numpy as np

from pgm_bandits.engines.protocol import Chains
from pgm_bandits.evidence.rows import Rows
from pgm_bandits.modelling.structure import GaussianTree
from pgm_bandits.posterior.compiled import Compiled
from pgm_bandits.posterior.inference import Inference

EXPECTED, _REWARD = "expected_reward", "reward"
_MOST_ROWS = 40_000
_RESERVED = ("chain", "draw")


def export(inference: Inference, rows: Rows | None) -> Any:
    """The result of `Posterior.to_arviz`. Given ``rows``, it has their replicas and densities."""
    compiled, fit = inference.compiled, inference.fit
    rng = np.random.default_rng(compiled.options.seed)
    if rows is not None and not 0 < rows.size <= _MOST_ROWS:
        raise ValueError(
            f"the log has {rows.size:,} rows, and ArviZ's tables, with a value for every row and "
            f"draw, take 1 to {_MOST_ROWS:,}; give totals or a sample, or use compare() and check()"
        )
    replicas = (chains := fit.chains(rng, rows)).replicas
    draws, axes = dict(chains.sites), _first_axes(compiled, chains)
    if chains.expected is not None and EXPECTED not in draws:
        draws[EXPECTED], axes[EXPECTED] = chains.expected, "action"
    names = _variable_names(draws)
    draws = {names[site]: values for site, values in draws.items()}

    # xarray drops a variable that has a dimension's name, so the dimension gives way.
    dims = {}
    for site, name in names.items():
        wanted = [f"{name}_dim_{i}" for i in range(draws[name].ndim - 2)]
        if site in axes:
            wanted[0] = axes[site]
        dims[name] = [_unused(dim, draws) for dim in wanted]
    coords = {_unused(axis, draws): _labels(compiled, axis) for axis in set(axes.values())}

    groups = {"posterior": draws} | ({"sample_stats": chains.stats} if chains.stats else {})
    if rows is not None and replicas is not None:
        name, row = _unused(_REWARD, draws), _unused("row", draws)
        shape = (*next(iter(draws.values())).shape[:2], rows.size)
        dims[name] = dims["logged_action"] = dims["logged_trials"] = [row]
        labels = np.asarray(_labels(compiled, "action"))
        groups |= {
            "observed_data": {name: np.array(rows.reward)},
            "constant_data": {
                "logged_action": labels[rows.action],
                "logged_trials": np.array(rows.trials),
            },
            "posterior_predictive": {name: replicas.reward.reshape(shape)},
            "log_likelihood": {name: np.reshape(replicas.log_density, shape)},  # type: ignore[arg-type]
        }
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


def _variable_names(sites: Collection[str]) -> dict[str, str]:
    """Each site's own name, unless ArviZ reserves it or netCDF would read it as a path."""
    names = {site: site for site in sites}
    for site in sites:
        if "/" in site or site in _RESERVED:
            names[site] = _unused(site.replace("/", "."), {*_RESERVED, *names.values()})
    return names


def _unused(name: str, taken: Collection[str]) -> str:
    return _unused(f"{name}_", taken) if name in taken else name


def _labels(compiled: Compiled, axis: str) -> Any:
    if axis == "node" and compiled.hierarchy is not None:
        return [" > ".join(map(str, path)) or "(root)" for path in compiled.hierarchy.nodes]
    labels = compiled.labels.values
    is_mixed = len(set(map(type, labels))) > 1
    return np.array(labels, object) if is_mixed else list(labels)


def _first_axes(compiled: Compiled, chains: Chains) -> dict[str, str]:
    """The sites known to run over the actions or the nodes. A matching length is no proof."""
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
    return axes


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
