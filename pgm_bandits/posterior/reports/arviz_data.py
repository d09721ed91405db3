"""The draws of ``to_arviz()``, with labelled coordinates, for ArviZ 0.x and 1.x."""

import math
import re
from collections.abc import Collection
from itertools import product
from typing import Any

import arviz as az
import numpy as np

from pgm_bandits.engines.protocol import Chains
from pgm_bandits.evidence.rows import Rows
from pgm_bandits.formulas.coefficients import each_site, level_names
from pgm_bandits.formulas.effects import Effects
from pgm_bandits.modelling.recipes import Recipe
from pgm_bandits.modelling.structure import GaussianTree
from pgm_bandits.posterior.compiled import Compiled
from pgm_bandits.posterior.inference import Inference

EXPECTED, _REWARD = "expected_reward", "reward"
_MOST_ROWS = 40_000
_RESERVED = ("chain", "draw")
# A preset's or a formula's sites that only serve to make its others.
_INTERNAL = re.compile(r"(rate\.|size\.)?(relative_.*|theta_z|z\(.*\|.*\)|cholesky\(.*\|.*\))")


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
    labelled: dict[str, dict[str, Any]] = {}
    if compiled.recipe:
        draws = {name: x for name, x in draws.items() if not _INTERNAL.fullmatch(name)}
        labelled = _ready_axes(compiled.recipe, draws)
        axes = {site: axis for site, axis in axes.items() if site in draws.keys() - labelled}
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
        wanted = [axis.replace("/", ".") for axis in labelled.get(site, wanted)]
        dims[name] = [_unused(dim, draws) for dim in wanted]
    coords = {_unused(axis, draws): _labels(compiled, axis) for axis in set(axes.values())}
    for site, own in labelled.items():
        coords |= dict(zip(dims[names[site]], own.values(), strict=True))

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


def _ready_axes(recipe: Recipe, draws: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """By site, a preset's or a formula's axes and their labels. Levels to come leave ``draws``."""
    if not recipe.is_formula:
        depths = {"depth": ["(root)", *recipe.tree.levels]}
        return {site: depths for site in draws if site.endswith("scale")}
    effects, found = Effects(recipe), {}
    for (name, _, _, levels), part in product(each_site(effects), ("", "rate.", "size.")):
        if (site := part + name) in draws and levels.shape:
            places, codes = effects.level_codes(levels)
            own = [x for x in levels.categories if x not in levels.fields]
            sizes = [len(effects.levels[x]) for x in levels.fields]
            flat = draws[site].reshape(*draws[site].shape[:2], -1)[..., places]
            values = flat.reshape(*flat.shape[:2], *[-1] * bool(own), *sizes)
            axes = {
                x: level_names(effects, (x,), np.c_[:n])
                for x, n in zip(levels.fields, sizes, strict=True)
            }
            if own:
                codes = codes[:: math.prod(sizes), [*map(levels.categories.index, own)]]
                axes = {":".join(own): level_names(effects, tuple(own), codes)} | axes
            # In the order of the formula, where the model has the catalogue's axis first.
            firsts = [*map(levels.categories.index, [*own[:1], *levels.fields])]
            order = np.argsort(firsts)
            draws[site] = values.transpose(0, 1, *(2 + order))
            found[site] = {[*axes][j]: _as_coordinate([*axes.values()][j]) for j in order}
    return found


def _as_coordinate(labels: Any) -> Any:
    return np.array(labels, object) if len(set(map(type, labels))) > 1 else list(labels)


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
    return _as_coordinate(compiled.labels.values)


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
