"""Noticing data that a preset's settings ill suit."""

import math
from typing import Any

import numpy as np

from pgm_bandits.base.arrays import Floats
from pgm_bandits.evidence.protocol import Evidence
from pgm_bandits.evidence.rows import Rows
from pgm_bandits.modelling.recipes import Recipe
from pgm_bandits.posterior.compiled import Compiled

_FAR = 10.0  # sizes
_FAR_RATE = 6.0  # logits or log rates
# In sds. A bandit plays its best actions, which lie far above the prior's centre by right.
_FAR_BELOW, _FAR_ABOVE = 3.5, 4.0
_FEWEST_FOR_A_SPREAD = 30
_FEWEST_REPEATS = 2  # r exact repeats make the likelihood noise^-r, which piles up at 0 from r = 2
_ROUNDING = 1e-13  # relative
_STEPS = np.linspace(0, 1, 65)


def misfits(compiled: Compiled, evidence: Evidence) -> list[str]:
    """Sentences about data that the prior ill suits, each naming the setting to change."""
    if (recipe := compiled.recipe) is None or not (rows := _untimed(evidence)).size:
        return []
    if recipe.is_formula:
        return _formula_misfits(recipe.settings, rows)
    check = {"gaussian": _reward_misfit, "amounts": _amount_misfit}.get(recipe.name, _rate_misfit)
    found = [check(recipe, rows), _context_misfit(recipe.settings, rows)]
    if recipe.name == "gaussian" and recipe.settings["noise"] is None:
        found.append(_noise_misfit(rows))
    return [f"{problem} in presets.{recipe.name}." for problem in found if problem]


def refuse_means(compiled: Compiled, evidence: Evidence) -> None:
    """One mean for each action, weighted by its count, would fit a noise of next to nothing."""
    if not (recipe := compiled.recipe) or recipe.settings.get("family", recipe.name) != "gaussian":
        return
    noise = recipe.settings.get("noise") or recipe.settings.get("given", {}).get("noise")
    if noise or not evidence.counts().sum() >= 2 * evidence.size > 0:
        return
    if ((rows := _untimed(evidence)).reward % 1).any() and _noise_misfit(rows):
        raise ValueError(
            "each reward looks like a mean with its count as the weight, and means cannot tell the "
            "noise. For a rate, give the total as the reward, with trials= and a model of clicks. "
            "Else give single rewards, or give the model the sd of one as its noise"
        )


def _untimed(evidence: Evidence) -> Rows:
    rows = evidence.rows()
    return rows._replace(context=rows.context[:, :-1]) if evidence.periods else rows


def _formula_misfits(settings: dict[str, Any], rows: Rows) -> list[str]:
    """A formula's units came from a log, which may have been unlike these rows."""
    centre, size = settings["centre"], settings["size"]
    typical = math.sqrt(np.average((rows.reward - centre) ** 2, weights=rows.weight))
    if settings["family"] != "gaussian" or typical <= _FAR * size:
        return []
    return [
        f"The rewards lie about {typical:.3g} from {centre:.4g}, but the priors are scaled to an "
        f"sd of {size:.3g}; call from_formula with data like these rows, and migrate."
    ]


def _reward_misfit(recipe: Recipe, rows: Rows) -> str | None:
    centre, size = recipe.settings["centre"], recipe.settings["size"]
    mean = np.average(rows.reward, weights=rows.weight)
    spread = math.sqrt(np.average((rows.reward - mean) ** 2, weights=rows.weight))
    given = [*np.ravel(recipe.settings["scales"] or 0), recipe.settings["noise"] or 0]
    reach = _FAR * max(size, *given)
    seen = f"The rewards average {mean:.4g} with a spread of {spread:.3g}"
    if abs(mean - centre) > reach or spread > reach:
        return f"{seen}, far outside the prior; change centre={centre:g} and size={size:g}"
    if rows.weight.sum() >= _FEWEST_FOR_A_SPREAD and 0 < spread < min(size, reach) / _FAR**3:
        return f"{seen}, far below the prior's; change size={size:g}"
    return None


