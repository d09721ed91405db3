"""Ready models for a `Hierarchy`. Each function returns an ordinary NumPyro model.

Every node has an intercept, and, if the model is compiled with ``context_dim``, a slope for each
context column. The settings say roughly where the data lie, so that units do not matter.

Learned scales have half-normal priors: one for each depth below the root, with depths beyond the
sixth sharing the last, and one for all slopes. They are recorded as the sites ``scale``,
``slope_scale`` and ``noise``, and the actions' values as ``theta``.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from pgm_bandits.families.amounts import USUAL_ORDER, USUAL_RATE
from pgm_bandits.families.normal import LEAST_NOISE
from pgm_bandits.modelling.hierarchy import Hierarchy
from pgm_bandits.modelling.primitives import checked_tails, local_scales, tree_normal
from pgm_bandits.modelling.recipes import (
    GAUSSIAN_ROOT_SCALE,
    RATE_ROOT_SCALE,
    Model,
    Recipe,
)
from pgm_bandits.modelling.two_parts import two_parts

__all__ = ["amounts", "clicks", "counts", "gaussian"]

Numbers = float | Sequence[float]

_MOST_LEARNED_DEPTHS = 6
_WIDEST_LOG_STEP = 2.0


def gaussian(
    tree: Hierarchy,
    *,
    centre: float = 0.0,
    size: float = 1.0,
    scales: Numbers | None = None,
    noise: float | None = None,
    context_centre: Numbers = 0.0,
    context_size: Numbers = 1.0,
    tails: float | str | None = None,
) -> Model:
    """A model of real-valued rewards, such as a score or a rating.

    Parameters
    ----------
    tree
        The hierarchy. Pass the same one to ``compile`` as ``actions``.
    centre, size
        The rewards' rough mean and standard deviation.
    scales
        Each node's standard deviation around its parent, in the reward's units: one number, or one
        per depth with the root's first. None learns them.
    noise
        A reward's standard deviation around its action's mean. None learns it.
    context_centre, context_size
        The context columns' rough means and standard deviations: one number, or one per column.
    tails
        Heavy tails for the intercepts' steps, which let a few nodes lie far from their parents:
        the degrees of freedom of Student's t, such as 4, or ``"laplace"`` or ``"horseshoe"``.
        None keeps them Gaussian.
    """
    recipe = _recipe("gaussian", tree, scales, context_centre, context_size, tails)
    centre, size = _number("centre", centre), _number("size", size, above=0)
    noise = None if noise is None else _number("noise", noise, above=0)
    recipe.settings.update(centre=centre, size=size, noise=noise)

    def model(action: Any, context: Any = None, reward: Any = None) -> None:
        mean = _predictor(recipe, action, context, centre, size, GAUSSIAN_ROOT_SCALE)
        sd: Any = noise
        if noise is None:
            relative = numpyro.sample("relative_noise", dist.HalfNormal(1.0))
            sd = numpyro.deterministic("noise", size * (LEAST_NOISE + relative))
        numpyro.sample("reward", dist.Normal(mean, sd), obs=reward)

    return _with_recipe(model, recipe)


def clicks(
    tree: Hierarchy,
    *,
    base_rate: float = 0.05,
    scales: Numbers | None = None,
    context_centre: Numbers = 0.0,
    context_size: Numbers = 1.0,
    tails: float | str | None = None,
) -> Model:
    """A model of clicks: rewards of 0 or 1, or a count of clicks out of ``trials``.

    Parameters
    ----------
    tree, context_centre, context_size, tails
        As for `gaussian`.
    base_rate
        The rough click rate. With learned scales, the default serves 0.1% to 75%.
    scales
        As for `gaussian`, in logits.
    """
    recipe = _recipe("clicks", tree, scales, context_centre, context_size, tails)
    rate = recipe.settings["base_rate"] = _number("base_rate", base_rate, above=0, below=1)
    centre = math.log(rate / (1 - rate))

    def model(action: Any, context: Any = None, reward: Any = None, trials: Any = 1) -> None:
        logits = _predictor(recipe, action, context, centre, 1.0, RATE_ROOT_SCALE)
        numpyro.sample("reward", dist.Binomial(trials, logits=logits), obs=reward)

    return _with_recipe(model, recipe)


def counts(
    tree: Hierarchy,
    *,
    base_rate: float = 1.0,
    scales: Numbers | None = None,
    context_centre: Numbers = 0.0,
    context_size: Numbers = 1.0,
    tails: float | str | None = None,
) -> Model:
    """A model of Poisson counts, such as units sold, with ``trials`` as the exposure.

    Parameters
    ----------
    tree, context_centre, context_size, tails
        As for `gaussian`.
    base_rate
        The rough count per unit of exposure.
    scales
        As for `gaussian`, in log rates.
    """
    recipe = _recipe("counts", tree, scales, context_centre, context_size, tails)
    rate = recipe.settings["base_rate"] = _number("base_rate", base_rate, above=0)

    def model(action: Any, context: Any = None, reward: Any = None, trials: Any = 1.0) -> None:
        log_rate = _predictor(recipe, action, context, math.log(rate), 1.0, RATE_ROOT_SCALE)
        numpyro.sample("reward", dist.Poisson(trials * jnp.exp(log_rate)), obs=reward)

    return _with_recipe(model, recipe)


def amounts(
    tree: Hierarchy,
    *,
    base_rate: float = USUAL_RATE,
    size: float = USUAL_ORDER,
    scales: Numbers | None = None,
    context_centre: Numbers = 0.0,
    context_size: Numbers = 1.0,
    tails: float | str | None = None,
) -> Model:
    """A model of rewards of 0 or more with a long tail, such as revenue.

    It is the chance that anything is spent, times how much. Each is pooled over the tree with its
    own scales, and its sites' names begin with ``rate.`` or ``size.``. Beliefs and choices are
    about their product. A reward with ``trials`` is the total of that many decisions.

    Parameters
    ----------
    tree, context_centre, context_size, tails
        As for `gaussian`.
    base_rate
        The rough share of rewards that are above 0.
    size
        The rough mean of those. With learned scales it may be off a hundredfold.
    scales
        As for `gaussian`, for both parts: in logits, and in logs of the size.
    """
    recipe = _recipe("amounts", tree, scales, context_centre, context_size, tails)
    rate, size = _number("base_rate", base_rate, above=0, below=1), _number("size", size, above=0)
    recipe.settings.update(base_rate=rate, size=size)
    centre = math.log(rate / (1 - rate))
    logits = partial(_predictor, recipe, centre=centre, size=1.0, root_scale=RATE_ROOT_SCALE)
    return _with_recipe(two_parts(logits, centre, size), recipe)


def _predictor(
    recipe: Recipe, action: Any, context: Any, centre: float, size: float, root_scale: float
) -> Any:
    """Each row's mean, logit or log rate."""
    tree, settings = recipe.tree, recipe.settings
    height, is_learned = int(tree.depth[-1]), settings["scales"] is None
    if is_learned:
        scale = jnp.array([root_scale * size])
        if height:
            distinct = min(height, _MOST_LEARNED_DEPTHS)
            prior = dist.HalfNormal(1.0).expand([distinct]).to_event(1)
            relative: Any = numpyro.sample("relative_scale", prior)
            below = size * relative[np.minimum(np.arange(height), distinct - 1)]
            scale = jnp.concatenate([scale, below])
        numpyro.deterministic("scale", scale)
    else:
        scale = jnp.broadcast_to(jnp.array(settings["scales"]), (height + 1,))
    if isinstance(context, dict):
        context = jnp.stack(list(context.values()), axis=1)
    local = _local_scales(recipe, scale)
    if context is None:
        return tree_normal("theta", tree, loc=centre, scale=scale, node_scale=local)[action]

    width, slope_scale = context.shape[1], scale
    if is_learned and height:
        relative = numpyro.sample("relative_slope_scale", dist.HalfNormal(1.0))
        slope_scale = jnp.concatenate([jnp.array([size]), jnp.full(height, size * relative)])
        numpyro.deterministic("slope_scale", slope_scale)
    # Dividing by √width keeps the columns' joint effect the same however many there are.
    scales = jnp.stack([scale, *[slope_scale / math.sqrt(width)] * width], axis=1)
    if local is not None:
        local = jnp.column_stack([local, jnp.ones((len(local), width))])
    loc = [centre] + [0.0] * width
    theta = tree_normal("theta", tree, loc=loc, scale=scales, node_scale=local)[action]
    middle, spread = (
        _per_column(key, settings, width) for key in ("context_centre", "context_size")
    )
    return theta[:, 0] + (theta[:, 1:] * ((context - middle) / spread)).sum(axis=1)


