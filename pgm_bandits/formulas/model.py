"""A formula as an ordinary NumPyro model, which the compiler proves like any other."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from pgm_bandits.families.table import AMOUNTS, titled
from pgm_bandits.formulas.effects import LKJ_SHAPE, Column, Effects, Levels, Varying
from pgm_bandits.formulas.tables import transformed
from pgm_bandits.modelling.recipes import Recipe
from pgm_bandits.modelling.two_parts import two_parts


def model_of(recipe: Recipe, effects: Effects | None = None) -> Callable[..., None]:
    """The model of a formula's recipe. Give its ``effects`` if they are at hand."""
    known = effects or Effects(recipe)

    family, units = titled(known.family), recipe.settings | {"size": known.size}
    if noise := known.prior.get("noise"):
        units["noise" if noise.law == "Fixed" else "size"] = noise.sd

    def with_trials(action: Any, context: Any = None, reward: Any = None, trials: Any = 1) -> None:
        eta = _predictor(known, action, context)
        numpyro.sample("reward", family.written(eta, trials, units), obs=reward)

    def without(action: Any, context: Any = None, reward: Any = None) -> None:
        with_trials(action, context, reward)

    model: Any = with_trials if family.trials else without
    if family is AMOUNTS:
        model = two_parts(partial(_predictor, known), units["centre"], units["order"])
    model.recipe = recipe
    return model


def _predictor(effects: Effects, action: Any, context: Any) -> Any:
    """Each row's mean, logit or log rate."""

    def term(values: Any, levels: Levels, column: Column) -> Any:
        index = [] if levels.item is None else [jnp.asarray(levels.item)[action]]
        if levels.shape:
            values = values[(*index, *(context[field] for field in levels.fields))]
        if column.divisor != 1:
            values = values / column.divisor
        gains = []
        for name, code in column.indicators:
            if name in effects.items:
                gains.append(effects.items[name] == code)
            elif name in effects.flags:  # a number, in which the model must stay linear
                values = values * (context[name] if code else 1 - context[name])
            else:
                values = values * (context[name] == code)
        for variable, centre in column.numbers:
            if variable.column in effects.items:
                gains.append(transformed(np, variable, effects.items[variable.column]) - centre)
            else:
                values = values * (transformed(jnp, variable, context[variable.column]) - centre)
        # What depends on the item alone comes last, where the compiler can take it out.
        return (
            values * jnp.asarray(np.prod(gains, axis=0, dtype=float))[action] if gains else values
        )

    total = jnp.zeros(action.shape)
    for fixed in effects.fixed:
        values = _normal(fixed.site, fixed.levels.shape, *effects.prior[fixed.site][1:])
        total = total + term(values, fixed.levels, fixed.column)
    for varying in effects.varying:
        for column, values in zip(varying.columns, _coefficients(effects, varying), strict=True):
            total = total + term(values, varying.levels, column)
    return total


def _coefficients(effects: Effects, varying: Varying) -> Iterator[Any]:
    """Column ``j``'s are ``sd[j] Σ_k L[j, k] z[k]``, for the correlations' Cholesky factor ``L``.

    Each column is looked up by itself, so every loading is a constant times one product of scales,
    which is the form that the sparse solver takes.
    """
    by, columns, levels = varying
    names = [f"{column.name}|{by}" for column in columns]
    z = [_normal(f"z({name})", levels.shape, 0.0, 1.0) for name in names]
    root: Any = np.ones((1, 1))
    if len(columns) > 1:
        site = f"cholesky({','.join(column.name for column in columns)}|{by})"
        root = numpyro.sample(site, dist.LKJCholesky(len(columns), LKJ_SHAPE))
        for (i, a), (j, b) in itertools.combinations(enumerate(columns), 2):
            numpyro.deterministic(f"cor({a.name},{b.name}|{by})", (root[i] * root[j]).sum())
    for j, name in enumerate(names):
        sd: Any = (prior := effects.prior[f"sd({name})"]).sd
        if prior.law != "Fixed":
            relative = numpyro.sample(f"relative_sd({name})", dist.HalfNormal(1.0))
            sd = numpyro.deterministic(f"sd({name})", sd * relative)
        yield numpyro.deterministic(name, sd * sum(root[j, k] * z[k] for k in range(j + 1)))


def _normal(name: str, shape: tuple[int, ...], mean: float, sd: float) -> Any:
    return numpyro.sample(name, dist.Normal(mean, sd).expand(shape).to_event(len(shape)))
