"""A formula with all that it needs of the data, as a `Recipe` whose settings are plain JSON.

``levels`` has each category's levels, and ``units`` each number's mean and sd, by variable.
``spare`` has the further effects of each category that grows, as in `Category`.
``items`` has the catalogue's columns, as numbers or codes; every other column is the context's.
``flags`` names the boolean columns, which are stored as numbers but have two levels in a term.
``given`` has the user's own priors, if any.
"""

from types import SimpleNamespace
from typing import Any

import numpy as np

from pgm_bandits.evidence.choosing import choose_family
from pgm_bandits.families.links import IDENTITY
from pgm_bandits.families.table import titled
from pgm_bandits.formulas.priors import read as read_priors
from pgm_bandits.formulas.syntax import Formula, parse
from pgm_bandits.formulas.tables import UserFrame, units
from pgm_bandits.modelling.hierarchy import Hierarchy, with_levels
from pgm_bandits.modelling.labels import Labels
from pgm_bandits.modelling.recipes import FORMULA, Recipe

_NO_CATEGORY = "(none)"

Settings = dict[str, Any]


def read(
    text: str, data: Any, action: str, items: Any, family: str | None, trials: str | None = None,
    priors: Any = None,
) -> Recipe:  # fmt: skip
    """As `from_formula`. ``trials`` is their column, for the units, if the formula has none."""
    formula = parse(text)
    named = {"reward": formula.reward, "trials": formula.trials, "failures": formula.failures}
    formula.trials = formula.trials or (None if formula.failures else trials)
    if not isinstance(action, str):
        raise ValueError(f"action takes the name of a column, not {action!r}")
    wanted = [action, *formula.columns]
    log = UserFrame("data", data, [*wanted, formula.reward, formula.trials, formula.failures])
    catalogue = log if items is None else UserFrame("items", items, wanted)
    catalogue.require(action)
    if items is None:
        own = [c for c in formula.columns if c == action or _encloses(formula, log, c, action)]
    else:
        own = [column for column in formula.columns if column in catalogue]
    settings: Settings = {"formula": text, "action": action, "levels": {}, "units": {}, "flags": []}
    settings |= _read_reward(formula, log, action, family) | named
    if priors:
        settings["given"] = read_priors(priors)
    for column in formula.columns:
        if column not in own:
            log.require(column, *[catalogue] * (items is not None))
            _read_column(formula, log, column, settings)
    return with_spares(_with_catalogue(formula, settings, catalogue, own))


def with_spares(recipe: Recipe) -> Recipe:
    """Let the context's groups grow, and any other category that has missing values.

    A category within a group's terms, as in ``(0 + f | g)``, has a scale for each of its levels,
    so it cannot.
    """
    settings, formula = recipe.settings, parse(recipe.settings["formula"])
    groups = {column for group in formula.groups for column in group.by}
    fixed = {x.column for group in formula.groups for term in group.terms for x in term}
    levels, spare = dict(settings["levels"]), {}
    for column in levels.keys() - settings["items"].keys():
        if column in fixed:
            levels[column] = levels[column] or [None]
        elif column in groups or None in levels[column] or not levels[column]:
            spare[column] = 1 if levels[column] else 2  # a single code would be no category at all
    return recipe._replace(settings=settings | {"levels": levels, "spare": spare})


def with_items(recipe: Recipe, items: Any) -> Recipe:
    """The same formula, context and reward, for another catalogue."""
    settings = recipe.settings
    own = list(settings["items"])
    catalogue = UserFrame("items", items, [settings["action"], *own])
    for column in (settings["action"], *own):
        catalogue.require(column)
    formula = parse(settings["formula"])
    formula.categories.update(column for column in own if column in settings["levels"])
    for column in set(own) - formula.categories:
        catalogue.numbers(column)  # what was a number stays one
    copies = {key: dict(settings[key]) for key in ("levels", "units")}
    return _with_catalogue(formula, settings | copies, catalogue, own)


def _encloses(formula: Formula, log: UserFrame, column: str, action: str) -> bool:
    """Whether the formula says ``column / action``, and the log has each action in one level."""
    if (column, action) not in formula.nestings or column not in log:
        return False
    (outer, levels), (inner, actions) = log.categories(column), log.categories(action)
    return len(np.unique(inner * len(levels) + outer)) == len(actions)


