"""A formula's terms as sets of coefficients, each with a prior scaled to the data's units."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pgm_bandits.base.arrays import Ints
from pgm_bandits.formulas.syntax import Group, Term, Variable, parse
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


class Column(NamedTuple):
    """What one coefficient multiplies: numbers less their centres, and indicators of levels."""

    name: str
    sd: float  # the reward's size over the column's own
    numbers: tuple[tuple[Variable, float], ...]
    indicators: tuple[tuple[str, int], ...] = ()


class Fixed(NamedTuple):
    """A coefficient for each level, with the prior ``N(mean, (FIXED_SD column.sd)²)``."""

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
        self._levels = settings["levels"] | {settings["action"]: recipe.tree.actions}
        self.items = {column: np.array(values) for column, values in settings["items"].items()}
        self.items[settings["action"]] = np.arange(len(recipe.tree.actions))
        self.family, self.size = settings["family"], settings["size"]

        terms = formula.fixed
        if any(term and not self._numbers(term) for term in terms):
            # The levels of a category span the intercept, so having it changes only the prior.
            terms = tuple(dict.fromkeys([(), *terms]))
        if () not in terms and self.family == "gaussian":
            self.size = math.hypot(self.size, settings["centre"])
        self.fixed = [self._fixed(term, terms) for term in terms]
        self.varying = [each for group in formula.groups for each in self._varying(group)]
        _check_scales(sum(math.comb(len(each.columns) + 1, 2) for each in self.varying))

    @property
    def context(self) -> dict[str, object]:
        """As `compile` takes it."""
        fields = (column for column in self._formula.columns if column not in self.items)
        return {column: self._levels.get(column, float) for column in fields}

    def _numbers(self, term: Term) -> list[Variable]:
        return [variable for variable in term if variable.column not in self._levels]

    def _categories(self, term: Term) -> list[str]:
        return [variable.column for variable in term if variable.column in self._levels]

    def _fixed(self, term: Term, terms: Terms) -> Fixed:
        mean = 0.0 if term else self._settings["centre"]
        return Fixed(self._column(term, terms), self._array(self._categories(term)), mean)

    def _varying(self, group: Group) -> list[Varying]:
        by, levels = ":".join(group.by), self._array(group.by)
        peers = group.terms if group.is_correlated else ()
        columns = tuple(c for term in group.terms for c in self._dummies(term, group.terms, peers))
        blocks = [columns] if group.is_correlated else [(column,) for column in columns]
        return [Varying(by, block, levels) for block in blocks if block]

    def _column(self, term: Term, peers: Terms) -> Column:
        """A number is centred wherever its ``peers`` absorb the shift, so the model is lme4's."""
        present, sd, numbers = set(map(frozenset, peers)), self.size, []
        reached = {frozenset(term)}  # the terms that the centred product expands to
        for variable in self._numbers(term):
            mean, spread = self._settings["units"][str(variable)]
            lower = {each - {variable} for each in reached}
            if is_absorbed := lower <= present:
                reached |= lower
            centre = mean if is_absorbed or variable.function == "scale" else 0.0
            sd /= math.hypot(spread, mean - centre)
            numbers.append((variable, centre))
        return Column(":".join(map(str, term)) or "1", sd, tuple(numbers))

    def _dummies(self, term: Term, terms: Terms, peers: Terms) -> Iterator[Column]:
        """As in R, a category's first level is left out if the term without it is there."""
        column, categories = self._column(term, peers), self._categories(term)
        present = set(map(frozenset, terms))
        codes = [
            range(frozenset(term) - {Variable(each)} in present, len(self._levels[each]))
            for each in categories
        ]
        _check_scales(math.prod(map(len, codes)))
        for chosen in itertools.product(*codes):
            indicators = tuple(zip(categories, chosen, strict=True))
            labels = "".join(f"[{self._levels[each][code]}]" for each, code in indicators)
            yield column._replace(name=column.name + labels, indicators=indicators)

    def _array(self, categories: Sequence[str]) -> Levels:
        """Only the combinations that the catalogue has are kept. A context may bring any."""
        item, shape = None, list[int]()
        for column in categories:
            if column in self.items:
                key = self.items[column] + (0 if item is None else item * len(self._levels[column]))
                distinct, item = np.unique(key, return_inverse=True)
                shape = [len(distinct)]
        if self._settings["action"] in categories:
            item = self.items[self._settings["action"]]  # the catalogue's own order
        fields = tuple(column for column in categories if column not in self.items)
        shape += [len(self._levels[column]) for column in fields]
        if math.prod(shape) > MOST_VALUES:
            raise ValueError(
                f"{':'.join(categories)} has {math.prod(shape):,} combinations of levels, and the "
                f"limit is {MOST_VALUES:,}. Use a coarser category, or, if one column's levels "
                "each belong to one level of another, write (1 | a) + (1 | b) for (1 | a/b)"
            )
        return Levels(tuple(shape), item, fields)

    def priors(self) -> str:
        """In the data's units, a line each, for ``explain()``."""
        lines = []
        for fixed in self.fixed:
            column, (shape, _, _), mean = fixed
            each = f" for each of {math.prod(shape):,} levels" if shape else ""
            prior = f"Normal({mean:.4g}, {FIXED_SD * column.sd:.3g})"
            lines.append(f"{fixed.site} ~ {prior}{each}{_centres(column)}")
        for by, columns, _ in self.varying:
            lines += [f"sd({c.name}|{by}) ~ HalfNormal({c.sd:.3g}){_centres(c)}" for c in columns]
            if len(columns) > 1:
                lines.append(f"cor({','.join(c.name for c in columns)}|{by}) ~ LKJ({LKJ_SHAPE:g})")
        if self.family == "gaussian":
            lines.append(f"noise ~ HalfNormal({self.size:.3g})")
        return "\n".join(lines)


def _centres(column: Column) -> str:
    return "".join(f", {name} centred at {at:.4g}" for name, at in column.numbers if at)


def _check_scales(count: int) -> None:
    if count >= MOST_SCALES:  # one is kept for the noise
        raise ValueError(
            f"the formula has {count:,} sds and correlations to learn, and the limit is "
            f"{MOST_SCALES - 1}. Write (1 + x || g) to drop correlations, or (1 | g) + (1 | g:f) "
            "for (1 + f | g) if f is a category"
        )
