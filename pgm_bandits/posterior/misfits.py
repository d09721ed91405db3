"""Noticing data that a preset's settings ill suit."""

import math
from typing import Any

import numpy as np

from pgm_bandits.evidence.protocol import Evidence
from pgm_bandits.evidence.rows import Rows
from pgm_bandits.modelling.recipes import Recipe

_FAR = 10.0  # sizes
_FAR_RATE = 6.0  # logits or log rates
_FEWEST_FOR_A_SPREAD = 30


def misfits(recipe: Recipe, evidence: Evidence) -> list[str]:
    """Sentences about data far outside the prior, each naming the setting to change."""
    rows = evidence.rows()
    if not rows.size:
        return []
    check = _reward_misfit if recipe.name == "gaussian" else _rate_misfit
    found = [check(recipe, rows), _context_misfit(recipe.settings, rows)]
    return [f"{problem} in presets.{recipe.name}." for problem in found if problem]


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


def _rate_misfit(recipe: Recipe, rows: Rows) -> str | None:
    base, scales = recipe.settings["base_rate"], recipe.settings["scales"]
    events, trials = float(rows.weight @ rows.reward), float(rows.weight @ rows.trials)
    if recipe.name == "clicks":
        hits, misses = events + 0.5, trials - events + 0.5
        distance = math.log(hits / (trials * base + 0.5) * (trials * (1 - base) + 0.5) / misses)
        error = math.sqrt(1 / hits + 1 / misses)
    else:
        distance = math.log((events + 0.5) / (trials * base + 0.5))
        error = math.sqrt(1 / (events + 0.5))
    reach = _FAR_RATE
    if scales is not None:
        reach = 4 * np.linalg.norm(np.broadcast_to(scales, recipe.tree.depth[-1] + 1))
    if abs(distance) <= reach + 2 * error:
        return None
    return f"The rate is {events / trials:.3g}, far outside the prior; change base_rate={base:g}"


def _context_misfit(settings: dict[str, Any], rows: Rows) -> str | None:
    standard = (rows.context - settings["context_centre"]) / settings["context_size"]
    typical = np.sqrt(rows.weight @ standard**2 / rows.weight.sum())
    if not typical.size or typical.max() <= _FAR:
        return None
    return (
        f"Context column {typical.argmax()} lies about {typical.max():.3g} sizes from its centre; "
        "change context_centre= and context_size="
    )
