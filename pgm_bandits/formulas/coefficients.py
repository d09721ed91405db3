"""Draws of a formula's coefficients with their names, as the model has them or as R shows them.

The model centres its numbers and gives a category no baseline, which suits its priors. People
expect an intercept at 0, and levels measured from the first. Both are linear changes of the draws.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.formulas.effects import Column, Effects, Levels
from pgm_bandits.formulas.syntax import Variable
from pgm_bandits.formulas.tables import transformed

INTERCEPT, MISSING, NEW = "Intercept", "(missing)", "(new)"


@dataclass
class Coefficients:
    """Those of one column, for the ``L`` levels that have names."""

    column: Column
    by: str  # the group, or "" if they are fixed
    categories: tuple[str, ...]
    codes: Ints  # (L, categories)
    draws: Floats  # (n, L)

    @property
    def term(self) -> str:
        return term_of(self.column.name, self.by)

    @property
    def key(self) -> tuple[Any, ...]:
        column = self.column
        return self.by, *map(frozenset, (self.categories, column.numbers, column.indicators))


def term_of(column: str, by: str) -> str:
    return f"{column}|{by}" if by else INTERCEPT if column == "1" else column


def each_site(effects: Effects) -> Iterator[tuple[str, Column, str, Levels]]:
    """The site, column, group and levels of every set of coefficients."""
    for fixed in effects.fixed:
        yield fixed.site, fixed.column, "", fixed.levels
    for by, columns, levels in effects.varying:
        yield from ((f"{column.name}|{by}", column, by, levels) for column in columns)


def level_names(effects: Effects, categories: tuple[str, ...], codes: Ints) -> list[Any]:
    """A level itself, or those of several categories between colons."""
    columns = [
        np.array([MISSING if x is None else x for x in effects.levels[name]], object)[column]
        for name, column in zip(categories, codes.T, strict=True)
    ]
    if len(columns) == 1:
        return columns[0].tolist()
    return [":".join(map(str, row)) for row in zip(*columns, strict=True)] or [""] * len(codes)


def in_data_units(effects: Effects, sites: Mapping[str, Floats]) -> list[Coefficients]:
    """A number stays centred, and its name says so, if no lower term can take the shift."""
    found = []
    for site, column, by, levels in each_site(effects):
        places, codes = effects.level_codes(levels)
        draws = sites[site].reshape(len(sites[site]), -1)[:, places]
        found.append(Coefficients(column, by, levels.categories, codes, draws))
    for variable in dict.fromkeys(x for each in found for x, _ in each.column.numbers):
        if variable.function != "scale":  # which the user has asked to be centred
            _uncentre(found, variable)
    by_key = {each.key: each for each in found}
    for each in sorted(found, key=lambda each: -len(each.categories)):
        for category in each.categories * (not each.by):
            _take_baseline(each, category, by_key)
    for each in found:
        left = [
            f"{x} from {at:.4g}" for x, at in each.column.numbers if at and x.function != "scale"
        ]
        name = each.column.name + f" ({', '.join(left)})" * bool(left)
        each.column = each.column._replace(name=name)
    return found


def _uncentre(found: list[Coefficients], variable: Variable) -> None:
    """``b (x - c)`` is ``b x - b c``, whose second part belongs to the term without ``x``."""
    by_key = {each.key: each for each in found}
    for each in found:
        numbers = dict(each.column.numbers)
        if centre := numbers.pop(variable, 0.0):
            without = replace(each, column=each.column._replace(numbers=tuple(numbers.items())))
            lower = by_key.get(without.key)
            if lower and (places := _places(lower, each.categories, each.codes)) is not None:
                lower.draws[:, places] -= centre * each.draws
                each.column = each.column._replace(numbers=(*numbers.items(), (variable, 0.0)))


def _take_baseline(each: Coefficients, category: str, by_key: dict[Any, Coefficients]) -> None:
    """Move the first level's effect to the term without the category, if there is one."""
    j, at_first = each.categories.index(category), each.codes.copy()
    at_first[:, j] = 0
    others = each.categories[:j] + each.categories[j + 1 :]
    lower, first = (
        by_key.get(replace(each, categories=others).key),
        _places(each, each.categories, at_first),
    )
    if lower and first is not None:
        places = _places(lower, others, np.delete(each.codes, j, axis=1))
        if places is not None:
            lower.draws[:, places] += (baseline := each.draws[:, first])
            each.draws -= baseline


def _places(among: Coefficients, categories: tuple[str, ...], codes: Ints) -> Ints | None:
    """Where these levels stand among another's, or None if it lacks any."""
    theirs = among.codes[:, [among.categories.index(name) for name in categories]]
    place = {tuple(row): i for i, row in enumerate(theirs.tolist())}
    places = np.array([place.get(tuple(row), -1) for row in codes.tolist()], np.int64)
    return None if (places < 0).any() else places


def of_row(
    effects: Effects, sites: Mapping[str, Floats], action: int, context: Mapping[str, float]
) -> list[tuple[str, Any, Floats]]:
    """Each term, the row's level in it, and ``(n,)`` draws of what it adds to the row's ``η``.

    A fixed category's levels are measured from their average, which the plain term takes.
    """
    row = {name: values[action] for name, values in effects.items.items()} | dict(context)
    found, plain = [], dict[Any, Floats]()
    for site, column, by, levels in each_site(effects):
        if any(row[name] != code for name, code in column.indicators):
            continue
        times = math.prod(transformed(np, x, row[x.column]) - at for x, at in column.numbers)
        values, key = sites[site], (frozenset(column.numbers), column.indicators)
        item = [] if levels.item is None else [levels.item[action]]
        draws = values[(slice(None), *item, *(int(row[x]) for x in levels.fields))]
        draws = draws * times / column.divisor
        if not (by or levels.shape):
            plain[key] = draws
        elif not by and key in plain:
            named = values.reshape(len(values), -1)[:, effects.level_codes(levels)[0]]
            plain[key] += (average := named.mean(axis=1) * times / column.divisor)
            draws -= average
        names = [_name(effects.levels[x], int(row[x])) for x in levels.categories]
        level = names[0] if len(names) == 1 else ":".join(map(str, names))
        found.append((term_of(column.name, by), level, draws))
    return found


def _name(levels: Sequence[Any], code: int) -> Any:
    return NEW if code >= len(levels) else MISSING if levels[code] is None else levels[code]
