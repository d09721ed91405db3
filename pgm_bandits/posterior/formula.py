"""`from_formula`."""

from collections.abc import Mapping
from typing import Any

from pgm_bandits.formulas import settings
from pgm_bandits.formulas.effects import Effects
from pgm_bandits.modelling.recipes import Recipe
from pgm_bandits.posterior.dispatch import compile
from pgm_bandits.posterior.posterior import Posterior


def from_formula(
    formula: str, data: Any, *, action: str, items: Any = None, family: str | None = None,
    period: Any = None, priors: Mapping[str, Any] | None = None,
) -> Posterior:  # fmt: skip
    """Compile a model from a formula in lme4's syntax. A formula is data: it never runs code.

    Parameters
    ----------
    formula
        Such as ``"click ~ price + slot + (1 | dept/sku) + (1 + price | country)"``. Grouping
        columns are categories even if they hold integers, and take unseen values.
    data
        A log, or a sample of one, as a pandas, Polars, PyArrow or Dask frame. It gives only levels
        and units. Its columns that the formula names become the context.
    action
        The column that names the action.
    items
        A catalogue, with a row for each action. The formula takes a column from here if it can.
        Without one, the actions are those of the log, and only a nesting such as ``dept/sku``
        makes a column theirs.
    family
        ``"gaussian"``, ``"clicks"``, ``"counts"``, ``"amounts"``, or another of those in the
        manual. By default ``cbind(...)`` means clicks and ``offset(log(...))`` counts, and
        otherwise the rewards decide, as they do for the command ``fit``.
    period
        Gives the model a clock, as in `compile`.
    priors
        By the names that ``explain()`` shows, in the data's units: ``"Normal(mean, sd)"`` for a
        coefficient, and ``"HalfNormal(sd)"`` or a fixed number for an sd or the noise. NumPyro's
        distributions of those names will do too.

    Returns
    -------
    Posterior
        The prior, with no evidence. Its ``explain()`` states the priors.
    """
    recipe = settings.read(formula, data, action, items, family, priors=priors)
    return prior_of(recipe, period=period)


def prior_of(recipe: Recipe, **options: Any) -> Posterior:
    """Compile a formula's recipe, with any further keywords of `compile`."""
    effects = Effects(recipe)
    recipe = recipe._replace(settings=recipe.settings | {"priors": effects.priors()})
    from pgm_bandits.formulas.model import model_of  # JAX is slow to import, so errors come first

    return compile(
        model_of(recipe, effects), actions=recipe.tree, context=effects.context or None, **options
    )