def _read_reward(
    formula: Formula, log: UserFrame, action_column: str, family: str | None
) -> Settings:
    """The family, and the ``centre`` and ``size`` of the reward on the scale of its link."""
    chosen = titled(family or formula.family) if family or formula.family else None
    if chosen and formula.family and chosen.trials != titled(formula.family).trials:
        raise ValueError(f"this formula is written for {formula.family!r}, not for {family!r}")
    if chosen is None or not chosen.trials:
        log.require(formula.reward)
    y = log.numbers(formula.reward) if formula.reward in log else np.empty(0)
    trials = np.ones(len(y))
    if (other := formula.trials or formula.failures) and len(y):
        log.require(other)
        trials = log.numbers(other) + y * bool(formula.failures)
    is_given = ~np.isnan(y + trials)
    y, trials = y[is_given], trials[is_given]
    if chosen is None and not len(y):
        raise ValueError('data has no rewards to tell the family by; give family=, as "clicks"')
    if chosen is None:
        action = log.categories(action_column)[0][is_given] if action_column in log else 0 * y
        rows = SimpleNamespace(action=action.astype(int), reward=y, trials=None)
        chosen = titled(choose_family(lambda: [rows])[0])
    family = chosen.titles[0]
    if chosen.link.code != IDENTITY and ((y < 0).any() or (trials < 0).any()):
        raise ValueError(f"{formula.reward!r} and its trials cannot be negative for {family!r}")
    return {"family": family} | chosen.units(y, trials)


def _read_column(formula: Formula, table: UserFrame, column: str, settings: Settings) -> Any:
    """Enter its levels or its units. Returns its rows, as codes or numbers."""
    variables = [variable for variable in formula.variables if variable.column == column]
    is_named = column in formula.categories or column == settings["action"]
    if not is_named and table.holds_numbers(column):
        values = table.numbers(column)
        settings["units"] |= {str(variable): units(variable, values) for variable in variables}
        if table.holds_booleans(column):
            settings["flags"] = sorted({*settings["flags"], column})
        return values
    if numeric := [variable for variable in variables if variable.function]:
        raise ValueError(f"{numeric[0]} needs numbers, but {column!r} is a category")
    codes, settings["levels"][column] = table.categories(column)
    return codes


def _with_catalogue(
    formula: Formula, settings: Settings, table: UserFrame, own: list[str]
) -> Recipe:
    action = settings["action"]
    codes, names = table.categories(action)
    if not names or None in names:
        problem = "has a missing value" if names else "is empty"
        raise ValueError(f"the column {action!r} of {table.name} lists the actions, but {problem}")
    first = np.unique(codes, return_index=True)[1]  # each action's first row
    # A catalogue keeps its order. That of a log means nothing, so its actions are sorted.
    rows = np.sort(first) if table.name == "items" else first
    labels = Labels([names[code] for code in codes[rows].tolist()]).values
    settings["items"] = {}
    for column in own:
        if column == action:
            continue
        values = _read_column(formula, table, column, settings)
        if (is_bad := values != values[first][codes]).any():
            row = int(is_bad.argmax())
            problem = "no" if np.isnan(values[row]) else "more than one"
            raise ValueError(
                f"{table.name} gives {names[codes[row]]!r} {problem} value of {column!r}, and each "
                "item needs one; a column that belongs to the context must be left out of items"
            )
        settings["items"][column] = values[rows].tolist()
    return Recipe(FORMULA, _hierarchy(formula, settings, labels), settings)


def _hierarchy(formula: Formula, settings: Settings, labels: Any) -> Hierarchy:
    """The longest grouping of the catalogue's columns gives the categories for ``under=``."""
    items, action = settings["items"], settings["action"]
    chains = ([column for column in group.by if column != action] for group in formula.groups)
    path = max((chain for chain in chains if set(chain) <= items.keys()), key=len, default=[])
    columns = []
    for column in path:
        names = [_category_name(level) for level in settings["levels"][column]]
        columns.append([names[code] for code in items[column]])
    tree = Hierarchy.from_paths(zip(*columns, labels, strict=True))
    return with_levels(tree, [*path, action])


def _category_name(level: Any) -> str | int:
    if level is None or level == "":
        return _NO_CATEGORY
    return level if type(level) is int else str(level)
