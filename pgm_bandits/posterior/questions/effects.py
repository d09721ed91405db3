"""Every effect with its name, and how one action's expected reward is made up of them."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from pgm_bandits.base.arrays import Floats
from pgm_bandits.engines.answers import TAIL
from pgm_bandits.families.table import AMOUNTS
from pgm_bandits.formulas import coefficients
from pgm_bandits.formulas.coefficients import INTERCEPT
from pgm_bandits.formulas.effects import Effects
from pgm_bandits.modelling.recipes import Recipe
from pgm_bandits.posterior.inference import Inference

_DRAWN_VALUES, _FEWEST_DRAWS, _MOST_DRAWS = 2**25, 200, 20_000

Sites = Mapping[str, Floats]
Term = tuple[str, Any, Floats]  # its name, its level or levels, and draws


def all_effects(inference: Inference) -> pd.DataFrame:
    """The frame of `Posterior.effects`."""
    recipe, frames = _recipe(inference), []
    for part, sites in _parts(inference).items():
        for term, levels, draws in (_of_formula if recipe.is_formula else _of_preset)(
            inference, sites
        ):
            names = {"term": part + term, "level": pd.Series(levels, dtype=object)}
            frames.append(pd.DataFrame(names | _described(draws)))
    return pd.concat(frames, ignore_index=True)


def made_up(inference: Inference, action: Any, context: Floats) -> pd.DataFrame:
    """The same for one action: what each term adds to the expected reward of those before it."""
    compiled, recipe, fit = inference.compiled, _recipe(inference), inference.fit
    if compiled.engine.runs_model:
        raise ValueError(
            f'one action\'s effects need a Gaussian part, which "{compiled.engine.name}" lacks'
        )
    code, spec = compiled.labels.code(action), compiled.structure.context
    parts, fields = [], dict(zip(spec.names, context.tolist(), strict=False))
    for sites in _parts(inference).values():
        if recipe.is_formula:
            parts.append(coefficients.of_row(Effects(recipe), sites, code, fields))
        else:
            parts.append([*_on_path(recipe, sites, code, context[: spec.width])])
    eta = np.array([[draws for _, _, draws in terms] for terms in parts]).cumsum(axis=1)
    totals = fit.expected(eta[0]) if len(eta) == 1 else expit(eta[0]) * np.exp(eta[1])  # type: ignore[attr-defined]
    names = pd.DataFrame([term[:2] for term in parts[0]], columns=["term", "level"], dtype=object)
    table = names.assign(**_described(np.diff(totals, axis=0, prepend=0.0).T))
    if compiled.structure.clock:  # whose values are no sites
        rest = fit.row_moments(np.array([code]), context[None])[0].item() - table["mean"].sum()
        table.loc[len(table)] = {"term": "clock", "level": "", "mean": rest}
    return table.assign(total=table["mean"].cumsum())


def _recipe(inference: Inference) -> Recipe:
    if (recipe := inference.compiled.recipe) is None:
        raise ValueError(
            "effects() names the terms of a formula or a preset; for a model of your own, "
            "sample_sites() and to_arviz() give its sites"
        )
    return recipe


def _parts(inference: Inference) -> dict[str, Sites]:
    """Draws of the sites by their prefix, of which amounts have two."""
    compiled, fit = inference.compiled, inference.fit
    n = int(np.clip(_DRAWN_VALUES / (fit.size or len(compiled.labels)), _FEWEST_DRAWS, _MOST_DRAWS))
    sites = fit.sample_sites(n, np.random.default_rng(compiled.options.seed))
    settings = (recipe := _recipe(inference)).settings
    if settings.get("family", recipe.name) != AMOUNTS.titles[0]:
        return {"": sites}
    rate, size = (
        {name.removeprefix(part): x for name, x in sites.items() if name.startswith(part)}
        for part in ("rate.", "size.")
    )
    # The size's sites have the chance's centre, which its predictor takes away again.
    if not recipe.is_formula:
        shift = math.log(settings["size"] * (1 / settings["base_rate"] - 1))
        nodes = size["theta_nodes"]
        size["theta_nodes"] = nodes + shift * (np.eye(1, nodes.shape[2]) if nodes.ndim > 2 else 1)
    elif INTERCEPT in size:
        size[INTERCEPT] = size[INTERCEPT] + math.log(settings["order"]) - settings["centre"]
    return {"rate.": rate, "size.": size}


def _described(draws: Floats) -> dict[str, Floats]:
    low, high = np.quantile(draws, [TAIL, 1 - TAIL], axis=0)
    return {"mean": draws.mean(axis=0), "std": draws.std(axis=0), "low": low, "high": high}


def _of_formula(inference: Inference, sites: Sites) -> Iterator[Term]:
    effects = Effects(_recipe(inference))
    for each in coefficients.in_data_units(effects, sites):
        yield each.term, coefficients.level_names(effects, each.categories, each.codes), each.draws


def _of_preset(inference: Inference, sites: Sites) -> Iterator[Term]:
    """Each node's step from its parent, under the names that the same formula would have."""
    recipe, spec = _recipe(inference), inference.compiled.structure.context
    tree, (steps, centre) = recipe.tree, _steps(recipe, sites)
    steps[..., 0] -= steps[..., 1:] @ centre
    names = ["1", *(spec.names or (f"x{j}" for j in range(spec.width)))]
    paths = [_level(recipe, path) for path in tree.nodes]
    for depth in range(tree.depth[-1] + 1):
        nodes = slice(*tree.depth.searchsorted([depth, depth + 1]))
        for j, name in enumerate(names):
            yield _term(recipe, name, depth), paths[nodes], steps[:, nodes, j]


def _on_path(recipe: Recipe, sites: Sites, action: int, context: Floats) -> Iterator[Term]:
    tree, (steps, centre), path = recipe.tree, _steps(recipe, sites), [recipe.tree.leaves[action]]
    while path[0]:
        path.insert(0, tree.parent[path[0]])
    for depth, node in enumerate(path):
        draws = steps[:, node] @ np.append(1.0, context - centre)
        yield _term(recipe, "1", depth), _level(recipe, tree.nodes[node]), draws


def _steps(recipe: Recipe, sites: Sites) -> tuple[Floats, Floats]:
    """``(n, M, 1 + d)``, with slopes in the context's own units, and the context's centre."""
    nodes = np.atleast_3d(sites["theta_nodes"])
    centre, size = (
        np.broadcast_to(recipe.settings[key], nodes.shape[2] - 1)
        for key in ("context_centre", "context_size")
    )
    steps = np.concatenate([nodes[:, :1], nodes[:, 1:] - nodes[:, recipe.tree.parent[1:]]], axis=1)
    return steps / np.append(1.0, size), centre


def _term(recipe: Recipe, name: str, depth: int) -> str:
    return coefficients.term_of(name, ":".join(recipe.tree.levels[:depth]))


def _level(recipe: Recipe, path: tuple[Any, ...]) -> Any:
    path = path[len(recipe.tree.nodes[0]) :]
    return path[0] if len(path) == 1 else ":".join(map(str, path))