def _local_scales(recipe: Recipe, scale: Any) -> Any:
    """What gives each node's step its tails, ``(M,)``, or None if they are Gaussian."""
    if (tails := recipe.settings.get("tails")) is None:
        return None
    local, depth = local_scales("theta", recipe.tree, tails), recipe.tree.depth[1:].copy()
    if recipe.name != "gaussian":
        # Each step's sd levels off: the exponential of a heavy tail has no mean, and EP is rough
        # for a logit that is far wider than any real one.
        sd = local[1:] * scale[depth] / _WIDEST_LOG_STEP
        local = jnp.concatenate([local[:1], local[1:] / jnp.sqrt(1 + sd**2)])
    return local


def _per_column(key: str, settings: dict[str, Any], width: int) -> Any:
    values = np.array(settings[key])
    if values.shape not in ((), (width,)):
        raise ValueError(f"{key} has {len(values)} entries, but context_dim is {width}")
    return values


def _recipe(
    name: str, tree: Hierarchy, scales: Any, context_centre: Any, context_size: Any, tails: Any
) -> Recipe:
    if not isinstance(tree, Hierarchy):
        raise ValueError(f"presets.{name} needs a Hierarchy, not {type(tree).__name__}")
    if scales is not None:
        depths, scales = int(tree.depth[-1]) + 1, _numbers("scales", scales)
        if np.shape(scales) not in ((), (depths,)) or np.min(scales) < 0:
            raise ValueError(
                f"scales must be one standard deviation, or one per depth ({depths}) with the "
                f"root's first, and none negative, but is {scales}"
            )
    settings = {
        "scales": scales,
        "context_centre": _numbers("context_centre", context_centre),
        "context_size": _numbers("context_size", context_size, above=0),
    }
    if tails is not None:
        settings["tails"] = tails if isinstance(checked_tails(tails), str) else float(tails)
    return Recipe(name, tree, settings)


def _with_recipe(model: Any, recipe: Recipe) -> Model:
    model.recipe = recipe
    return model


def _numbers(name: str, values: Any, above: float = -math.inf) -> float | list[float]:
    if np.ndim(values) == 0:
        return _number(name, values, above)
    return [_number(name, value, above) for value in values]


def _number(name: str, value: Any, above: float = -math.inf, below: float = math.inf) -> float:
    is_number = np.ndim(value) == 0 and np.asarray(value).dtype.kind in "iuf"
    if not (is_number and above < value < below):
        raise ValueError(f"{name} must be a number between {above} and {below}, not {value!r}")
    return float(value)
