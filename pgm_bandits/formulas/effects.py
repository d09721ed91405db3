"""A formula's terms as sets of coefficients, each with a prior scaled to the data's units."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pgm_bandits.base.arrays import Ints
from pgm_bandits.formulas.contrasts import by_margins, by_rs_rule
from pgm_bandits.formulas.priors import Prior, by_site
from pgm_bandits.formulas.syntax import NO_SQUARES, Group, Term, Variable, parse
from pgm_bandits.modelling.contexts import Category
from pgm_bandits.modelling.recipes import Recipe

# In sizes: the reward's sd, or one logit or log rate. A slope's is per sd of its number.
FIXED_SD = 2.5
LKJ_SHAPE = 2.0
MOST_SCALES = 24  # that importance sampling can learn
MOST_VALUES = 2**23  # of one effect

Terms = Sequence[Term]


class Levels(NamedTuple):
    """An array with an axis for the catalogue's categories jointly, and one for each context's."""

    shape: tuple[int, ...]
    item: Ints | None  # (K,): each action's place on the first axis, if there is that axis
    fields: tuple[str, ...]
    categories: tuple[str, ...]  # of both kinds, as the formula orders them


class Column(NamedTuple):
    """What one coefficient multiplies: numbers less their centres, and indicators of levels."""

    name: str
    sd: float  # the reward's size over the column's own
    numbers: tuple[tuple[Variable, float], ...]
    indicators: tuple[tuple[str, int], ...] = ()
    divisor: float = 1.0  # of the product, for each ``scale(x)`` in it


class Fixed(NamedTuple):
    """A coefficient for each level. Its usual prior is ``N(mean, (FIXED_SD column.sd)²)``."""

    column: Column
    levels: Levels
    mean: float

    @property
    def site(self) -> str:
        return "Intercept" if self.column.name == "1" else f"b_{self.column.name}"


class Varying(NamedTuple):
    """For each level, a coefficient for each column, around 0 with a learned covariance."""

    by: str
    columns: tuple[Column, ...]
    levels: Levels


class Effects:
    """All the coefficients of a formula's recipe."""

    def __init__(self, recipe: Recipe) -> None:
        self._settings = settings = recipe.settings
        self._formula = formula = parse(settings["formula"])
        self.levels = settings["levels"] | {settings["action"]: recipe.tree.actions}
        self.items = {column: np.array(values) for column, values in settings["items"].items()}
        self.items[settings["action"]] = np.arange(len(recipe.tree.actions))
        self.family, self.size = settings["family"], settings["size"]
        self.flags = settings["flags"]
        if squared := sorted(each for each in formula.squared if not self._is_factor(each)):
            raise ValueError(
                f"cannot read the formula {settings['formula'][:200]!r}: it multiplies "
                f"{squared[0]} by itself. {NO_SQUARES}"
            )

        terms = formula.fixed
        if any(term and all(map(self._is_factor, term)) for term in terms):
            # The levels of a category span the intercept, so having it changes only the prior.
            terms = tuple(dict.fromkeys([(), *terms]))
        if () not in terms and self.family == "gaussian":
            self.size = math.hypot(self.size, settings["centre"])
        self.fixed = [each for term in terms for each in self._fixed(term, terms)]
        self.varying = [each for group in formula.groups for each in self._varying(group)]
        _check_scales(sum(math.comb(len(each.columns) + 1, 2) for each in self.varying))

        normals = {x.site: Prior("Normal", x.mean, FIXED_SD * x.column.sd) for x in self.fixed}
        sds = {f"sd({c.name}|{by})": c.sd for by, columns, _ in self.varying for c in columns}
        sds |= {"noise": self.size} if self.family == "gaussian" else {}
        self.prior = normals | {name: Prior("HalfNormal", 0.0, sd) for name, sd in sds.items()}
        self.prior |= by_site(settings.get("given", {}), normals, sds)

    def level_codes(self, levels: Levels) -> tuple[Ints, Ints]:
        """The flat places of the levels that have names, and their codes, ``(n, categories)``."""
        index = np.indices(levels.shape).reshape(len(levels.shape), math.prod(levels.shape))
        codes = dict(zip(levels.fields[::-1], index[::-1], strict=False))
        if levels.item is not None:
            example = np.unique(levels.item, return_index=True)[1][index[0]]
            codes |= {x: self.items[x][example] for x in levels.categories if x in self.items}
        table = np.array([codes[x] for x in levels.categories], int).reshape(-1, index.shape[1]).T
        is_named = (table < [len(self.levels[x]) for x in levels.categories]).all(axis=1)
        return np.flatnonzero(is_named), table[is_named]

    @property
    def context(self) -> dict[str, object]:
        """As `compile` takes it."""
        fields = (column for column in self._formula.columns if column not in self.items)
        return {x: self._category(x) if x in self.levels else float for x in fields}

    def _category(self, column: str) -> Category:
        return Category(column, tuple(self.levels[column]), self._settings["spare"].get(column, 0))

    def fields_by_site(self) -> dict[str, tuple[str, ...]]:
        """For each Gaussian site, the context's categories along its last axes."""
        fields = {each.site: each.levels.fields for each in self.fixed}
        for by, columns, levels in self.varying:
            fields |= {f"z({column.name}|{by})": levels.fields for column in columns}
        return fields

    def _is_factor(self, variable: Variable) -> bool:
        """Whether it has levels: a category, or a boolean that is under no function."""
        is_flag = variable.column in self.flags and not variable.function
        return is_flag or variable.column in self.levels

    def _fixed(self, term: Term, terms: Terms) -> Iterator[Fixed]:
        """Categories are axes of one array, with no baseline. A boolean's levels are columns."""
        mean = 0.0 if term else self._settings["centre"]
        levels = self._array([each.column for each in term if each.column in self.levels])
        contrasted = by_margins(term, terms)
        flags = [each for each in term if self._is_factor(each) and each.column not in self.levels]
        for column in self._dummies(term, terms, flags, contrasted):
            yield Fixed(column, levels, mean)

    def _varying(self, group: Group) -> list[Varying]:
        by, levels, terms = ":".join(group.by), self._array(group.by), group.terms
        peers = terms if group.is_correlated else ()
        if self._settings.get("contrasts") == "margins":  # a model that 0.2 saved
            contrasts = [by_margins(term, terms) for term in terms]
        else:
            contrasts = by_rs_rule(terms, self._is_factor)
        columns = tuple(
            column
            for term, contrasted in zip(terms, contrasts, strict=True)
            for column in self._dummies(term, peers, [*filter(self._is_factor, term)], contrasted)
        )
        blocks = [columns] if group.is_correlated else [(column,) for column in columns]
        return [Varying(by, block, levels) for block in blocks if block]

    def _dummies(
        self, term: Term, peers: Terms, factors: list[Variable], contrasted: set[Variable]
    ) -> Iterator[Column]:
        """A column for each combination of the factors' levels, but for any baseline.

        A boolean without its baseline is simply the number 0 or 1.
        """
        factors = [each for each in factors if each.column in self.levels or each not in contrasted]
        numbers = [each for each in term if each not in factors and each.column not in self.levels]
        column = self._column(term, numbers, peers)
        names = [each.column for each in factors]
        levels = {name: self.levels.get(name, (False, True)) for name in names}
        codes = [range(each in contrasted, len(levels[each.column])) for each in factors]
        _check_scales(math.prod(map(len, codes)))
        for chosen in itertools.product(*codes):
            indicators = tuple(zip(names, chosen, strict=True))
            labels = "".join(f"[{levels[name][code]}]" for name, code in indicators)
            yield column._replace(name=column.name + labels, indicators=indicators)

    def _column(self, term: Term, numbers: list[Variable], peers: Terms) -> Column:
        """A number is centred wherever its ``peers`` absorb the shift, so the model is lme4's."""
        present, sd, divisor, centred = set(map(frozenset, peers)), self.size, 1.0, []
        reached = {frozenset(term)}  # the terms that the centred product expands to
        for variable in numbers:
            mean, spread, *scaling = self._settings["units"][str(variable)]
            lower = {each - {variable} for each in reached}
            if is_absorbed := lower <= present:
                reached |= lower
            centre = mean if is_absorbed or variable.function == "scale" else 0.0
            sd /= math.hypot(spread, mean - centre)
            divisor *= math.prod(scaling)
            centred.append((variable, centre))
        return Column(":".join(map(str, term)) or "1", sd * divisor, tuple(centred), (), divisor)

    def _array(self, categories: Sequence[str]) -> Levels:
        """Only the combinations that the catalogue has are kept. A context may bring any."""
        item, shape = None, list[int]()
        for column in categories:
            if column in self.items:
                key = self.items[column] + (0 if item is None else item * len(self.levels[column]))
                distinct, item = np.unique(key, return_inverse=True)
                shape = [len(distinct)]
        if self._settings["action"] in categories:
            item = self.items[self._settings["action"]]  # the catalogue's own order
        fields = tuple(column for column in categories if column not in self.items)
        shape += [self._category(column).size for column in fields]
        if math.prod(shape) > MOST_VALUES:
            raise ValueError(
                f"{':'.join(categories)} has {math.prod(shape):,} combinations of levels, and the "
                f"limit is {MOST_VALUES:,}. Use a coarser category, or, if one column's levels "
                "each belong to one level of another, write (1 | a) + (1 | b) for (1 | a/b)"
            )
        return Levels(tuple(shape), item, fields, tuple(categories))

    def priors(self) -> str:
        """In the data's units, a line each, for ``explain()``."""
        lines = []

        def line(site: str) -> str:
            law, mean, sd = self.prior[site]
            numbers = f"{mean:.4g}, " * (law == "Normal") + f"{sd:.3g}"
            return f"{site} = {numbers}" if law == "Fixed" else f"{site} ~ {law}({numbers})"

        for fixed in self.fixed:
            shape = fixed.levels.shape
            each = f" for each of {math.prod(shape):,} levels" if shape else ""
            lines.append(f"{line(fixed.site)}{each}{_centres(fixed.column)}")
        for by, columns, _ in self.varying:
            lines += [line(f"sd({c.name}|{by})") + _centres(c) for c in columns]
            if len(columns) > 1:
                lines.append(f"cor({','.join(c.name for c in columns)}|{by}) ~ LKJ({LKJ_SHAPE:g})")
        if self.family == "gaussian":
            lines.append(line("noise"))
        return "\n".join(lines)


def _centres(column: Column) -> str:
    text = "".join(f", {name} centred at {at:.4g}" for name, at in column.numbers if at)
    return text + f", divided by {column.divisor:.4g}" * (column.divisor != 1)


def _check_scales(count: int) -> None:
    if count >= MOST_SCALES:  # one is kept for the noise
        raise ValueError(
            f"the formula has {count:,} sds and correlations to learn, and the limit is "
            f"{MOST_SCALES - 1}. Write (1 + x || g) to drop correlations, or (1 | g) + (1 | g:f) "
            "for (1 + f | g) if f is a category"
        )