def _amount_misfit(recipe: Recipe, rows: Rows) -> str | None:
    rate, size = recipe.settings["base_rate"], recipe.settings["size"]
    mean = np.average(rows.reward, weights=rows.weight)
    if not mean or abs(math.log(mean / (rate * size))) < 2 * _FAR_RATE:
        return None
    return f"The rewards average {mean:.3g}, far outside the prior; change size={size:g}"


def _noise_misfit(rows: Rows) -> str | None:
    """A learned noise collapses to 0 if rewards repeat, or have weights, and yet never scatter."""
    residual, n_coefficients = _unexplained(rows)
    if rows.weight.sum() - n_coefficients < _FEWEST_REPEATS:
        return None
    # An exact fit of nearly collinear contexts leaves more than rounding.
    if np.abs(residual).max() > _ROUNDING * np.abs(rows.reward).max() + 1e-8 * np.ptp(rows.reward):
        return None
    beyond = " beyond what the context explains" * bool(rows.context.size)
    return (
        f"The rewards never vary within an action{beyond}, so the noise is learned as next to "
        "nothing; if they are means, give single rewards, or set noise= to the sd of one reward"
    )


def _unexplained(rows: Rows) -> tuple[Floats, int]:
    """The ``(n,)`` residuals of a line for each action, and how many coefficients the lines have.

    This is Gram-Schmidt on the columns ``[1, context, reward]``, for all actions at once.
    """

    def dot(left: Floats, right: Floats) -> np.ndarray:
        return np.bincount(rows.action, rows.weight * left * right)

    given = np.vstack([np.ones(rows.size), rows.context.T, rows.reward])
    columns, n_coefficients = given.copy(), 0
    for j, column in enumerate(columns[:-1]):
        squares = dot(column, column)
        is_new = squares > _ROUNDING**2 * dot(given[j], given[j])
        n_coefficients += int(is_new.sum())
        for later in columns[j + 1 :]:
            slope = dot(column, later) / np.where(is_new, squares, np.inf)
            later -= slope[rows.action] * column
    return columns[-1], n_coefficients


def _rate_misfit(recipe: Recipe, rows: Rows) -> str | None:
    """Whether every logit or log rate ``η`` is far from the prior or from the data.

    Its distance from both, in sds, is the root of ``((η - centre) / sd)² + deviance(η)``. A normal
    error for the observed rate would be far too forgiving when events are few.
    """
    base, scales = recipe.settings["base_rate"], recipe.settings["scales"]
    events, trials = float(rows.weight @ rows.reward), float(rows.weight @ rows.trials)
    if recipe.name == "clicks":
        odds = base / (1 - base), (events + 0.5) / (trials - events + 0.5)
        eta = _between(*map(math.log, odds))
        log_likelihood = events * eta - trials * np.logaddexp(0, eta)
    else:
        eta = _between(math.log(base), math.log((events + 0.5) / trials))
        log_likelihood = events * eta - trials * np.exp(eta)
    far = _FAR_BELOW if eta[-1] < eta[0] else _FAR_ABOVE
    sd = _FAR_RATE / far
    if scales is not None:
        sd = max(math.hypot(*np.broadcast_to(scales, recipe.tree.depth[-1] + 1)), _ROUNDING)
    deviance = 2 * (log_likelihood.max() - log_likelihood)
    if (((eta - eta[0]) / sd) ** 2 + deviance).min() <= far**2:
        return None
    remedy = f"change base_rate={base:g}"
    if isinstance(scales, float):
        remedy += f", or, since scales={scales:g} holds the root too, give one scale per depth,"
    return f"The rate is {events / trials:.3g}, far outside the prior; {remedy}"


def _between(start: float, end: float) -> Floats:
    return start + (end - start) * _STEPS


def _context_misfit(settings: dict[str, Any], rows: Rows) -> str | None:
    standard = (rows.context - settings["context_centre"]) / settings["context_size"]
    typical = np.sqrt(rows.weight @ standard**2 / rows.weight.sum())
    if not typical.size or typical.max() <= _FAR:
        return None
    return (
        f"Context column {typical.argmax()} lies about {typical.max():.3g} sizes from its centre; "
        "change context_centre= and context_size="
    )
