"""How much more one thing earns than another: actions, categories, or levels of any column."""

from collections.abc import Callable, Mapping, Set
from typing import Any

import numpy as np
import pandas as pd

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.engines.answers import TAIL
from pgm_bandits.evidence.numbers import is_scalar
from pgm_bandits.evidence.rows import Rows
from pgm_bandits.modelling.categories import actions_below, ancestors
from pgm_bandits.modelling.contexts import Category
from pgm_bandits.posterior.compiled import Compiled
from pgm_bandits.posterior.inference import Inference
from pgm_bandits.posterior.questions.best import Averages
from pgm_bandits.posterior.questions.categories import hierarchy_of, node_named

_DRAWN_VALUES, _FEWEST_DRAWS = 5e7, 500


def lift(
    inference: Inference, of: Any, over: Any, given: Any, coded: Callable[[Any], Floats]
) -> pd.DataFrame:
    """The frame of `Posterior.lift`, from joint draws of the two averages."""
    compiled, members, contexts = inference.compiled, [], []
    for name in of, over:
        fields = compiled.structure.context.names if isinstance(name, Mapping) else ()
        own = {field: name[field] for field in fields if field in name}
        contexts.append(coded({**({} if given is None else given), **own} if own else given))
        actions = _actions(compiled, name)
        # A category earns what can be served of it, unless that is nothing.
        members.append(
            served if len(served := np.setdiff1d(actions, inference.retired)) else actions
        )
    group, rng = (
        np.repeat([0, 1], [*map(len, members)]),
        np.random.default_rng(compiled.options.seed),
    )
    action, fit = np.concatenate(members), inference.fit
    if np.array_equal(contexts[0], contexts[1]):
        averages = Averages(inference, group, action, contexts[0], rng)
        (one, other), (mean, base) = np.concatenate([*averages.many([0, 1])]).T, averages.mean
    else:
        ones, share = np.ones(len(action)), np.eye(2)[group] / np.bincount(group)
        rows = Rows(action, ones, np.array(contexts)[group], ones, ones)
        blocks = fit.replicas(rows, fit.affordable(_DRAWN_VALUES, _FEWEST_DRAWS), rng)
        one, other = np.concatenate([block.expected @ share for block in blocks]).T
        mean, base = fit.row_moments(action, rows.context)[0] @ share
    ahead = np.mean(one > other)
    found = {"difference": (mean - base, *np.quantile(one - other, [TAIL, 1 - TAIL]), ahead)}
    found["relative"] = (np.nan,) * 4
    if np.mean(other > 0) > 0.999:  # a share of something that may be 0 has no bounds
        found["relative"] = (
            mean / base - 1,
            *np.quantile(one / other - 1, [TAIL, 1 - TAIL]),
            ahead,
        )
    table = pd.DataFrame.from_dict(found, "index", columns=["value", "low", "high", "p_positive"])
    return table.rename_axis("lift")


def _actions(compiled: Compiled, name: Any) -> Ints:
    if isinstance(name, Mapping | Set):
        found = (
            _having(compiled, name) if isinstance(name, Mapping) else compiled.labels.codes([*name])
        )
        if not len(found):
            raise ValueError(f"no action is among {name!r}")
        return np.sort(found)
    if is_scalar(name) and (compiled.hierarchy is None or compiled.labels.find(name) >= 0):
        return np.array([compiled.labels.code(name)])
    tree = hierarchy_of(compiled, "a category's path")
    try:
        return actions_below(tree, node_named(tree, name))
    except ValueError:
        raise ValueError(
            f"{name!r} is no action or category; give a label as summary() shows it, a path, a "
            'set of labels, or a level such as {"brand": "acme"}'
        ) from None


def _having(compiled: Compiled, levels: Mapping[str, Any]) -> Ints:
    """The actions with these levels of the catalogue's columns. The context's are passed over."""
    tree, recipe, is_in = compiled.hierarchy, compiled.recipe, np.ones(len(compiled.labels), bool)
    settings = recipe.settings if recipe and recipe.is_formula else {"items": {}, "levels": {}}
    own = [column for column in settings["items"] if column in settings["levels"]]
    known = [
        *dict.fromkeys([*own, *(tree.levels if tree else ()), *compiled.structure.context.names])
    ]
    for column, level in levels.items():
        if column not in known:
            raise ValueError(f"the model has no column {column!r} of levels; it has {known}")
        if column in own:
            code = Category(column, tuple(settings["levels"][column])).known(level)
            is_in &= np.equal(settings["items"][column], code)
        elif tree and column in tree.levels:
            nodes, which = np.unique(ancestors(tree, tree.levels.index(column) + 1), False, True)
            is_in &= np.array([str(tree.nodes[x][-1]) == str(level) for x in nodes])[which]
    return np.flatnonzero(is_in)
